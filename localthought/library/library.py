"""The `Library` class: indexing, search and erasure for one library."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from localthought.errors import LibraryError, UsageError
from localthought.library.encoder_cache import EncoderCache, EncoderFactory
from localthought.library.paths import expand_glob, resolve_path
from localthought.library.search.freshness import FreshnessChecker
from localthought.library.search.searcher import CorpusReader, Searcher
from localthought.library.search.selection.search import SelectionSearcher
from localthought.library.store import files, keyword_index, passages, vector_index
from localthought.library.store.database import Database
from localthought.library.types import CorpusSize, Hit, IndexReport, Query, SearchOutcome, Selection, Within
from localthought.progress import Reporter
lazy from localthought.library.indexing.ingest import Ingester
lazy from localthought.library.indexing.migration import migrate_library
lazy from localthought.library.indexing.scan import watch_sources
lazy from localthought.library.indexing.sync import Synchronizer, forget_paths

_CONTENT_TABLES = (
    "files", "contents", "documents", "places", "passages", "unplaced",
    "texts", "keywords", "vectors", "segments",
)  # fmt: skip


class Library(AbstractContextManager["Library", None]):
    """Thread-safe, and safe to use while other processes use the same library."""

    def __init__(
        self,
        library_directory: Path,
        encoders: EncoderFactory,
        reporter: Reporter | None = None,
        data_directories: Sequence[Path] = (),
    ) -> None:
        """`index` creates the library if necessary, and never scans `data_directories`."""
        self._data_directories = data_directories
        self.name = library_directory.name
        self._database = Database(library_directory)
        self._encoders = encoders
        self._reporter = reporter or Reporter()
        self._reset_caches()

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the encoders and the vector index."""
        self._reset_caches()

    def load(self) -> None:
        """Load the encoders and the vector index before the first search."""
        self._searcher.load()

    def select_documents(self, text: str) -> Selection:
        """Return the documents that `text` names by their path, title or opening passages."""
        return self._selection_searcher.select_documents(text)

    def search(self, queries: Sequence[Query], top_k: int, within: Within = ()) -> list[list[Hit]]:
        """Return up to `top_k` hits for each query, from the files that `within` selects."""
        if isinstance(within, Selection) and within:
            return self._selection_searcher.search(queries, top_k, within)
        return self._searcher.search(queries, top_k, within)

    def select_and_search(
        self, texts: Sequence[str], top_k: int, globs: Sequence[str] = ()
    ) -> list[SearchOutcome]:
        """Search each text in the documents that it names. `globs`, if any, override that selection."""
        selections = [Selection() if globs else self.select_documents(text) for text in texts]
        # The texts that name nothing share one batch.
        queries = [Query(text) for text, selection in zip(texts, selections, strict=True) if not selection]
        batch = iter(self.search(queries, top_k, globs))
        return [
            SearchOutcome(
                text, self.search([Query(text)], top_k, selection)[0] if selection else next(batch), selection
            )
            for text, selection in zip(texts, selections, strict=True)
        ]

    def score_pairs(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """Return the reranker's logit for each (query, text) pair."""
        return self._encoder_cache.score_pairs(pairs)

    def get_corpus_size(self, within: Within = ()) -> CorpusSize:
        """Count the passages and files that `within` selects. Identical files count once."""
        return self._corpus_reader.get_size(within)

    def iter_passages(self, within: Within = ()) -> Iterator[list[Hit]]:
        """Yield the passages of each file that `within` selects, in reading order. Skip stale files."""
        return self._corpus_reader.iter_passages(within)

    def contains_file(self, path: Path) -> bool:
        """Return whether exactly `path` is indexed, and its content is unchanged since indexing."""
        return self._corpus_reader.contains_file(path)

    def index(
        self,
        paths: Sequence[Path] = (),
        *,
        exclude: Sequence[str] = (),
        reset_excludes: bool = False,
        rebuild: bool = False,
        wait: bool = True,
    ) -> IndexReport:
        """Add or update the files and directories in `paths`. If it is empty, update all sources.

        `exclude` extends the stored exclude globs of `paths`. `rebuild` parses and embeds everything again,
        with the configured embedder. If `wait` is false, a concurrent update raises LibraryBusyError.
        """
        roots = self._resolve_roots(paths)
        patterns = [pattern for glob in exclude for pattern in expand_glob(glob)]
        self._database.create(self._reporter)
        with self._open_for_update(wait=wait):
            self._register_sources(roots, patterns, reset_excludes)
            if rebuild:
                self._clear_contents()
            return self._sync_sources([] if rebuild else roots)

    def watch(self, paths: Sequence[Path] = ()) -> Iterator[IndexReport]:
        """Watch the indexed `paths`, or all sources, indefinitely. Yield a report after each change."""
        roots = self._resolve_roots(paths)
        previous_skipped = None
        for _ in watch_sources(roots or self._list_sources(), self._database.directory.resolve()):
            with self._open_for_update():
                report = self._sync_sources(roots)
            if report.has_changes or previous_skipped not in (None, report.skipped):
                yield report
            previous_skipped = report.skipped

    def forget(self, paths: Sequence[Path]) -> int:
        """Erase `paths` from the library and exclude them from indexing. Return the file count."""
        self._database.check_exists()
        with self._open_for_update():
            with self._database.write() as db:
                file_count = forget_paths(db, paths, self._reporter)
            self._run_maintenance()
        return file_count

    @contextmanager
    def _open_for_update(self, *, wait: bool = True) -> Iterator[None]:
        with self._database.acquire_writer_lock(self._reporter, wait=wait):
            migrate_library(self._database, self._reporter)
            yield

    def _reset_caches(self) -> None:
        self._encoder_cache = EncoderCache(self._database, self._encoders, self._reporter)
        freshness_checker = FreshnessChecker(self._database, self._reporter)
        self._searcher = Searcher(self._database, self._encoder_cache, freshness_checker, self._reporter)
        self._selection_searcher = SelectionSearcher(self._database, self._encoder_cache, self._searcher)
        self._corpus_reader = CorpusReader(self._database, freshness_checker, self._reporter)

    def _list_sources(self) -> list[Path]:
        with self._database.read() as db:
            return list(files.list_sources(db))

    def _resolve_roots(self, paths: Sequence[Path]) -> list[Path]:
        """A path may be missing only if it is already a source, whose device may be unmounted."""
        sources = set(self._list_sources() if self._database.exists() else [])
        if not paths and not sources:
            raise UsageError(f"The library {self.name!r} has no sources. Pass a file or directory to index.")
        roots = list(map(resolve_path, paths))
        for path, root in zip(paths, roots, strict=True):
            if root not in sources and not (root.is_dir() or root.is_file()):
                reason = "is a special file" if root.exists() else "does not exist, or is not accessible"
                raise UsageError(f"{path} {reason}.")
            if root.is_relative_to(self._database.directory.resolve()):
                raise UsageError(f"{path} is part of the library's storage. Pass a directory of documents.")
        return roots

    def _register_sources(self, roots: Sequence[Path], excludes: list[str], reset_excludes: bool) -> None:
        with self._database.write() as db:
            sources = files.list_sources(db)
            for root in roots:
                if root not in sources and (old_root := files.find_moved_source(db, root)):
                    files.move_source(db, old_root, root)
                    self._reporter.report_message(f"The source {old_root} has moved to {root}.")
                if files.delete_paths(db, "forgotten", [root]):
                    self._reporter.report_message(f"{root} was forgotten, and is now indexed again.")
            sources = files.list_sources(db)
            for root in roots or sources:
                files.upsert_source(db, root, ([] if reset_excludes else sources.get(root, [])) + excludes)

    def _sync_sources(self, roots: Sequence[Path]) -> IndexReport:
        with self._database.read() as db:
            roots = roots or list(files.list_sources(db))
            (embedder_name,) = db.execute("SELECT embedder FROM library").fetchone()
        self._encoder_cache.report_embedder_mismatch(embedder_name)
        synchronizer = Synchronizer(self._database, roots, self._data_directories, self._reporter)
        embedded_count = 0
        if pending_files := synchronizer.apply_metadata_changes():
            ingester = Ingester(self._database, self._encoder_cache.get_or_assign_embedder, self._reporter)
            embedded_count = ingester.ingest_files(pending_files)
        self._run_maintenance()
        return synchronizer.build_report(embedded_count)

    def _run_maintenance(self) -> None:
        passages.erase_orphaned_passages(self._database)
        vector_index.update_segments(self._database, self._reporter)

    def _clear_contents(self) -> None:
        self._encoder_cache.get_configured_embedder().load()  # Fail before anything is deleted.
        with self._database.write() as db:
            if unavailable_directories := files.list_unavailable_directories(db):
                raise LibraryError(
                    f"{unavailable_directories[0]} is unavailable, so --rebuild could not read its files. "
                    "Mount its drive, or run `localthought library forget` on it."
                )
            for table in _CONTENT_TABLES:
                db.execute(f"DELETE FROM {table}")
            keyword_index.clear_index(db)
            db.execute("UPDATE library SET embedder = NULL, fingerprint = NULL, dimension = NULL")
