"""Only corruption of the database file is reported as damage, with the advice to remove the library."""

import _sqlite3
import ctypes
import errno
import json
import os
import sqlite3
from contextlib import closing, contextmanager

import pytest

from localthought.errors import LibraryError
from localthought.library import registry
from localthought.library.errors import LibraryDamagedError, LibraryPermissionError, translate_storage_errors
from localthought.library.store import database as database_module
from localthought.library.store.database import Database
from tests.library.support import write_files


@pytest.fixture
def database(library, docs):
    library.index([write_files(docs, {"lease.txt": "Rent is due."})])
    return Database(library.directory)


@contextmanager
def expect_error_without_damage(message):
    with pytest.raises(LibraryError, match=message) as exc_info:
        yield exc_info
    assert not isinstance(exc_info.value, LibraryDamagedError)
    assert "remove" not in str(exc_info.value)


@contextmanager
def disable_fts5():
    """Unregister all virtual table modules from each new connection, as in a build without FTS5."""
    try:
        sqlite_library = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
        drop_modules = sqlite_library.sqlite3_drop_modules
    except OSError, AttributeError, TypeError:
        pytest.skip("SQLite's C API is not exported")
    drop_modules.argtypes = [ctypes.c_void_p, ctypes.c_void_p]
    callback = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)(lambda db, *_: drop_modules(db, None))
    if sqlite_library.sqlite3_auto_extension(callback) != sqlite3.SQLITE_OK:
        pytest.skip("this SQLite does not support automatic extensions")
    try:
        yield
    finally:
        sqlite_library.sqlite3_cancel_auto_extension(callback)


def test_missing_fts5_is_reported_and_leaves_the_library_valid(library, database):
    with disable_fts5():
        with expect_error_without_damage("built without FTS5"):
            library.search_hits("rent")
        with expect_error_without_damage("built without FTS5"):
            registry.check_health(database)
    assert library.search_filenames("rent") == {"lease.txt"}


def test_missing_fts5_is_reported_on_creation(library, docs):
    with disable_fts5(), expect_error_without_damage("built without FTS5"):
        library.index([docs])
    assert library.index([write_files(docs, {"lease.txt": "Rent is due."})]).added == 1


def test_syntax_error_on_old_sqlite_reports_the_required_version(database, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with expect_error_without_damage(r"too old.*3\.35"), database.read() as db:
        db.execute("SELECT 1 RETURNING id")


@pytest.mark.parametrize(
    "sql",
    [
        "SELEKT 1",
        "SELECT * FROM misspelled_table",
        "SELECT misspelled_column FROM files",
        "SELECT missing_function(1)",
        "SELECT * FROM json_each('[')",
        "SELECT rowid FROM words WHERE words MATCH '\"'",
        "SELECT ?1, ?2, ?3",
        "SELECT zeroblob(1 << 40)",
        "SELECT failing_function()",
    ],
)
def test_invalid_sql_and_exceeded_limits_are_not_damage(database, sql):
    with expect_error_without_damage("does not indicate corruption"), database.read() as db:
        db.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 2)
        db.create_function("failing_function", 0, lambda: 1 / 0)
        db.execute(sql).fetchall()


def test_lock_timeout_is_not_damage(database, monkeypatch):
    monkeypatch.setattr(database_module, "_BUSY_TIMEOUT_SECONDS", 0)
    with database.write(exclusive=True), expect_error_without_damage("holds a lock"):
        registry.check_health(database)


@pytest.mark.parametrize(
    ("pragma", "message"), [("query_only = ON", "read-only"), ("max_page_count = 1", "disk is full")]
)
def test_failed_write_is_not_damage(database, pragma, message):
    with expect_error_without_damage(message), database.write() as db:
        db.execute(f"PRAGMA {pragma}")
        db.execute("INSERT INTO vectors VALUES (99, zeroblob(1000000))")


def test_only_two_result_codes_are_damage(tmp_path):
    damage_codes = set()
    for result_code in range(sqlite3.SQLITE_ERROR, sqlite3.SQLITE_NOTADB + 1):
        error = sqlite3.OperationalError("cause")
        error.sqlite_errorcode = result_code | 1 << 8
        with pytest.raises(LibraryError) as exc_info, translate_storage_errors(tmp_path):
            raise error
        if isinstance(exc_info.value, LibraryDamagedError):
            damage_codes.add(result_code)
    assert damage_codes == {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB}


@pytest.mark.parametrize("error_number", [errno.EIO, errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES])
def test_os_errors_are_not_damage(tmp_path, error_number):
    message = os.strerror(error_number)
    with expect_error_without_damage(message) as exc_info, translate_storage_errors(tmp_path):
        raise OSError(error_number, message)
    assert isinstance(exc_info.value, LibraryPermissionError) == (error_number in (errno.EROFS, errno.EACCES))


def test_invalid_json_outside_the_database_is_not_damage(library, database, docs, monkeypatch):
    monkeypatch.setattr(library.embedder, "embed_passages", lambda texts: json.loads("{"))
    with pytest.raises(json.JSONDecodeError):
        library.index([write_files(docs, {"new.txt": "Keys."})])


@pytest.mark.parametrize(
    ("message", "expected_code"),
    [
        ("Tree 2 page 5: unable to get the page. error code=266", sqlite3.SQLITE_IOERR),
        ("Tree 2 page 5: unable to get the page. error code=11", sqlite3.SQLITE_CORRUPT),
        (
            "unable to validate the inverted index: attempt to write a readonly database",
            sqlite3.SQLITE_READONLY,
        ),
        ("Tree 2 page 5: btreeInitPage() returns error code 11", sqlite3.SQLITE_CORRUPT),
    ],
)
def test_integrity_check_that_cannot_run_is_not_damage(message, expected_code):
    assert database_module._classify_check_failure(message) == expected_code


@pytest.mark.parametrize(
    "sql",
    [
        "DROP TABLE texts",
        "DROP TABLE words",
        "ALTER TABLE texts DROP COLUMN heading",
        "ALTER TABLE places RENAME COLUMN page TO other",
        "UPDATE words_config SET v = 99 WHERE k = 'version'",
        "PRAGMA writable_schema = ON; UPDATE sqlite_schema SET sql = replace(sql, 'fts5', 'ftz5')",
        "PRAGMA writable_schema = ON; UPDATE sqlite_schema SET sql = replace(sql, 'porter', 'pxrter')",
    ],
)
def test_schema_corruption_is_damage_for_search_and_health_check(library, database, sql):
    with closing(sqlite3.connect(database.path)) as db:
        db.executescript(sql)
    with pytest.raises(LibraryDamagedError, match="library remove"):
        library.search_hits("rent")
    with pytest.raises(LibraryDamagedError):
        registry.check_health(database)


@pytest.mark.parametrize("value", ["'['", "'7'", "'[7]'", "x'ff'", "CAST(x'ff' AS TEXT)"])
def test_undecodable_stored_value_is_damage(library, database, value):
    with database.write() as db:
        db.execute(f"UPDATE sources SET excludes = {value}")
    with pytest.raises(LibraryDamagedError):
        library.index()
