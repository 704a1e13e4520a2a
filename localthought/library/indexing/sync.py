"""Reconciles a library's file records with the file system, and implements `library forget`."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from localthought.errors import UsageError
from localthought.library.indexing.scan import DirectoryScanner, hash_file
from localthought.library.paths import DirectorySet, Glob, resolve_path
from localthought.library.readers import get_format, get_reader_version
from localthought.library.readers.parse_context import DEFAULT_LIMITS
from localthought.library.store import files, passages
from localthought.library.store.database import Connection, Database, get_revision
from localthought.library.store.files import FileRecord
from localthought.library.types import IndexReport, Problem
from localthought.progress import Reporter

_FORGOTTEN_REASON = "is identical to a forgotten file; pass it to `localthought index` to index it again"
_EXCLUDED_REASON = "matches a glob of --exclude; --reset-excludes removes the globs"
_MISSING_REASON = (
    "was deleted or moved, and is not searched; run `localthought library forget` on it to erase its text "
    "from the library, or `localthought index` on its new path"
)
_UNMOUNTED_REASON = (
    "is missing or empty, as on an unmounted drive, so its files remain in the library; "
    "if it no longer exists, run `localthought library forget` on it"
)


class Synchronizer:
    """One indexing run over `roots`: applies the changes that need no parsing, and lists the other files."""

    def __init__(
        self, database: Database, roots: Sequence[Path], data_directories: Sequence[Path], reporter: Reporter
    ) -> None:
        self._database = database
        self._reporter = reporter
        self._roots = DirectorySet(roots)
        with database.read() as db:
            self._excludes = {path: list(map(Glob, globs)) for path, globs in files.list_sources(db).items()}
            self._mounts = files.list_mounts(db)
            tombstones = files.list_tombstones(db)
            self._stored_files = {file.path: file for file in files.list_files(db)}
            self._revision = get_revision(db)
            self._content_ids = _get_current_content_ids(db)
        self._tombstone_paths = {path for path, _ in tombstones}
        # A copy that is still indexed must not be excluded when a new reader version parses it again.
        indexed_digests = _get_digests(self._stored_files.values()).values()
        self._tombstone_digests = {digest for _, digest in tombstones}.difference(indexed_digests)
        self._sources_with_excludes = DirectorySet(path for path, globs in self._excludes.items() if globs)
        self._scanner = DirectoryScanner(self._is_excluded, data_directories)
        self._unavailable_mounts = [
            Problem(mount.path, _UNMOUNTED_REASON if mount.is_unmounted() else _MISSING_REASON)
            for mount in self._mounts
            if mount.path in self._roots or any(root in DirectorySet([mount.path]) for root in roots)
            if mount.is_unavailable() and not self._is_excluded(mount.path)
        ]
        self._excluded_sources: list[Problem] = []

    def apply_metadata_changes(self) -> list[tuple[FileRecord, int]]:
        """Record renames, copies and deletions. Return the files to parse, with their sizes in bytes."""
        self._scan_sources()
        resolved_files, pending_files = self._partition_files(self._find_modified_files())
        scanner = self._scanner
        inaccessible = DirectorySet(problem.path for problem in self._unavailable_mounts + scanner.problems)

        def was_scanned(path: Path) -> bool:
            return path in self._roots and path not in inaccessible

        deleted_paths = list(filter(was_scanned, self._stored_files.keys() - scanner.signatures.keys()))
        with self._database.write() as db:
            for file in resolved_files:
                files.upsert_file(db, file)
            for file in pending_files:
                if file.path not in self._stored_files:
                    files.upsert_file(db, FileRecord(file.path, ""))
            files.delete_paths(db, "files", deleted_paths)
            passages.delete_unreferenced_contents(db)
            old_mounts = {mount for mount in self._mounts if was_scanned(mount.path)}
            new_mounts = {mount for mount in scanner.mounts if mount.path not in inaccessible}
            files.replace_mounts(db, old_mounts, new_mounts)
        return [(file, scanner.sizes[file.path]) for file in pending_files]

    def build_report(self, embedded_count: int) -> IndexReport:
        before = _get_digests(self._stored_files.values())
        with self._database.read() as db:
            after = before if get_revision(db) == self._revision else _get_digests(files.list_files(db))
            skipped = [problem for problem in files.list_skipped_files(db) if problem.path in self._roots]
            warnings = [problem for problem in files.list_warnings(db) if problem.path in self._roots]
        skipped += self._unavailable_mounts + self._scanner.problems + self._excluded_sources
        common_paths = before.keys() & after.keys()
        is_unchanged = [after[path] == before[path] for path in common_paths if path in self._roots]
        return IndexReport(
            added=len(after.keys() - before.keys()),
            updated=is_unchanged.count(False),
            removed=len(before.keys() - after.keys()),
            unchanged=is_unchanged.count(True),
            embedded=embedded_count,
            skipped=sorted({problem.path: problem for problem in skipped}.values()),
            warnings=warnings,
        )

    def _scan_sources(self) -> None:
        all_sources = DirectorySet(self._excludes)
        for source in filter(self._roots.__contains__, self._excludes):
            if self._is_excluded(source):
                self._excluded_sources.append(Problem(source, _EXCLUDED_REASON))
            else:
                self._scanner.scan_source(source, is_nested=source.parent in all_sources)

    def _is_excluded(self, path: Path) -> bool:
        return path in self._tombstone_paths or any(
            glob.matches(path, source)
            for source in self._sources_with_excludes.find_ancestors(path)
            for glob in self._excludes[source]
        )

    def _find_modified_files(self) -> list[FileRecord]:
        """Return the scanned files that are new or may have changed."""
        modified_files = []
        for path, signature in self._scanner.signatures.items():
            file = self._stored_files.get(path) or FileRecord(path, "")
            # A file that repeatedly failed to parse is retried only if it is itself a source.
            has_failed = file.failure_reason and path not in self._excludes
            is_final = has_failed or file.digest in self._content_ids
            if not (is_final and signature and file.signature == signature):
                modified_files.append(FileRecord(path, signature, failure_reason=file.failure_reason))
        return sorted(modified_files, key=lambda file: file.path)

    def _partition_files(self, modified_files: list[FileRecord]) -> tuple[list[FileRecord], list[FileRecord]]:
        """Hash the files, and split them into those with a known result and those that need parsing."""
        resolved_files, pending_files, sizes = [], [], self._scanner.sizes
        with self._reporter.track_progress("Checking", len(modified_files), "files") as advance:
            for file in modified_files:
                advance(1)
                if get_format(file.path) == "other" or sizes[file.path] > DEFAULT_LIMITS.max_file_bytes:
                    pending_files.append(file)  # The readers reject it unopened, and give the reason.
                    continue
                try:
                    file = replace(file, digest=hash_file(file.path))
                except OSError as error:
                    problem = self._scanner.record_error(file.path, error)
                    if file.path not in self._stored_files:
                        resolved_files.append(FileRecord(file.path, "", failure_reason=problem.reason))
                    continue
                if content_id := self._content_ids.get(file.digest):
                    resolved_files.append(FileRecord(file.path, file.signature, content_id))
                elif file.digest in self._tombstone_digests and file.path not in self._excludes:
                    resolved_files.append(FileRecord(file.path, "", failure_reason=_FORGOTTEN_REASON))
                else:
                    pending_files.append(file)
        return resolved_files, pending_files


def forget_paths(db: Connection, paths: Sequence[Path], reporter: Reporter) -> int:
    """Delete and tombstone the files under `paths`, and return their count. Their passages become orphans."""
    stored_files, sources, mounts = files.list_files(db), set(files.list_sources(db)), files.list_mounts(db)
    stored_paths = {*(file.path for file in stored_files), *sources, *(mount.path for mount in mounts)}
    stored_paths |= {path for path, _ in files.list_tombstones(db)}
    stored_paths |= {parent for path in stored_paths for parent in path.parents}
    target_paths = [_find_stored_path(path, stored_paths) for path in paths]
    targets = DirectorySet(target_paths)
    deleted_files = [file for file in stored_files if file.path in targets]
    remaining_sources = {source for source in sources if source not in targets}

    files.delete_paths(db, "files", (file.path for file in deleted_files))
    passages.delete_unreferenced_contents(db)
    files.delete_paths(db, "sources", sources - remaining_sources)
    scanned, source_parents = DirectorySet(remaining_sources), {source.parent for source in remaining_sources}
    for mount in mounts:
        if mount.path in targets or not (mount.path in scanned or mount.path in source_parents):
            files.delete_paths(db, "anchors", [mount.path])
    for target in filter(scanned.__contains__, target_paths):
        files.add_tombstone(db, target, "")
    for file in deleted_files:
        # The digest keeps the file excluded after it, or its directory, is renamed.
        if file.is_indexed and (target := next(targets.find_ancestors(file.path))) in scanned:
            files.add_tombstone(db, target, file.digest or "")

    content_ids = {file.content_id for file in deleted_files if file.is_indexed}
    for file in stored_files:
        if file.content_id in content_ids and file.path not in targets:
            reporter.report_message(
                f"{file.path} is a copy of a forgotten file. Forget it too to erase the text."
            )
    return len(deleted_files)


def _get_digests(stored_files: Iterable[FileRecord]) -> dict[Path, str | None]:
    return {file.path: file.digest for file in stored_files if file.is_indexed}


def _get_current_content_ids(db: Connection) -> dict[str | None, int]:
    """Map digest to id, for the contents that the current reader version parsed."""
    content_ids: dict[str | None, int] = {}
    for (used_ocr,) in db.execute("SELECT DISTINCT used_ocr FROM contents").fetchall():
        sql = "SELECT digest, id FROM contents WHERE used_ocr = ? AND reader = ?"
        content_ids.update(db.execute(sql, [used_ocr, get_reader_version(bool(used_ocr))]))
    return content_ids


def _find_stored_path(path: Path, stored_paths: set[Path]) -> Path:
    """Stored paths have their symlinks resolved up to the source, and unresolved below it."""
    absolute_path = Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111
    for ancestor in (*reversed(absolute_path.parents), absolute_path):
        if (candidate := resolve_path(ancestor) / absolute_path.relative_to(ancestor)) in stored_paths:
            return candidate
    raise UsageError(f"{path} is not in the library. `localthought library show --files` lists its files.")
