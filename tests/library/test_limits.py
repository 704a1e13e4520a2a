"""Files that exceed each documented limit, indexed with far less memory than parsing them would need."""

import functools
import gzip
import io
import json
import os
import subprocess
import sys
import zipfile
import zlib

import pytest

from localthought.errors import UsageError
from localthought.library.context import read_context, read_pipe
from localthought.library.indexing import ingest, scan, sync
from localthought.library.readers import pool, read_files
from localthought.library.readers.parse_context import MIB, ParseLimits
from tests.library.support import RecordingReporter, get_counts, write_files
from tests.readers import samples

MEMORY_LIMIT_BYTES = 500 * MIB
DOCX_ROOT_TAG = '<w:document xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main">'


def make_gzip(mebibytes):
    return gzip.compress(b"a " * (MIB // 2)) * mebibytes


def make_zip_bomb(parts, name, mebibytes, declared_size=None):
    """Zip `parts`, plus `mebibytes` of spaces as `name`. One deflated block is repeated, for speed."""
    compressor = zlib.compressobj(wbits=-15)
    block = compressor.compress(b" " * MIB) + compressor.flush(zlib.Z_FULL_FLUSH)
    buffer = io.BytesIO(samples.make_zip(parts))
    with zipfile.ZipFile(buffer, "a") as package:
        package.writestr(name, block * mebibytes + compressor.flush())
        part = package.getinfo(name)
        part.compress_type, part.file_size = zipfile.ZIP_DEFLATED, declared_size or mebibytes * MIB
        part.CRC = functools.reduce(lambda crc, _: zlib.crc32(b" " * MIB, crc), range(min(mebibytes, 200)), 0)
    return buffer.getvalue()


def make_oversized_files():
    """Map each filename to its content (or the size of a sparse file) and the expected skip reason."""
    office, epub = {"[Content_Types].xml": "<Types/>"}, {"mimetype": "application/epub+zip"}
    size_reason = "unpacks to more than the limit of 1,024 MiB"
    depth_reason = "is nested hundreds of levels deep"
    return {
        "large.pdf": (1025 * MIB, "takes more than the limit of 1,024 MiB"),
        "large.log": (1025 * MIB, "takes more than the limit of 1,024 MiB"),
        "corpus.jsonl.gz": (make_gzip(1025), size_reason),
        "letter.docx": (make_zip_bomb(office, "word/document.xml", 1025), size_reason),
        "long.docx": (make_zip_bomb(office, "word/document.xml", 129), "limit of 128 MiB"),
        "sheet.xlsx": (make_zip_bomb(office, "xl/workbook.xml", 1025), size_reason),
        "understated.xlsx": (
            make_zip_bomb(office, "xl/workbook.xml", 1025, declared_size=5000),
            "is damaged",
        ),
        "book.epub": (make_zip_bomb(epub, "chapter.xhtml", 1025), size_reason),
        "deep.docx": (
            samples.make_zip(office | {"word/document.xml": f"{DOCX_ROOT_TAG}{'<w:p>' * 5000}"}),
            "nesting exceeds 256",
        ),
        "spans.html": (
            b"<table>" + (b"<tr>" + b"<td colspan=100 rowspan=100>" * 100) * 500,
            "1,000,000 cells",
        ),
        "deep.ipynb": (b"[" * 100_000, depth_reason),
        "deep.eml": (b"Content-Type: message/rfc822\n\n" * 5000, depth_reason),
    }


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory limit")
def test_oversized_files_are_skipped_under_a_memory_limit(docs):
    files = make_oversized_files()
    for name, (content, _) in files.items():
        (docs / name).write_bytes(b"" if isinstance(content, int) else content)
        if isinstance(content, int):
            os.truncate(docs / name, content)
    command = ["sh", "-c", f'ulimit -d {MEMORY_LIMIT_BYTES // 1024} && exec "$@"', "sh", sys.executable]
    command += ["-m", "localthought", "index", docs, "--json"]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}

    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    assert (result.returncode, "Traceback" in result.stderr) == (0, False), result.stderr
    reasons = {problem["path"]: problem["reason"] for problem in json.loads(result.stdout)["skipped"]}
    for name, (_, reason) in files.items():
        assert reason in reasons[str(docs / name)]


def test_scan_stops_at_max_directory_depth(library, docs, monkeypatch):
    monkeypatch.setattr(scan, "MAX_DIRECTORY_DEPTH", 20)
    report = library.index([write_files(docs, {"a/" * 20 + "in.txt": "in", "a/" * 21 + "out.txt": "out"})])
    [problem] = report.skipped
    assert (library.search_filenames(), problem.path) == ({"in.txt"}, docs / ("a/" * 21))
    assert "deeper than the limit" in problem.reason

    library.index([problem.path])
    assert library.index().removed == 0
    assert library.search_filenames() == {"in.txt", "out.txt"}


def test_lower_limit_keeps_already_indexed_text(library, docs, monkeypatch):
    library.index([write_files(docs, {"lease.txt": "Rent is due.", "a/b/deep.txt": "Keys."})])
    monkeypatch.setattr(scan, "MAX_DIRECTORY_DEPTH", 1)
    monkeypatch.setattr(ingest, "read_files", functools.partial(read_files, limits=ParseLimits(max_chars=5)))
    for module in (sync, ingest):
        monkeypatch.setattr(module, "get_reader_version", lambda used_ocr: "newer")

    report = library.index()
    assert (get_counts(report), library.search_filenames()) == ((0, 0, 0, 2, 0), {"lease.txt", "deep.txt"})
    assert "keeps its previously extracted text" in report.warnings[0].reason

    write_files(docs, {"lease.txt": "Another text."})
    assert library.index().removed == 1
    assert b"Rent is due" not in library.read_stored_bytes()


def test_unbounded_pipe_is_rejected(monkeypatch):
    class UnboundedStream:
        def read(self, size):
            return b"y" * size

    monkeypatch.setattr("localthought.library.context.DEFAULT_LIMITS", ParseLimits(max_file_bytes=3 * MIB))
    with pytest.raises(UsageError, match="limit of 3 MiB"):
        read_pipe(UnboundedStream())


def test_piped_bytes_are_parsed_in_a_subprocess(monkeypatch):
    monkeypatch.setattr(pool, "_COMMAND", [sys.executable, "-c", "raise SystemExit(1)"])
    with pytest.raises(UsageError, match="The context crashed its reader"):
        read_context(b"%PDF-1.7", RecordingReporter())
