"""Library exceptions, and the translation of OS and SQLite errors into them.

`LibraryDamagedError` advises deleting the library, so it is raised only on evidence of a corrupt file.
"""

import errno
import shlex
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from localthought.errors import LibraryError

# The first version with RETURNING, and with ON CONFLICT DO UPDATE without a conflict target.
MIN_SQLITE_VERSION = (3, 35, 0)

_FEATURE_PROBES = {
    "FTS5": "CREATE VIRTUAL TABLE probe USING fts5(text)",
    "JSON": "SELECT value FROM json_each('[]')",
}
_RELOCATION_HINT = "or set LOCALTHOUGHT_INDEXES_DIR to another directory"
_DISK_FULL_HINT = f"Its disk is full; committed work is kept. Make free space, {_RELOCATION_HINT}."
_READ_ONLY_HINT = f"It is read-only: search it with --library, make it writable, {_RELOCATION_HINT}."
_PERMISSION_HINT = f"Grant your user read and write permission, {_RELOCATION_HINT}."
_IO_HINT = "Check that its disk is mounted, is writable and has free space; committed work is kept."
_LOCK_HINT = "Another process holds a lock on its database. Retry after that process has finished."
_INTERNAL_ERROR_HINT = (
    f"This does not indicate corruption. It is a bug in localthought, or a limit of this build of SQLite "
    f"{sqlite3.sqlite_version}; please report it."
)
_HINT_BY_ERRNO = {
    errno.ENOSPC: _DISK_FULL_HINT,
    errno.EDQUOT: _DISK_FULL_HINT,
    errno.EROFS: _READ_ONLY_HINT,
    errno.EACCES: _PERMISSION_HINT,
    errno.EPERM: _PERMISSION_HINT,
}
_HINT_BY_SQLITE_CODE = {
    sqlite3.SQLITE_FULL: _DISK_FULL_HINT,
    sqlite3.SQLITE_READONLY: _READ_ONLY_HINT,
    sqlite3.SQLITE_PERM: _PERMISSION_HINT,
    sqlite3.SQLITE_CANTOPEN: _PERMISSION_HINT,
    sqlite3.SQLITE_IOERR: _IO_HINT,
    sqlite3.SQLITE_NOLFS: f"Its file system does not support large files. Move it, {_RELOCATION_HINT}.",
    sqlite3.SQLITE_BUSY: _LOCK_HINT,
    sqlite3.SQLITE_PROTOCOL: _LOCK_HINT,
}
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
# The sqlite3 module raises this itself, without a result code, for a stored text that is not UTF-8.
_DECODE_ERROR_PREFIX = "Could not decode to UTF-8"
_MAX_CAUSE_CHARS = 100


class LibraryBusyError(LibraryError):
    """Another thread or process holds the writer lock."""


class LibraryDamagedError(LibraryError):
    """The database is corrupt, and the library must be removed and indexed again."""


class LibraryTooNewError(LibraryError):
    """The database has a format version that this release does not support."""


class LibraryPermissionError(LibraryError):
    """The library's files cannot be opened or written, which a change of file modes may fix."""


class CorruptValueError(Exception):
    """A stored value cannot be decoded. `translate_storage_errors` reports it as corruption."""


def make_corruption_error(library_directory: Path, cause: object) -> LibraryDamagedError:
    return LibraryDamagedError(
        f"The library in {library_directory} is damaged: {str(cause)[:_MAX_CAUSE_CHARS]}. Your documents are "
        f"not affected: run `localthought library remove {shlex.quote(library_directory.name)}` and index "
        "them again."
    )


def make_sqlite_error(library_directory: Path, cause: object, result_code: int | None) -> LibraryError:
    """Return the exception for a primary SQLite `result_code`."""
    if result_code in _CORRUPTION_CODES:
        return make_corruption_error(library_directory, cause)
    hint = _HINT_BY_SQLITE_CODE.get(result_code or 0, _INTERNAL_ERROR_HINT)
    return _make_access_error(library_directory, cause, hint)


def get_result_code(error: sqlite3.Error) -> int | None:
    """Return the primary result code, or None if the sqlite3 module and not SQLite raised `error`."""
    extended_code: int | None = getattr(error, "sqlite_errorcode", None)
    return None if extended_code is None else extended_code & 0xFF


def check_sqlite_support() -> None:
    """Raise LibraryError if the SQLite that Python links is too old or lacks a required extension."""
    if defect := _find_sqlite_defect():
        raise LibraryError(
            f"This Python uses SQLite {sqlite3.sqlite_version}, which {defect}. Libraries require SQLite "
            f"{'.'.join(map(str, MIN_SQLITE_VERSION))} or later with {' and '.join(_FEATURE_PROBES)}. "
            "Install localthought in a Python build that has it; existing libraries remain valid."
        )


@contextmanager
def translate_storage_errors(library_directory: Path) -> Iterator[None]:
    """Re-raise OS and SQLite errors as a LibraryError that names the cause and the fix."""
    try:
        yield
    except OSError as error:
        hint = _HINT_BY_ERRNO.get(error.errno or 0, _IO_HINT)
        raise _make_access_error(library_directory, error.strerror or error, hint) from error
    except CorruptValueError as error:
        raise make_corruption_error(library_directory, error) from error
    except sqlite3.DatabaseError as error:
        if type(error) not in (sqlite3.DatabaseError, sqlite3.OperationalError, sqlite3.DataError):
            raise  # IntegrityError, ProgrammingError and the like are bugs, and need their traceback.
        result_code = get_result_code(error)
        if result_code is None and str(error).startswith(_DECODE_ERROR_PREFIX):
            raise make_corruption_error(library_directory, error) from error
        if result_code == sqlite3.SQLITE_ERROR:
            check_sqlite_support()
        raise make_sqlite_error(library_directory, error, result_code) from error


def _find_sqlite_defect() -> str | None:
    if sqlite3.sqlite_version_info < MIN_SQLITE_VERSION:
        return "is too old"
    with closing(sqlite3.connect(":memory:")) as db:
        for feature, sql in _FEATURE_PROBES.items():
            try:
                db.execute(sql)
            except sqlite3.OperationalError:
                return f"was built without {feature}"
    return None


def _make_access_error(library_directory: Path, cause: object, hint: str) -> LibraryError:
    error_type = LibraryPermissionError if hint in (_PERMISSION_HINT, _READ_ONLY_HINT) else LibraryError
    return error_type(f"Cannot use {library_directory}: {cause}. {hint}")
