"""The tables that track the file system: sources, mount records, tombstones and files."""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from localthought.errors import UsageError
from localthought.library.paths import DirectorySet, Glob, expand_glob
from localthought.library.store.database import Connection, decode_string_list, query_int
from localthought.library.types import Problem, Selection, Within
lazy from localthought.text.normalize import replace_surrogates

# A second write within the file system's timestamp resolution leaves mtime and ctime unchanged.
_FINE_RESOLUTION_NS = 50_000_000
_COARSE_RESOLUTION_NS = 2_500_000_000
_MAX_COMPARED_FILES = 20


@dataclass(frozen=True)
class MountRecord:
    """The identity of a directory that may be a mount point. A row of the `anchors` table."""

    path: Path
    is_symlink: bool
    device: str
    inode: str

    @classmethod
    def from_path(cls, path: Path) -> Self:
        stat_result = path.stat()
        return cls(path, path.is_symlink(), str(stat_result.st_dev), str(stat_result.st_ino))

    def is_unavailable(self) -> bool:
        """Whether the directory is missing or replaced by an empty mount point, and not merely emptied."""
        # Path.is_symlink is also false if the parent lacks search permission.
        if self.is_symlink and not self.path.is_symlink() and os.access(self.path.parent, os.X_OK):
            return False
        try:
            with os.scandir(self.path) as entries:
                is_empty = all(entry.name.startswith(".") for entry in entries)
            return is_empty and MountRecord.from_path(self.path).inode != self.inode
        except OSError:
            return True

    def is_unmounted(self) -> bool:
        """Whether the directory is unavailable because its device is, and not deleted or moved."""
        if not self.is_unavailable():
            return False
        for directory in (self.path, *self.path.parents):
            with suppress(OSError):
                return MountRecord.from_path(directory).device != self.device
        return True


@dataclass(frozen=True)
class FileRecord:
    """A row of `files`, joined with its row of `contents`."""

    path: Path
    signature: str
    content_id: int | None = None
    failure_reason: str | None = None
    digest: str | None = None
    skip_reason: str | None = None

    @property
    def is_indexed(self) -> bool:
        return self.content_id is not None and self.skip_reason is None

    @property
    def format(self) -> str:
        return (self.digest or "").partition(":")[0]

    @property
    def size_bytes(self) -> int | None:
        """The size at indexing time, or None if the signature is empty."""
        return int(self.signature.partition(":")[0]) if self.signature else None

    def has_same_content(self, path: Path) -> bool:
        with suppress(OSError):
            return compute_digest(path, self.format) == self.digest
        return False


def compute_signature(stat_result: os.stat_result) -> str:
    """Return a value that changes with any write, or "" if the timestamps are too recent to ensure that."""
    now_ns = time.time_ns()
    for time_ns in (stat_result.st_mtime_ns, stat_result.st_ctime_ns):
        if abs(now_ns - time_ns) < (_FINE_RESOLUTION_NS if time_ns % 10**9 else _COARSE_RESOLUTION_NS):
            return ""
    return f"{stat_result.st_size}:{stat_result.st_mtime_ns}:{stat_result.st_ctime_ns}:{stat_result.st_ino}"


def compute_digest(path: Path, file_format: str) -> str:
    """Return a digest of the bytes and `file_format`, which together determine the parsed documents."""
    with path.open("rb") as stream:
        return f"{file_format}:{hashlib.file_digest(stream, 'sha256').hexdigest()}"


def list_sources(db: Connection) -> dict[Path, list[str]]:
    """Return each source path with its exclude globs. A directory precedes the sources nested in it."""
    rows = db.execute('SELECT path AS "path [path]", excludes FROM sources ORDER BY path')
    return {path: decode_string_list(excludes) for path, excludes in rows}


def upsert_source(db: Connection, path: Path, excludes: Sequence[str]) -> None:
    sql = "INSERT INTO sources VALUES (?1, ?2) ON CONFLICT DO UPDATE SET excludes = ?2 WHERE excludes != ?2"
    db.execute(sql, [os.fsencode(path), json.dumps(list(dict.fromkeys(excludes)))])


def delete_paths(db: Connection, table: str, paths: Iterable[Path]) -> int:
    """Delete the rows of `table` with these `paths`, and return the row count."""
    rows = [(os.fsencode(path),) for path in paths]
    return db.executemany(f"DELETE FROM {table} WHERE path = ?", rows).rowcount


def list_mounts(db: Connection) -> list[MountRecord]:
    rows = db.execute('SELECT path AS "path [path]", linked, device, inode FROM anchors ORDER BY path')
    return [MountRecord(path, bool(is_symlink), device, inode) for path, is_symlink, device, inode in rows]


def list_unavailable_directories(db: Connection) -> list[Path]:
    return [mount.path for mount in list_mounts(db) if mount.is_unavailable()]


def find_unmounted_directories(db: Connection) -> DirectorySet:
    return DirectorySet(mount.path for mount in list_mounts(db) if mount.is_unmounted())


def replace_mounts(db: Connection, old_mounts: set[MountRecord], new_mounts: set[MountRecord]) -> None:
    delete_paths(db, "anchors", (mount.path for mount in old_mounts - new_mounts))
    for mount in new_mounts - old_mounts:
        row = os.fsencode(mount.path), mount.is_symlink, mount.device, mount.inode
        db.execute("INSERT OR REPLACE INTO anchors VALUES (?, ?, ?, ?)", row)


def list_tombstones(db: Connection) -> list[tuple[Path, str]]:
    """Return the path and digest of everything that `library forget` excluded from indexing."""
    return db.execute('SELECT path AS "path [path]", digest FROM forgotten ORDER BY path').fetchall()


def add_tombstone(db: Connection, path: Path, digest: str) -> None:
    db.execute("INSERT OR IGNORE INTO forgotten VALUES (?, ?)", [os.fsencode(path), digest])


def list_files(db: Connection, condition: str = "TRUE", *parameters: object) -> list[FileRecord]:
    sql = f"""
        SELECT path AS "path [path]", signature, content, failure, digest, skipped
        FROM files LEFT JOIN contents ON content = id WHERE {condition} ORDER BY path
    """
    return [FileRecord(*row) for row in db.execute(sql, parameters)]


def list_indexed_files(db: Connection) -> list[FileRecord]:
    return list_files(db, "content IS NOT NULL AND skipped IS NULL")


def select_files(db: Connection, within: Within) -> set[FileRecord]:
    """Return the indexed files that `within` selects. Raise UsageError if one of its globs matches none."""
    if isinstance(within, Selection):
        records = (get_file(db, document.path) for document in within.documents)
        return {file for file in records if file and file.is_indexed}
    sources, indexed_files = DirectorySet(list_sources(db)), list_indexed_files(db)
    pairs = [(file, min(sources.find_ancestors(file.path), default=file.path)) for file in indexed_files]
    selected_files: set[FileRecord] = set()
    for pattern in within:
        globs = list(map(Glob, expand_glob(pattern)))
        matches = {file for file, source in pairs if any(glob.matches(file.path, source) for glob in globs)}
        if not matches:
            raise UsageError(
                f"No indexed file matches {pattern!r}. `localthought library show --files` lists them."
            )
        selected_files |= matches
    return selected_files


def get_file(db: Connection, path: Path) -> FileRecord | None:
    return next(iter(list_files(db, "path = ?", os.fsencode(path))), None)


def upsert_file(db: Connection, file: FileRecord) -> None:
    sql = """
        INSERT INTO files VALUES (?1, ?2, ?3, ?4) ON CONFLICT (path)
        DO UPDATE SET (signature, content, failure) = (?2, ?3, ?4)
        WHERE (signature, content, failure) IS NOT (?2, ?3, ?4)
    """
    failure_reason = file.failure_reason and replace_surrogates(file.failure_reason)
    db.execute(sql, [os.fsencode(file.path), file.signature, file.content_id, failure_reason])


def list_skipped_files(db: Connection) -> list[Problem]:
    return [
        Problem(file.path, file.failure_reason or file.skip_reason or "has not been read yet")
        for file in list_files(db, "content IS NULL OR skipped IS NOT NULL")
    ]


def count_pending_files(db: Connection) -> int:
    """Count the files that indexing has discovered and not yet parsed."""
    return query_int(db, "SELECT count(*) FROM files WHERE content IS NULL AND failure IS NULL")


def list_warnings(db: Connection) -> list[Problem]:
    sql = """
        SELECT path AS "path [path]", warnings FROM contents JOIN files ON content = id
        WHERE warnings != '[]' ORDER BY path
    """
    return [Problem(path, text) for path, texts in db.execute(sql) for text in decode_string_list(texts)]


def find_moved_source(db: Connection, directory: Path) -> Path | None:
    """Return the unavailable source that was renamed or remounted as `directory`, if any."""
    if not directory.is_dir() or directory in (sources := list_sources(db)):
        return None
    for mount in list_mounts(db):
        if mount.path in sources and mount.is_unavailable():
            old_root = DirectorySet([mount.path])
            old_files = [file for file in list_indexed_files(db) if file.path in old_root]
            pairs = [(file, directory / file.path.relative_to(mount.path)) for file in old_files]
            pairs = [(file, path) for file, path in pairs if path.is_file()]
            matches = [file.has_same_content(path) for file, path in pairs[:_MAX_COMPARED_FILES]]
            new_mount = MountRecord.from_path(directory)
            # The inode is not sufficient: a new directory often reuses that of a deleted one.
            has_same_inode = (mount.device, mount.inode) == (new_mount.device, new_mount.inode)
            if any(matches) and (has_same_inode or (len(pairs) == len(old_files) and all(matches))):
                return mount.path
    return None


def move_source(db: Connection, old_root: Path, new_root: Path) -> None:
    """Rewrite every stored path under `old_root`, so that its excludes and tombstones still apply."""
    old_tree = DirectorySet([old_root])

    def rebase_path(path: Path) -> Path:
        return new_root / path.relative_to(old_root) if path in old_tree else path

    for source, globs in list_sources(db).items():
        if source in old_tree:
            upsert_source(db, source, [str(rebase_path(Path(glob))) for glob in globs])
    for table in ("sources", "anchors", "forgotten", "files"):
        rows = db.execute(f'SELECT path AS "path [path]" FROM {table}')
        old_paths = [path for (path,) in rows if path in old_tree]
        updates = [(os.fsencode(rebase_path(path)), os.fsencode(path)) for path in old_paths]
        db.executemany(f"UPDATE OR IGNORE {table} SET path = ? WHERE path = ?", updates)
        # An old row remains only if the new path already had one.
        delete_paths(db, table, old_paths)
