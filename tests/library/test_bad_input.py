"""The CLI on unwritable, corrupt or interrupted libraries: it reports the cause and loses no data."""

import json
import os
import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from localthought.library.errors import LibraryDamagedError
from tests.confined import LOCALTHOUGHT_COMMAND, run_confined
from tests.library.support import generate_text, run_cli, run_cli_json, write_files

LEASE_FILES = {"lease.txt": "The port authority must approve any subletting."}


@pytest.fixture
def database_path(docs, home):
    run_cli("index", write_files(docs, LEASE_FILES))
    return home / "indexes/default/library.sqlite"


@pytest.fixture
def ask_arguments(smollm2):
    return ["ask", "Who approves subletting?", "--method", "rag", "--short", "--model", smollm2]


def assert_fails(result, *causes):
    assert (result.returncode, "Traceback" in result.stderr) == (1, False), result.stderr
    assert all(cause in result.stderr for cause in causes), result.stderr


@pytest.mark.parametrize(("state", "cause"), [("read-only", "is read-only"), ("full", "is full")])
def test_unwritable_home_is_still_searchable(
    database_path, docs, home, tmp_path, ask_arguments, state, cause
):
    def run_in_sandbox(*arguments):
        options = {"read_only": [home]} if state == "read-only" else {"small_disk": home}
        return run_confined([*LOCALTHOUGHT_COMMAND, *arguments], **options)

    # The segment cannot be rebuilt either, so the search falls back to exact search.
    next(database_path.parent.glob("*.hnsw")).unlink()
    original_bytes = database_path.read_bytes()
    write_files(docs, {"new.txt": "Rent is due in March."})

    assert "port authority" in run_in_sandbox("search", "subletting").stdout
    assert_fails(run_in_sandbox("index"), str(database_path.parent), cause)
    assert_fails(
        run_in_sandbox(*ask_arguments, "--docs", write_files(tmp_path / "other", LEASE_FILES)),
        str(home),
        cause,
    )
    assert database_path.read_bytes() == original_bytes
    assert run_cli_json("index")["added"] == 1


def test_read_only_library_supports_ask_and_rejects_remove(database_path, docs, home, ask_arguments):
    answer = run_confined([*LOCALTHOUGHT_COMMAND, *ask_arguments, "--json"], read_only=[home])
    assert "port authority" in json.loads(answer.stdout)["passages"][0]["text"]
    assert_fails(
        run_confined([*LOCALTHOUGHT_COMMAND, "library", "remove", "default"], read_only=[home]), "read-only"
    )


@pytest.mark.parametrize("mode", [0, 0o400])
def test_inaccessible_indexes_directory_is_an_error(database_path, home, mode):
    (home / "indexes").chmod(mode)
    try:
        for arguments in ["library", "list"], ["search", "lease"]:
            assert_fails(run_confined([*LOCALTHOUGHT_COMMAND, *arguments]), "indexes", "Permission denied")
    finally:
        (home / "indexes").chmod(0o700)


def test_newer_format_is_rejected_and_not_modified(database_path, docs, ask_arguments):
    with closing(sqlite3.connect(database_path)) as db:
        db.execute("PRAGMA user_version = 3")
    original_bytes = database_path.read_bytes()
    for arguments in (
        ["index", docs],
        ["search", "lease"],
        ["library", "show"],
        ["library", "forget", docs],
        ask_arguments,
    ):
        assert "Upgrade localthought" in run_cli(*arguments, exit_code=1).stderr
    assert "format 3" in run_cli("library", "list").stdout
    assert database_path.read_bytes() == original_bytes


@pytest.mark.parametrize("size_bytes", [0, 10, 50_000])
def test_truncated_database_is_reported_and_removable(database_path, docs, ask_arguments, size_bytes):
    os.truncate(database_path, size_bytes)
    for arguments in ["search", "lease"], ["index"], ask_arguments:
        assert "library remove default" in run_cli(*arguments, exit_code=1).stderr
    run_cli("library", "remove", "default")
    assert run_cli_json("index", docs)["added"] == 1


@pytest.mark.parametrize("damage", ["page", "bytes"])
def test_corruption_of_any_page_is_reported_or_harmless(library, docs, damage):
    library.index([write_files(docs, {f"{index}.txt": generate_text(index, 3) for index in range(4)})])
    path, rng = library.directory / "library.sqlite", random.Random(0)
    original_bytes, failure_count = path.read_bytes(), 0
    for page in range(0, len(original_bytes), 8192):
        corrupted_bytes = bytearray(original_bytes)
        if damage == "page":
            corrupted_bytes[page : page + 8192] = bytes(8192)
        else:
            # SQLite stores rows at the end of a page.
            for _ in range(4):
                corrupted_bytes[page + 8191 - rng.randrange(150)] = rng.randrange(256)
        path.write_bytes(corrupted_bytes)
        library.close()
        try:
            library.search_hits(generate_text(1))
            list(library.iter_passages())
            library.index()
        except LibraryDamagedError:
            failure_count += 1
    assert failure_count > 5


def test_missing_vector_is_reported(database_path):
    next(database_path.parent.glob("*.hnsw")).unlink()
    with closing(sqlite3.connect(database_path)) as db, db:
        db.execute("DELETE FROM vectors")
    assert "have no vector" in run_cli("index", exit_code=1).stderr


def test_search_suggests_reindexing_a_moved_directory(database_path, docs):
    docs.rename(docs.with_name("moved"))
    assert "`localthought index NEW_DIRECTORY --library default`" in run_cli("search", "subletting").stderr


def test_empty_library_is_reported_and_ask_abstains(docs, ask_arguments):
    assert "0 added" in run_cli("index", docs).stdout
    search_result = run_cli("search", "lease", "--json")
    assert (json.loads(search_result.stdout)["hits"], "is empty" in search_result.stderr) == ([], True)
    ask_result = run_cli(*ask_arguments, "--json")
    assert (json.loads(ask_result.stdout)["abstained"], "is empty" in ask_result.stderr) == (True, True)


# Runs the CLI, and raises SIGINT after the first call of the function named by the first argument.
INTERRUPT_SCRIPT = """
import pkgutil, signal, sys
from localthought.cli import main
owner, name = sys.argv.pop(1).rsplit(".", 1)
owner = pkgutil.resolve_name(f"localthought.library.{owner}")
function = getattr(owner, name)
def call_and_interrupt(*arguments):
    result = function(*arguments)
    signal.raise_signal(signal.SIGINT)
    return result
setattr(owner, name, call_and_interrupt)
main()
"""


@pytest.mark.parametrize(
    "function_name",
    [
        "store.files.compute_digest",
        "encoders.ctranslate2_runtime.CTranslate2Runtime._encode_input",
        "store.passages.link_passages",
        "store.hnsw_file.zero_vectors",
        "store.hnsw_file.save_graph",
    ],
)
def test_sigint_during_index_is_recoverable(database_path, docs, function_name):
    write_files(docs, {"lease.txt": "The landlord must approve.", "a.md": "Rent is due.", "b.txt": "Keys."})
    command = [sys.executable, "-c", INTERRUPT_SCRIPT, function_name, "index"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr.splitlines()[-1], "Traceback" in result.stderr) == (
        130,
        "Interrupted.",
        False,
    )

    assert "port authority" not in run_cli("search", "approve").stdout
    run_cli("index")
    assert len(run_cli_json("search", "approve")["hits"]) == 3
    assert b"port authority" not in b"".join(path.read_bytes() for path in database_path.parent.iterdir())
