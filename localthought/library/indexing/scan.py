"""Scans source directories for indexable files, and watches them for changes."""

import errno
import math
import os
import stat
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

lazy import watchfiles

from localthought.library.paths import DirectorySet, resolve_path
from localthought.library.readers import get_format
from localthought.library.store.database import LOCK_FILENAME
from localthought.library.store.files import MountRecord, compute_digest, compute_signature
from localthought.library.types import Problem

MAX_DIRECTORY_DEPTH = 200

# Changes that another host makes to a network file system raise no event.
_RESCAN_INTERVAL_SECONDS = 30
_POLL_INTERVAL_SECONDS = 1
_DEPENDENCY_NAMES = {"node_modules", "bower_components", "site-packages", "__pycache__", "venv", "_darcs"}
_OS_DIRECTORY_NAMES = {"__MACOSX", "lost+found", "$RECYCLE.BIN", "System Volume Information"}
_IGNORED_NAMES = _DEPENDENCY_NAMES | _OS_DIRECTORY_NAMES | {"Thumbs.db", "desktop.ini"}
# These mark their directory as a Python environment, a build cache or a library, regardless of its name.
_MARKER_NAMES = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", LOCK_FILENAME}
_DEPTH_REASON = f"is deeper than the limit of {MAX_DIRECTORY_DEPTH} levels; pass it to `localthought index`"


@dataclass
class DirectoryScanner:
    is_excluded: Callable[[Path], bool]
    data_directories: Sequence[Path]
    """localthought's own directories, which are never scanned."""
    signatures: dict[Path, str] = field(default_factory=dict)
    sizes: dict[Path, int] = field(default_factory=dict)
    mounts: list[MountRecord] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def scan_source(self, source: Path, is_nested: bool) -> None:
        """Follow symlinks last, so that a directory with several paths is found once, under its real path."""
        # A symlink may point to an ancestor of `source`, which would add all its siblings.
        visited = _get_inodes([*source.parents, *self.data_directories]) - _get_inodes([source])
        queue: deque[tuple[Path, int | None]] = deque([(source, None)])
        while queue:
            path, parent_device = queue.popleft()
            try:
                metadata = path.stat()
                if path == source and is_nested:
                    parent_device = source.parent.stat().st_dev
                if stat.S_ISREG(metadata.st_mode):
                    self.signatures[path], self.sizes[path] = compute_signature(metadata), metadata.st_size
                    if parent_device is None:
                        self.mounts.append(MountRecord.from_path(source.parent))
                elif stat.S_ISDIR(metadata.st_mode) and (metadata.st_dev, metadata.st_ino) not in visited:
                    visited.add((metadata.st_dev, metadata.st_ino))
                    if len(path.parts) - len(source.parts) > MAX_DIRECTORY_DEPTH:
                        self.problems.append(Problem(path, _DEPTH_REASON))
                        continue
                    for entry in _list_entries(path, source):
                        if self.is_excluded(child := path / entry.name):
                            continue
                        if not entry.is_symlink():
                            queue.appendleft((child, metadata.st_dev))
                        elif not self.is_excluded(resolve_path(child)):
                            queue.append((child, metadata.st_dev))
                    if metadata.st_dev != parent_device:
                        self.mounts.append(MountRecord.from_path(path))
            except FileNotFoundError, NotADirectoryError:
                continue
            except OSError as error:
                if error.errno != errno.ELOOP:
                    self.record_error(path, error)

    def record_error(self, path: Path, error: OSError) -> Problem:
        self.problems.append(problem := Problem(path, f"cannot be read ({error.strerror})"))
        return problem


def is_ignored_name(name: str) -> bool:
    """Match hidden files, Office lock and temporary files, editor backups, and tool or OS data."""
    return name.startswith((".", "~$", "~WR")) or name.endswith("~") or name in _IGNORED_NAMES


def hash_file(path: Path) -> str:
    return compute_digest(path, get_format(path))


def watch_sources(roots: Sequence[Path], library_directory: Path) -> Iterator[None]:
    """Yield when watching has started, after each batch of changes, and at every rescan interval."""
    while True:
        signatures = _get_root_signatures(roots)
        last_scan_time = -math.inf
        for has_changed in _poll_changes([root for root in signatures if root.is_dir()], library_directory):
            if _get_root_signatures(roots) != signatures:
                break  # A root was created, deleted or replaced, so the watch must be restarted.
            if has_changed or time.monotonic() - last_scan_time > _RESCAN_INTERVAL_SECONDS:
                yield
                last_scan_time = time.monotonic()


def _list_entries(directory: Path, source: Path) -> list[os.DirEntry[str]]:
    with os.scandir(directory) as iterator:
        entries = sorted(iterator, key=lambda entry: entry.name)
    if directory != source and any(entry.name in _MARKER_NAMES for entry in entries):
        return []
    return [entry for entry in entries if not is_ignored_name(entry.name)]


def _get_inodes(directories: Iterable[Path]) -> set[tuple[int, int]]:
    inodes = set()
    for directory in directories:
        with suppress(OSError):
            metadata = directory.stat()
            inodes.add((metadata.st_dev, metadata.st_ino))
    return inodes


def _poll_changes(directories: list[Path], library_directory: Path) -> Iterator[bool]:
    """Yield, at least once per poll interval, whether a relevant file changed."""
    watched_directories = DirectorySet(directories)

    def is_relevant(path: Path) -> bool:
        root = next(watched_directories.find_ancestors(path), None)
        if root is None or path.is_relative_to(library_directory):
            return False
        return not any(map(is_ignored_name, path.relative_to(root).parts))

    try:
        for events in watchfiles.watch(
            *directories,
            watch_filter=None,
            step=200,
            rust_timeout=int(_POLL_INTERVAL_SECONDS * 1000),
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            yield any(is_relevant(Path(path)) for _, path in events)
    except OSError, RuntimeError, ValueError:
        # The OS limit on watches was reached, or watchfiles cannot decode a filename.
        yield True
    while True:
        time.sleep(_POLL_INTERVAL_SECONDS)
        yield False


def _get_root_signatures(roots: Sequence[Path]) -> dict[Path, tuple[int, ...]]:
    """A signature changes when a root directory is replaced, or when a root file is written."""
    signatures: dict[Path, tuple[int, ...]] = {}
    for root in roots:
        with suppress(OSError):
            metadata = root.stat()
            signatures[root] = metadata.st_dev, metadata.st_ino, metadata.st_mtime_ns if root.is_file() else 0
    return signatures
