"""Names, lists, inspects and removes the libraries in `indexes_dir`, without importing heavy modules."""

import itertools
import os
import re
import stat
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

lazy from filelock import FileLock

from localthought.errors import LibraryError, UsageError
from localthought.library.errors import translate_storage_errors
from localthought.library.paths import get_file_mode, resolve_path
from localthought.library.store import files
from localthought.library.store.database import (
    DATABASE_FILENAME,
    FORMAT_VERSION,
    LOCK_FILENAME,
    Database,
    get_format_version,
    query_int,
)
from localthought.library.types import Problem
from localthought.progress import Reporter
from localthought.system.files import make_private_dir
lazy from localthought.library.search.freshness import Freshness, FreshnessChecker
lazy from localthought.library.store.vector_index import list_segments

DEFAULT_LIBRARY_NAME = "default"

_MAX_NAME_CHARS = 60
_INVALID_NAME_CHARACTER = re.compile(r'[\x00-\x1f\x7f-\x9f\ud800-\udfff/\\:*?"<>|]')
# An integrity check of a larger database would block the user, and any writer, for too long.
_MAX_VERIFIED_BYTES = 1 << 30


@dataclass(frozen=True)
class Summary:
    name: str
    files: int = 0
    passages: int = 0
    bytes: int = 0
    embedder: str | None = None
    sources: Sequence[Path] = ()
    error: str | None = None
    """The error message, if the library cannot be opened."""


@dataclass(frozen=True)
class LibraryDetails:
    folder: Path
    excludes: dict[str, list[str]]
    unreachable: list[Path]
    forgotten: list[Path]
    skipped: list[Problem]
    warnings: list[Problem]
    indexed: list[Path]


@dataclass(frozen=True)
class LibraryHealth:
    format_version: int
    is_verified: bool
    """Whether the integrity check ran."""
    are_segments_intact: bool
    fingerprint: str | None
    pending_count: int
    skipped_count: int
    stale_paths: list[Path]
    unmounted_paths: list[Path]
    """Directories on unmounted devices."""
    missing_paths: list[Path]
    """Sources that were moved or deleted. `index` does not remove these."""

    @property
    def is_format_outdated(self) -> bool:
        return self.format_version < FORMAT_VERSION


class LibraryRegistry:
    def __init__(self, indexes_directory: Path) -> None:
        self._directory = indexes_directory

    def get_database(self, name: str | None) -> Database:
        name = DEFAULT_LIBRARY_NAME if name is None else name
        has_valid_length = 0 < len(name) <= _MAX_NAME_CHARS
        if not has_valid_length or name != name.strip(". ") or _INVALID_NAME_CHARACTER.search(name):
            raise UsageError(
                f"{name!r} cannot name a library. Use a name of 1 to {_MAX_NAME_CHARS} characters that is "
                "not a path, such as 'contracts'."
            )
        return Database(self._directory / name)

    def list_summaries(self) -> list[Summary]:
        summaries = []
        for database in self.list_databases():
            try:
                summaries.append(get_library_summary(database))
            except LibraryError as error:
                summaries.append(Summary(database.name, error=str(error)))
        return summaries

    def to_json(self) -> dict[str, object]:
        return {"libraries": list(map(asdict, self.list_summaries()))}

    def get_or_create_for_paths(self, paths: Sequence[Path], reporter: Reporter) -> tuple[Database, bool]:
        """Return the library whose sources are exactly `paths`, and whether this call created it."""
        roots = sorted(set(map(resolve_path, paths)))
        with (
            translate_storage_errors(self._directory),
            FileLock(make_private_dir(self._directory) / ".names.lock", mode=0o600),
        ):
            for database in self.list_databases():
                if _has_sources(database, roots):
                    return database, False
            for root in roots:
                if not (root.is_dir() or root.is_file()):
                    raise UsageError(f"{root} does not exist, or is not an accessible file or directory.")
            database = self.get_database(self._generate_name(roots[0]))
            database.create(reporter)
            with database.write() as db:
                for root in roots:
                    files.upsert_source(db, root, [])
            return database, True

    def list_databases(self) -> list[Database]:
        """Include directories without search permission: an unlisted library would appear to be lost."""
        with translate_storage_errors(self._directory):
            paths = sorted(self._directory.iterdir()) if get_file_mode(self._directory) else []
            paths = [path for path in paths if stat.S_ISDIR(get_file_mode(path))]
        return [Database(path) for path in paths if not os.access(path, os.X_OK) or Database(path).exists()]

    def _generate_name(self, root: Path) -> str:
        stem = root.name if root.is_dir() else root.stem
        stem = _INVALID_NAME_CHARACTER.sub("-", stem)[: _MAX_NAME_CHARS - 8].strip(". ") or "documents"
        candidates = itertools.chain([stem], (f"{stem}-{suffix}" for suffix in itertools.count(2)))
        names = (name for name in candidates if name.lower() != DEFAULT_LIBRARY_NAME)
        return next(name for name in names if not (self._directory / name).exists())


def get_library_summary(database: Database) -> Summary:
    with database.read() as db:
        file_count_sql = "SELECT count(*) FROM files JOIN contents ON content = id WHERE skipped IS NULL"
        return Summary(
            database.name,
            files=query_int(db, file_count_sql),
            passages=query_int(db, "SELECT count(*) FROM places"),
            bytes=sum(map(_get_file_size, database.directory.iterdir())),
            embedder=db.execute("SELECT embedder FROM library").fetchone()[0],
            sources=list(files.list_sources(db)),
        )


def get_library_details(database: Database) -> LibraryDetails:
    with database.read() as db:
        return LibraryDetails(
            database.directory,
            excludes={str(source): globs for source, globs in files.list_sources(db).items() if globs},
            unreachable=files.list_unavailable_directories(db),
            forgotten=list(dict.fromkeys(path for path, _ in files.list_tombstones(db))),
            skipped=files.list_skipped_files(db),
            warnings=files.list_warnings(db),
            indexed=[file.path for file in files.list_indexed_files(db)],
        )


def describe_library(database: Database) -> dict[str, object]:
    """Return the summary and the details as one JSON object."""
    return asdict(get_library_summary(database)) | asdict(get_library_details(database))


def remove_library(database: Database, reporter: Reporter) -> None:
    """Delete the library's files, even if corrupt. The database is last, so a failed call can be retried."""
    database.check_exists()
    with database.acquire_writer_lock(reporter):
        for pattern in ("*.hnsw", f"{DATABASE_FILENAME}-*", DATABASE_FILENAME):
            for path in database.directory.glob(pattern):
                path.unlink()
    (database.directory / LOCK_FILENAME).unlink(missing_ok=True)
    if not database.directory.is_symlink() and not any(database.directory.iterdir()):
        database.directory.rmdir()


def check_health(database: Database) -> LibraryHealth:
    """Inspect the library without modifying it. Raise LibraryError if it is corrupt or cannot be opened."""
    database.verify_schema()
    if is_verified := database.path.stat().st_size <= _MAX_VERIFIED_BYTES:
        database.verify_integrity()
    with database.read() as db:
        version = get_format_version(db)
        (fingerprint,) = db.execute("SELECT fingerprint FROM library").fetchone()
        indexed_files, pending_count = files.list_indexed_files(db), files.count_pending_files(db)
        skipped_count = len(files.list_skipped_files(db)) - pending_count
        unmounted, unavailable = files.find_unmounted_directories(db), files.list_unavailable_directories(db)
        are_graphs_intact = all(segment.is_intact(database.directory) for segment in list_segments(db))
    checker = FreshnessChecker(database, Reporter())
    return LibraryHealth(
        version,
        is_verified,
        are_graphs_intact,
        fingerprint,
        pending_count,
        skipped_count,
        [file.path for file in indexed_files if checker.check_file(file, unmounted) is Freshness.STALE],
        [path for path in unavailable if path in unmounted],
        [path for path in unavailable if path not in unmounted],
    )


def _has_sources(database: Database, roots: list[Path]) -> bool:
    """Return whether the library's sources are exactly `roots`, or were renamed to them."""
    try:
        with database.read() as db:
            stored_roots = {files.find_moved_source(db, root) or root for root in roots}
            return stored_roots == files.list_sources(db).keys()
    except LibraryError:
        return False


def _get_file_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:  # A concurrent writer deleted its journal.
        return 0
