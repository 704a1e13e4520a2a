"""`index`, `search` and `library` through the CLI, with the real readers and encoders."""

import json
import os
import stat
import subprocess
import sys
from functools import partial

import pytest
from PIL import Image, ImageDraw
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

from localthought.library.indexing import ingest
from localthought.library.readers import ParseLimits, find_tesseract, pool, read_files
from localthought.pipeline.resources import has_library, open_library
from localthought.settings import Settings
from tests.library.support import RecordingReporter, run_cli, run_cli_json, write_files

DOCUMENTS = {
    "tilbury.md": "# Tilbury lease\n\n## Subletting\n\nThe port authority must approve any subletting.",
    "recipes/soup.txt": "Simmer the lentils with an onion for half an hour.",
}


def test_index_search_forget_and_remove(docs, tmp_path, monkeypatch):
    home = tmp_path / "Mes données 家"
    monkeypatch.setenv("LOCALTHOUGHT_HOME", str(home))
    report = run_cli_json("index", write_files(docs, DOCUMENTS))
    assert report == dict(added=2, updated=0, removed=0, unchanged=0, embedded=2, skipped=[], warnings=[])  # noqa: C408
    assert all(stat.S_IMODE(path.stat().st_mode) & 0o077 == 0 for path in (home / "indexes").rglob("*"))

    results = run_cli_json("search", "Who has to agree before we rent it out?", "--top-k", 1)
    (hit,) = results["hits"]
    assert results["query"].startswith("Who")
    assert (hit["path"], hit["page"]) == (str(docs / "tilbury.md"), None)
    assert (
        "Subletting" in hit["heading"] and "port authority" in hit["text"] and isinstance(hit["score"], float)
    )
    assert run_cli("search", "lease", "--in", "recipes").stdout.startswith(f"1. {docs / 'recipes/soup.txt'}")

    assert run_cli_json("library", "forget", docs / "tilbury.md") == {"forgotten": 1}
    assert "1 unchanged" in run_cli("index").stdout
    details = run_cli_json("library", "show")
    assert (details["files"], details["passages"], details["forgotten"]) == (1, 1, [str(docs / "tilbury.md")])
    assert "soup.txt" in run_cli("library", "show", "default", "--files").stdout
    assert [library["name"] for library in run_cli_json("library", "list")["libraries"]] == ["default"]

    run_cli("library", "remove", "default")
    assert list((home / "indexes").iterdir()) == []
    assert (docs / "tilbury.md").exists()
    assert "no library named" in run_cli("search", "lease", exit_code=1).stderr


def test_batch_search_prints_one_line_per_query_in_order(docs):
    run_cli("index", write_files(docs, DOCUMENTS))
    queries = ["lentils", "subletting"] * 10
    lines = run_cli("search", "--batch", "-", "--json", input="\n".join(queries)).stdout.splitlines()
    results = [(result["query"], result["hits"][0]["title"]) for result in map(json.loads, lines)]
    assert results == [("lentils", "soup"), ("subletting", "Tilbury lease")] * 10


def test_index_decodes_legacy_encodings_and_skips_invalid_files(docs):
    (docs / "old.txt").write_bytes(
        "Copyright © 1998 Müller. Prices are in £, façade included.".encode("cp1252")
    )
    (docs / "czech.txt").write_text("Účtenka za čaj je v šuplíku.", encoding="utf-8")
    (docs / "blob.dat").write_bytes(bytes(range(256)) * 20)
    (docs / "broken.pdf").write_bytes(b"%PDF-1.7 and nothing else")
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "localthought", "index", docs, "--json"]
    report = json.loads(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)
    assert report["added"] == 2
    assert [skipped["path"] for skipped in report["skipped"]] == [
        str(docs / "blob.dat"),
        str(docs / "broken.pdf"),
    ]
    assert all(skipped["reason"] in run_cli("library", "show").stdout for skipped in report["skipped"])
    assert "© 1998 Müller" in run_cli_json("search", "copyright")["hits"][0]["text"]
    assert "Účtenka za čaj" in run_cli_json("search", "uctenka")["hits"][0]["text"]


def test_reader_timeout_skips_only_that_file(docs, monkeypatch):
    monkeypatch.setattr(pool, "_COMMAND", [sys.executable, "-c", "import time; time.sleep(60)"])
    monkeypatch.setattr(ingest, "read_files", partial(read_files, limits=ParseLimits(timeout_seconds=0.2)))
    output = run_cli("index", write_files(docs, {"a.txt": "fine", "stuck.pdf": "%PDF-1.7"})).stdout
    assert "stuck.pdf timed out" in output and "1 added" in output


def test_scanned_page_is_reported_then_indexed_when_ocr_is_available(docs, tmp_path, monkeypatch):
    if "eng" not in find_tesseract().languages:
        pytest.skip("needs Tesseract's English data")
    scan = Image.new("L", (1200, 1600), "white")
    ImageDraw.Draw(scan).text((100, 200), "The lighthouse key is under the stairs.", font_size=48)
    pdf = Canvas(str(docs / "mixed.pdf"), pagesize=(600, 800))
    pdf.drawString(50, 700, "This first page is typed, and is about the harbour and its many fishing boats.")
    pdf.showPage()
    pdf.drawImage(ImageReader(scan), 0, 0, 600, 800)
    pdf.save()

    with monkeypatch.context() as patch:
        patch.setenv("TESSDATA_PREFIX", str(tmp_path))
        (warning,) = run_cli_json("index", docs)["warnings"]
    assert "page 2" in warning["reason"] and "tesseract" in warning["reason"].lower()
    report = run_cli_json("index", docs)
    assert (report["embedded"], report["warnings"]) == (1, [])
    assert run_cli_json("search", "lighthouse key")["hits"][0]["page"] == 2


def test_usage_errors_exit_with_2(docs):
    run_cli("index", write_files(docs, DOCUMENTS))
    for arguments in (
        ["search"],
        ["search", " "],
        ["search", "lease", "--top-k", 0],
        ["search", "lease", "--in", "*.pdf"],
        ["index", docs / "typo"],
        ["index", "--library", "new"],
        ["library", "forget", docs / "typo"],
    ):
        assert run_cli(*arguments, exit_code=2).stderr.startswith("Error: ")


@pytest.mark.parametrize("name", ["..", ".", "../outside", "a/b", "a\\b", "", "x" * 300, "{docs}"])
def test_invalid_library_names_are_rejected(docs, home, name):
    name = name.format(docs=docs)
    assert "cannot name a library" in run_cli("index", docs, "--library", name, exit_code=2).stderr
    run_cli("library", "remove", name, exit_code=2)
    assert list(home.iterdir()) == list(docs.iterdir()) == []


def test_library_list_imports_no_heavy_modules(docs):
    run_cli("index", write_files(docs, DOCUMENTS))
    command = [sys.executable, "-X", "importtime", "-m", "localthought", "library", "list"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "default: 2 files" in result.stdout
    assert "sqlite3" in imported_modules and not imported_modules & {
        "numpy",
        "hnswlib",
        "tokenizers",
        "filelock",
    }


def test_docs_creates_one_library_per_directory(tmp_path):
    settings, reporter = Settings.load(), RecordingReporter()
    directories = [
        write_files(tmp_path / owner / "contracts", {"a.txt": f"Signed by {owner}."})
        for owner in ("us", "them")
    ]
    for directory in directories * 2:
        with open_library(settings, reporter, docs=[directory]) as library:
            assert library.index().unchanged == 1
    assert [note for note in reporter.notes if "library remove" in note] == reporter.notes[-2:]
    assert has_library(settings.override(library="contracts-2")) and not has_library(settings)

    renamed_directory = directories[1].rename(tmp_path / "renamed")
    assert open_library(settings, reporter, docs=[renamed_directory]).name == "contracts-2"
    assert run_cli_json("library", "show", "contracts-2")["indexed"] == [str(renamed_directory / "a.txt")]
