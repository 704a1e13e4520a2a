"""A library's SQLite database: creation, connections, transactions and the writer lock."""

import json
import os
import re
import shlex
import sqlite3
import stat
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

lazy from filelock import FileLock, Timeout

from localthought.errors import LibraryError
from localthought.library import errors
from localthought.library.errors import make_corruption_error, translate_storage_errors
from localthought.library.paths import get_file_mode
from localthought.progress import Reporter
from localthought.system.files import make_private_dir

FORMAT_VERSION = 2
DATABASE_FILENAME = "library.sqlite"
LOCK_FILENAME = "writer.lock"

_APPLICATION_ID = 0x4C544854
_BUSY_TIMEOUT_SECONDS = 600
_CONNECTION_PRAGMAS = "PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -32000"
Connection = sqlite3.Connection
sqlite3.register_converter("path", lambda value: Path(os.fsdecode(value)))


class Database:
    """Thread-safe: each transaction opens its own connection.

    It uses SQLite's rollback journal. A write-ahead log would retain erased text while any reader is active,
    and cannot be opened on a full or read-only disk.
    """

    def __init__(self, library_directory: Path) -> None:
        self.directory = library_directory
        self.name = library_directory.name
        self.path = library_directory / DATABASE_FILENAME

    def exists(self) -> bool:
        with translate_storage_errors(self.directory):
            return stat.S_ISREG(get_file_mode(self.path))

    def format_command(self, subcommand: str, *arguments: object) -> str:
        """Return a shell-quoted command line for this library, for use in messages."""
        return f"localthought {subcommand} {shlex.join([*map(str, arguments), '--library', self.name])}"

    def check_exists(self) -> None:
        if not self.exists():
            raise LibraryError(
                f"There is no library named {self.name!r}. Create it with "
                f"`{self.format_command('index DIRECTORY')}`, or see `localthought library list`."
            )

    def verify_integrity(self) -> None:
        """Read every page, and raise LibraryDamagedError if one is corrupt."""
        with self.read() as db:
            (result,) = db.execute("PRAGMA quick_check(1)").fetchone()
        if result != "ok":
            cause = result.splitlines()[-1]
            raise errors.make_sqlite_error(self.directory, cause, _classify_check_failure(cause))

    def verify_schema(self) -> None:
        """Raise LibraryError if SQLite lacks a feature, or LibraryDamagedError if the schema differs."""
        with self.read() as db:
            self._check_schema(db)

    def create(self, reporter: Reporter) -> None:
        """Create an empty library, unless one exists."""
        if self.exists():
            return
        with translate_storage_errors(self.directory):
            make_private_dir(self.directory)
        with self.acquire_writer_lock(reporter):
            if self.exists():
                return
            temporary_path = self.directory / f"{DATABASE_FILENAME}-draft"
            temporary_path.unlink(missing_ok=True)
            temporary_path.touch(mode=0o600)
            with closing(sqlite3.connect(temporary_path)) as db:
                db.execute("PRAGMA journal_mode = OFF")
                _create_schema(db)
            temporary_path.replace(self.path)

    @contextmanager
    def acquire_writer_lock(self, reporter: Reporter, *, wait: bool = True) -> Iterator[None]:
        """Hold the writer lock, across threads and processes. The OS releases it if the process dies."""
        if not self.directory.is_dir():
            self.check_exists()
        lock = FileLock(self.directory / LOCK_FILENAME, mode=0o600)
        with translate_storage_errors(self.directory):
            try:
                lock.acquire(blocking=False)
            except Timeout:
                if not wait:
                    message = f"The library {self.name!r} is being updated already. Retry later."
                    raise errors.LibraryBusyError(message) from None
                reporter.report_message(f"Waiting for another process to update the library {self.name!r}.")
                lock.acquire()
            try:
                yield
            finally:
                lock.release()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Open a read transaction. It blocks commits, so keep it short."""
        with self._connect() as db:
            db.execute("BEGIN")
            yield db

    @contextmanager
    def write(self, *, exclusive: bool = False) -> Iterator[Connection]:
        """Open a write transaction. `exclusive` blocks readers throughout, not only during the commit."""
        with self._connect() as db:
            db.execute("BEGIN EXCLUSIVE" if exclusive else "BEGIN IMMEDIATE")
            yield db
            if db.total_changes:
                db.execute("UPDATE library SET revision = randomblob(8)")
            db.execute("COMMIT")

    def release_free_pages(self) -> None:
        """Truncate the file if more than a third of its pages are free."""
        # VACUUM would write the documents' text to the system's temporary directory.
        with self._connect() as db:
            if query_int(db, "PRAGMA freelist_count") * 3 > query_int(db, "PRAGMA page_count"):
                db.executescript("PRAGMA incremental_vacuum")

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        self.check_exists()
        with translate_storage_errors(self.directory):
            uri = f"{self.path.absolute().as_uri()}?mode=rw"
            db = sqlite3.connect(
                uri, uri=True, timeout=_BUSY_TIMEOUT_SECONDS, detect_types=sqlite3.PARSE_COLNAMES
            )
            db.autocommit = True
            with closing(db):
                try:
                    self._check_format(db)
                    db.executescript(_CONNECTION_PRAGMAS)
                    yield db
                except sqlite3.OperationalError as error:
                    # SQLITE_ERROR covers a missing table, a missing extension and invalid SQL alike.
                    if errors.get_result_code(error) == sqlite3.SQLITE_ERROR:
                        self._check_schema(db)
                    raise

    def _check_schema(self, db: Connection) -> None:
        """Run the same probe queries on `db` and on a new in-memory database. A difference is corruption."""
        errors.check_sqlite_support()
        with closing(sqlite3.connect(":memory:")) as reference_db:
            _create_schema(reference_db, get_format_version(db))
            tables = reference_db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall()
            probes = [(table, f"SELECT * FROM {table} LIMIT 0") for (table,) in tables]
            # FTS5 reads its configuration and loads its tokenizer only for a query.
            probes.append(("words", "SELECT rowid FROM words WHERE words MATCH 'probe' LIMIT 1"))
            expected_columns = {sql: reference_db.execute(sql).description for _, sql in probes}
        for table, sql in probes:
            try:
                columns = db.execute(sql).description
            except UnicodeDecodeError as error:
                raise make_corruption_error(self.directory, f"the schema of {table} is not UTF-8") from error
            except sqlite3.OperationalError as error:
                if errors.get_result_code(error) != sqlite3.SQLITE_ERROR:
                    raise
                raise make_corruption_error(self.directory, error) from error
            if columns != expected_columns[sql]:
                raise make_corruption_error(self.directory, f"the columns of {table} differ from the schema")

    def _check_format(self, db: Connection) -> None:
        if query_int(db, "PRAGMA application_id") != _APPLICATION_ID:
            raise make_corruption_error(self.directory, "the file is not a localthought database")
        if (version := get_format_version(db)) > FORMAT_VERSION:
            raise errors.LibraryTooNewError(
                f"The library {self.name!r} has format {version}, and this release of localthought supports "
                f"format {FORMAT_VERSION}. Upgrade localthought; the library was not modified."
            )


def query_int(db: Connection, sql: str, *parameters: object) -> int:
    """Return the first column of the first row, or 0 if it is NULL or there is no row."""
    row = db.execute(sql, parameters).fetchone()
    return int(row[0] or 0) if row else 0


def query_ids(db: Connection, sql: str, *parameters: object) -> list[int]:
    return [row[0] for row in db.execute(sql, parameters)]


def get_format_version(db: Connection) -> int:
    return query_int(db, "PRAGMA user_version")


def get_revision(db: Connection) -> bytes:
    """Return a random token that changes with every write."""
    return bytes(db.execute("SELECT revision FROM library").fetchone()[0])


def rewrite_table(db: Connection, table: str, condition: str = "TRUE") -> None:
    """Copy the rows that satisfy `condition` to new pages, and drop the other rows.

    Rebalancing a b-tree leaves stale copies of rows in unused page space, which secure_delete does not clear.
    Emptying the table zeroes whole pages.
    """
    db.execute(f"CREATE TABLE retained_rows AS SELECT * FROM {table} WHERE {condition}")
    db.execute(f"DELETE FROM {table}")
    db.execute(f"INSERT INTO {table} SELECT * FROM retained_rows")
    db.execute("DROP TABLE retained_rows")


def encode_ids(ids: Iterable[int]) -> str:
    """Return a parameter for `IN (SELECT value FROM json_each(?))`, which avoids the variable limit."""
    return json.dumps(list(ids))


def decode_string_list(stored_json: str | bytes) -> list[str]:
    """Decode a column that stores a JSON list of strings."""
    try:
        values = json.loads(stored_json)
    except ValueError, TypeError:
        values = None
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise errors.CorruptValueError("a stored JSON list cannot be decoded")
    return values


def run_schema_script(db: Connection, version: int) -> None:
    """Add the tables of format `version` to those of the previous format."""
    name = "schema.sql" if version == 1 else f"schema_{version}.sql"
    db.executescript(Path(__file__).with_name(name).read_text(encoding="utf-8"))


def _create_schema(db: Connection, last_version: int = FORMAT_VERSION) -> None:
    for version in range(1, max(1, last_version) + 1):
        run_schema_script(db, version)


def _classify_check_failure(message: str) -> int:
    """Return the result code for a `quick_check` message, which may report that the check could not run."""
    if match := re.search(r"unable to get the page\. error code=(\d+)", message):
        return int(match[1]) & 0xFF
    if message.startswith("unable to validate") and "malformed" not in message:
        return sqlite3.SQLITE_READONLY if "readonly" in message else sqlite3.SQLITE_IOERR
    return sqlite3.SQLITE_CORRUPT
