"""Checks whether indexed files have changed on disk since indexing."""

import stat
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path

from localthought.library.paths import DirectorySet
from localthought.library.store import files
from localthought.library.store.database import Database
from localthought.library.store.files import FileRecord
from localthought.progress import Reporter

_MAX_REPORTED_PATHS = 3


class Freshness(IntEnum):
    """In descending order of preference."""

    CURRENT = 0
    UNREACHABLE = 1
    STALE = 2


def get_citation_key(file: FileRecord, freshness: Freshness) -> tuple[Freshness, int, Path]:
    """Sort identical files by freshness, then by path length, so that "a.pdf" precedes "a (copy).pdf"."""
    return freshness, len(str(file.path)), file.path


class FreshnessChecker:
    def __init__(self, database: Database, reporter: Reporter) -> None:
        self._database = database
        self._reporter = reporter
        self._digest_cache: dict[Path, tuple[str, str]] = {}
        """The latest signature and digest of each file whose signature changed since indexing."""

    def check_file(self, file: FileRecord, unmounted_directories: DirectorySet) -> Freshness:
        if file.path in unmounted_directories:
            return Freshness.UNREACHABLE
        try:
            stat_result = file.path.stat()
        except FileNotFoundError, NotADirectoryError:
            return Freshness.STALE
        except OSError:
            return Freshness.UNREACHABLE
        if not stat.S_ISREG(stat_result.st_mode) or file.size_bytes not in (None, stat_result.st_size):
            return Freshness.STALE
        is_unchanged = self._is_unchanged(file, files.compute_signature(stat_result))
        return Freshness.CURRENT if is_unchanged else Freshness.STALE

    def report_paths(self, paths: Iterable[Path], freshness: Freshness) -> None:
        """Report stale or unreachable `paths`, each at most once."""
        reported_keys = self._reporter.reported_keys
        new_paths = sorted({path for path in paths if (path, freshness) not in reported_keys})
        if not new_paths:
            return
        reported_keys.update((path, freshness) for path in new_paths)
        names = ", ".join(map(str, new_paths[:_MAX_REPORTED_PATHS]))
        if len(new_paths) > _MAX_REPORTED_PATHS:
            names += f" and {len(new_paths) - _MAX_REPORTED_PATHS:,} more"
        if freshness is Freshness.STALE:
            hint = f"Run `{self._database.format_command('index')}` to update the library."
            if not new_paths[0].parent.is_dir():
                command = self._database.format_command("index NEW_DIRECTORY")
                hint += f" If a directory has moved, run `{command}`."
            message = f"Left out, because changed, moved or deleted since indexing: {names}. {hint}"
        else:
            message = (
                f"Quoted from the index, and possibly stale, because the file is unreachable: {names}. "
                "Mount its drive, or run `localthought library forget` on it if it no longer exists."
            )
        self._reporter.report_message(message)

    def _is_unchanged(self, file: FileRecord, signature: str) -> bool:
        if signature and signature == file.signature:
            return True
        cached_signature, digest = self._digest_cache.get(file.path, ("", ""))
        if not signature or signature != cached_signature:
            try:
                digest = files.compute_digest(file.path, file.format)
            except OSError:  # Modified and now locked, for example by the program that saved it.
                return False
            self._digest_cache[file.path] = signature, digest
        return digest == file.digest
