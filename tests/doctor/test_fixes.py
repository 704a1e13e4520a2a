"""Each test injects a real fault, and runs the fix that `doctor` reports in a shell."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from localthought.catalog.names import ENTRIES
from localthought.pipeline.resources import open_library
from localthought.progress import Reporter
from localthought.settings import Settings
from scripts.benchmarks.random_gguf import RandomModelSpec, build_word_vocabulary, write_model


@pytest.mark.parametrize(
    ("invalid_line", "cause"),
    [
        ("model = qwen3-4b", "at line 2"),
        ("brunches = 3", "brunches"),
        ("[localthought]", "localthought in"),
        ("'branches' = 900", "from 1 to 64"),
        ('method = "rat-t"', "no method"),
        ('template = "alpaca"', "no template"),
        ('library = "absent"', "no library named"),
        ('prompts = "absent.toml"', "Cannot use the prompts"),
        ('server = "localhost"', "must be a URL"),
    ],
)
def test_invalid_line_is_commented_out_and_other_settings_kept(installation, invalid_line, cause):
    (installation.home / "localthought.toml").write_bytes(f"\ufeffseed = 7\r\n{invalid_line}\r\n".encode())
    installation.assert_fixable("error", cause)
    assert Settings.load().seed == 7


def test_binary_settings_file_is_renamed(installation):
    (installation.home / "localthought.toml").write_bytes(b"\x80\x81")
    installation.assert_fixable("error", "Cannot read the settings")
    assert (installation.home / "localthought.toml.old").read_bytes() == b"\x80\x81"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"rounds": "many"}, "LOCALTHOUGHT_ROUNDS"),
        ({"method": "rag"}, "no library named"),
        ({"model": "lama2-7b"}, "Did you mean"),
        ({"model": Settings.embedder}, "not a chat model"),
        ({"pool_size": 4_000_000}, "GB of main memory"),
    ],
)
def test_invalid_environment_variable_is_unset(installation, machine, settings, cause):
    machine(2)
    installation.set_settings(**settings)
    installation.assert_fixable("error", cause)


@pytest.mark.parametrize("state", ["missing", "missing and offline", "truncated"])
def test_missing_or_truncated_catalog_model_is_downloaded(installation, hub, tiny_gguf, machine, state):
    machine(8)
    file = ENTRIES["qwen3-4b"].file.format("Q8_0" if state == "truncated" else "Q4_K_M")
    hub.repos[ENTRIES["qwen3-4b"].repo] = {file: tiny_gguf}
    installation.model_path.unlink()
    installation.set_settings(offline="offline" in state)
    if state == "truncated":
        (installation.models_directory / file).write_bytes(tiny_gguf[:-1])
    status, cause = {
        "missing": ("warning", "first use will download it"),
        "missing and offline": ("error", f"into {installation.models_directory}"),
        "truncated": ("error", "truncated"),
    }[state]
    installation.assert_fixable(status, cause)
    assert len(hub.list_downloads()) == 1


def test_unsuitable_user_model_is_replaced_but_not_deleted(installation, tmp_path):
    file = write_model(
        tmp_path / "e.gguf", RandomModelSpec(), build_word_vocabulary(400), {"llama.attention.causal": False}
    )
    installation.set_settings(model=file)
    installation.assert_fixable("error", "not a chat model")
    assert file.exists()


def test_unused_model_with_missing_shard_is_only_a_warning(installation):
    (installation.models_directory / "big one-00002-of-00002.gguf").write_bytes(b"GGUF")
    assert installation.can_ask()
    installation.assert_fixable("warning", "big one-00001-of-00002.gguf is missing")


def test_model_without_template_gets_one(installation):
    write_model(installation.model_path, RandomModelSpec(), build_word_vocabulary(400))
    installation.assert_fixable("error", "has no chat template")


def test_world_readable_directory_is_restricted(installation):
    (installation.home / "indexes").mkdir()
    (installation.home / "indexes").chmod(0o755)
    installation.assert_fixable("warning", "accessible to other users")


def test_data_directory_that_is_a_file_is_relocated(installation, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (installation.home / "indexes").touch()
    installation.assert_fixable("warning", "is not a directory")
    assert Settings.load().indexes_dir.is_relative_to(tmp_path)


@pytest.fixture(scope="module")
def indexes(shared_settings, tmp_path_factory):
    documents = tmp_path_factory.mktemp("documents")
    (documents / "rent.txt").write_text("The rent is 900 pounds a month.")
    settings = replace(shared_settings, indexes_dir=tmp_path_factory.mktemp("indexes"))
    with open_library(settings, Reporter(), create=True) as library:
        library.index([documents])
    return settings.indexes_dir


@pytest.fixture
def library(installation, indexes):
    return shutil.copytree(indexes, installation.home / "indexes") / "default"


def execute_sql(library, sql):
    with closing(sqlite3.connect(library / "library.sqlite")) as db:
        db.executescript(sql)


def test_interrupted_indexing_is_resumed(installation, library):
    execute_sql(library, "UPDATE files SET content = NULL")
    installation.assert_fixable("warning", "indexing is incomplete")


def test_unmounted_source_is_forgotten(installation, library):
    source_path = "CAST('/media/absent' AS BLOB)"
    execute_sql(library, f"INSERT INTO sources VALUES ({source_path}, '[]')")
    execute_sql(library, f"INSERT INTO anchors VALUES ({source_path}, 0, 'x', 'y')")
    installation.assert_fixable("warning", "not mounted: /media/absent")


def test_deleted_file_is_removed_from_library(installation, tmp_path):
    for name in ("rent", "term"):
        (tmp_path / f"{name}.txt").write_text(f"The {name} is agreed.")
    installation.run_cli("index", tmp_path, "--library", "old leases")
    (tmp_path / "term.txt").unlink()
    installation.assert_fixable("warning", "term.txt")


@pytest.mark.parametrize("has_moved", [True, False])
def test_missing_source_directory_is_reindexed_or_forgotten(installation, tmp_path, has_moved):
    (directory := tmp_path / "leases").mkdir()
    (directory / "rent.txt").write_text("The rent is agreed.")
    installation.run_cli("index", directory)
    moved = directory.rename(tmp_path / "moved")
    if has_moved:
        [problem] = installation.get_results("warning")
        installation.run_fix(problem["text"].split("`")[1].replace("NEW_DIRECTORY", str(moved)))
        assert installation.get_results("warning", "error") == []
    else:
        installation.assert_fixable("warning", "missing, and excluded from search")


def test_truncated_vector_file_is_rebuilt(installation, library):
    [vector_file] = library.glob("*.hnsw")
    vector_file.write_bytes(vector_file.read_bytes()[:100])
    installation.assert_fixable("warning", "vector file")


def test_corrupt_library_is_removed(installation, library):
    file = library / "library.sqlite"
    file.write_bytes(file.read_bytes()[:20_000])
    installation.assert_fixable("error", "is damaged")


def test_library_io_error_has_no_fix(installation, library, monkeypatch):
    def raise_io_error(*_, **__):
        error = sqlite3.OperationalError("disk I/O error")
        error.sqlite_errorcode = sqlite3.SQLITE_IOERR
        raise error

    monkeypatch.setattr(sqlite3, "connect", raise_io_error)
    [problem] = installation.get_results("error")
    assert "disk I/O error" in problem["text"]
    assert problem["fix"] is None


def test_library_with_missing_embedder_is_rebuilt(installation, library):
    execute_sql(library, "UPDATE library SET embedder = '/gone/embedder', fingerprint = 'other'")
    installation.assert_fixable("error", "requires the embedder that indexed it")


def test_newer_library_format_is_an_error_only_when_active(installation, library):
    execute_sql(library, "PRAGMA user_version = 99")
    [problem] = installation.get_results("error")
    assert "format 99" in problem["text"]
    assert "remove" not in problem["fix"]
    assert not installation.can_ask()

    library.rename(library.with_name("other"))
    assert [row["status"] for row in installation.get_results("warning", "error")] == ["warning"]
    assert installation.can_ask()


def test_truncated_reranker_is_downloaded_again(installation, library, hub):
    directory = installation.models_directory / "encoders" / Settings.reranker
    hub.add_directory(Settings.reranker, directory)
    (directory / "model.safetensors").unlink()
    (directory / "model.safetensors").write_bytes(hub.repos[Settings.reranker]["model.safetensors"][:100_000])
    [problem] = installation.get_results("error")
    assert "truncated" in problem["text"]
    installation.run_fix(problem["fix"])
    assert installation.get_results("warning", "error") == []
    assert installation.can_ask()
