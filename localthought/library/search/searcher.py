"""The read operations of a library: search (embed, retrieve, fuse, rerank), and iteration over passages."""

import functools
import itertools
import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from localthought.errors import LibraryError, UsageError
from localthought.library.encoder_cache import EncoderCache
from localthought.library.paths import expand_glob
from localthought.library.search import ranking
from localthought.library.search.bibliography import demote_bibliographies
from localthought.library.search.freshness import Freshness, FreshnessChecker, get_citation_key
from localthought.library.search.mail import MailIndex, MailSearch
from localthought.library.search.phrases import PhraseClassifier
from localthought.library.search.retrieval import CandidateRetriever, FilenameSearch, SearchIndexes
from localthought.library.store import documents, files
from localthought.library.store.database import Connection, Database, encode_ids, get_revision, query_int
from localthought.library.store.keyword_index import KeywordSearch
from localthought.library.store.vector_index import VectorSearch, update_segments
from localthought.library.types import (
    EMPTY_RECORD,
    CorpusSize,
    Hit,
    Query,
    Selection,
    Within,
    format_reranker_input,
)
from localthought.progress import Reporter
from localthought.text.normalize import replace_surrogates
lazy from localthought.library.encoders import Embedder

MAX_QUERY_CHARS = 10_000


class Searcher:
    def __init__(
        self, database: Database, encoders: EncoderCache, checker: FreshnessChecker, reporter: Reporter
    ) -> None:
        self._database = database
        self._encoders = encoders
        self._checker = checker
        self._reporter = reporter
        self._lock = threading.Lock()
        self._revision = b""
        self._needs_repair = False
        self._indexes: SearchIndexes | None = None
        self._mail_index = MailIndex()
        self.get_classifier = functools.cache(PhraseClassifier)

    def load(self) -> None:
        if embedder := self._encoders.get_embedder():
            embedder.load()
        self._encoders.get_reranker().load()
        with self._lock, self._database.read() as db:
            self._get_indexes(db)
        self._repair_segments()

    def search(self, queries: Sequence[Query], top_k: int, within: Within) -> list[list[Hit]]:
        if top_k < 1:
            raise UsageError(f"top_k must be at least 1, got {top_k}.")
        if any(len(query.text) > MAX_QUERY_CHARS for query in queries):
            self._reporter.report_message(f"A long query was truncated to {MAX_QUERY_CHARS:,} characters.")
        queries = list(map(_normalize_query, queries))
        embedder = self._encoders.get_embedder()
        if not self._has_passages() or not embedder or not queries:
            return [[] for _ in queries]

        texts = list(dict.fromkeys(text for query in queries for text in (query.text, query.thought) if text))
        by_text = dict(zip(texts, embedder.embed_queries(texts), strict=True))
        vectors = [
            ranking.build_query_vectors(by_text[query.text], by_text.get(query.thought)) for query in queries
        ]
        with self.open_vector_search(embedder) as (db, _):
            retriever = CandidateRetriever(db, self._get_indexes(db), self._checker, within)
            results = retriever.retrieve(queries, vectors, ranking.get_retrieval_depth(top_k))
            mail_search = MailSearch(db, self._mail_index, retriever, top_k)
            results = mail_search.refine_results(queries, vectors, results)
        self._repair_segments()
        score_phrase = functools.cache(self.get_classifier(embedder).score_phrase)
        results = [demote_bibliographies(*pair, score_phrase) for pair in zip(queries, results, strict=True)]

        hit_lists = self._rerank(queries, results, top_k)
        hit_lists = mail_search.complete_threads(hit_lists, self._encoders.score_pairs)
        cited_paths = {hit.path for hits in hit_lists for hit in hits}
        self._checker.report_paths(cited_paths & retriever.unreachable_paths, Freshness.UNREACHABLE)
        return hit_lists

    @contextmanager
    def open_vector_search(self, embedder: Embedder) -> Iterator[tuple[Connection, VectorSearch]]:
        """Open a read transaction, in which the vectors of `embedder` can be searched."""
        with self._lock, self._database.read() as db:
            if not query_int(db, "SELECT fingerprint = ? FROM library", embedder.fingerprint):
                raise LibraryError("The library's embedder changed during this search. Search again.")
            yield db, self._get_indexes(db)[0]

    def _has_passages(self) -> bool:
        """Also report an empty or incomplete library once, since no hits would wrongly imply absence."""
        database = self._database
        with database.read() as db:
            has_passages = bool(query_int(db, "SELECT 1 FROM places LIMIT 1"))
            pending_count = files.count_pending_files(db)
        if pending_count:
            self._reporter.report_once(
                (database.directory, "unfinished"),
                f"Files not read yet, and therefore not searched: {pending_count:,}. "
                f"Unless indexing is still running, run `{database.format_command('index')}` to resume it.",
            )
        elif not has_passages:
            self._reporter.report_once(
                (database.directory, "empty"),
                f"The library {database.name!r} is empty. "
                f"Add documents with `{database.format_command('index DIRECTORY')}`.",
            )
        return has_passages

    def _rerank(
        self, queries: Sequence[Query], results: list[ranking.RetrievalResults], top_k: int
    ) -> list[list[Hit]]:
        batches = [
            (query, ranking.fuse_candidates(query, result, top_k))
            for query, result in zip(queries, results, strict=True)
        ]
        pairs = [
            (ranking.build_query_text(query), format_reranker_input(hit))
            for query, priors in batches
            for hit in priors
        ]
        scores = iter(self._encoders.score_pairs(pairs))
        hit_lists = []
        for query, priors in batches:
            logits = {candidate: next(scores) for candidate in priors}
            ranked = ranking.rank_candidates(query, priors, list(logits.values()), top_k)
            hit_lists.append([candidate.to_hit(logits[candidate]) for candidate in ranked])
        return hit_lists

    def _get_indexes(self, db: Connection) -> SearchIndexes:
        if self._indexes is None or get_revision(db) != self._revision:
            previous, self._indexes = self._indexes and self._indexes[0], None
            vector_search = VectorSearch(db, self._database.directory, previous)
            self._indexes = vector_search, KeywordSearch(), FilenameSearch(db)
            self._revision, self._needs_repair = get_revision(db), vector_search.is_damaged
        return self._indexes

    def _repair_segments(self) -> None:
        """Rebuild the segments that failed to load. Until then, their passages are searched exactly."""
        if self._needs_repair:
            self._needs_repair = False
            with suppress(LibraryError), self._database.acquire_writer_lock(self._reporter, wait=False):
                update_segments(self._database, self._reporter)


class CorpusReader:
    def __init__(self, database: Database, checker: FreshnessChecker, reporter: Reporter) -> None:
        self._database = database
        self._checker = checker
        self._reporter = reporter
        self._cached_size: tuple[object, CorpusSize] | None = None

    def get_size(self, within: Within) -> CorpusSize:
        """Every answer calls this, so the last result is cached until the revision or `within` changes."""
        with self._database.read() as db:
            scope_key = within if isinstance(within, Selection) else list(map(expand_glob, within))
            cache_key, entry = (get_revision(db), scope_key), self._cached_size
            if entry is None or entry[0] != cache_key:
                entry = self._cached_size = cache_key, _compute_size(db, within)
        return entry[1]

    def contains_file(self, path: Path) -> bool:
        with self._database.read() as db:
            file, unmounted = files.get_file(db, path), files.find_unmounted_directories(db)
        return bool(
            file and file.is_indexed and self._checker.check_file(file, unmounted) is Freshness.CURRENT
        )

    def iter_passages(self, within: Within) -> Iterator[list[Hit]]:
        """The caller may iterate for hours, so each file is checked and loaded only when it is reached."""
        with self._database.read() as db:
            selected_files = files.select_files(db, within) if within else files.list_indexed_files(db)
            unmounted, skipped_count = files.find_unmounted_directories(db), len(files.list_skipped_files(db))
        if skipped_count and not within:
            self._reporter.report_message(
                f"Files that were skipped during indexing, and are therefore not read: {skipped_count:,}. "
                f"`{self._database.format_command('library show')}` lists the reasons."
            )
        files_by_content: dict[int | None, list[files.FileRecord]] = defaultdict(list)
        for file in sorted(selected_files, key=lambda file: file.path):
            files_by_content[file.content_id].append(file)

        stale_paths, unreachable_paths = [], []
        seen_ids: set[int] = set()
        # A passage that occurs in two files is stored once, but needs a distinct id to be cited in each.
        synthetic_ids = itertools.count(-1, -1)
        for copies in files_by_content.values():
            freshness = {file: self._checker.check_file(file, unmounted) for file in copies}
            best = min(copies, key=lambda file: get_citation_key(file, freshness[file]))
            stale_paths += [file.path for file in copies if freshness[file] is Freshness.STALE]
            if freshness[best] is Freshness.STALE:
                continue
            if freshness[best] is Freshness.UNREACHABLE:
                unreachable_paths.append(best.path)
            hits = []
            for hit in self._read_hits(best):
                hits.append(replace(hit, id=next(synthetic_ids)) if hit.id in seen_ids else hit)
                seen_ids.add(hit.id)
            yield hits
        self._checker.report_paths(stale_paths, Freshness.STALE)
        self._checker.report_paths(unreachable_paths, Freshness.UNREACHABLE)

    def _read_hits(self, file: files.FileRecord) -> list[Hit]:
        sql = """
            SELECT passage, page, title, heading, body, id, document
            FROM files JOIN contents ON files.content = id JOIN places ON places.content = id
            JOIN texts USING (passage) WHERE path = ? AND digest = ? ORDER BY position
        """
        with self._database.read() as db:
            rows = db.execute(sql, [os.fsencode(file.path), file.digest]).fetchall()
            stored_documents = documents.list_documents(db, "content = ?", rows[0][5]) if rows else []
        records = {stored.document: stored.record for stored in stored_documents}
        hits = []
        for passage_id, page, title, heading, text, _, index in rows:
            hit = Hit(passage_id, file.path, page, title or file.path.stem, heading, text, 0.0)
            hits.append(hit.apply_record(records.get(index, EMPTY_RECORD)))
        return hits


def _normalize_query(query: Query) -> Query:
    parts = query.text, query.thought
    text, thought = (replace_surrogates(part.strip()[:MAX_QUERY_CHARS]) for part in parts)
    if not text and not thought:
        raise UsageError("The query is empty. Pass at least one search term.")
    return replace(query, text=text or thought, thought=thought if text else "")


def _compute_size(db: Connection, within: Within) -> CorpusSize:
    if not within:
        sql = "SELECT count(*) FROM contents WHERE skipped IS NULL AND id IN (SELECT content FROM files)"
        return CorpusSize(query_int(db, "SELECT count(*) FROM places"), query_int(db, sql))
    content_ids = {file.content_id for file in files.select_files(db, within) if file.content_id}
    # Positions start at 0, so max(position) gives a file's passage count from one index lookup.
    sql = "SELECT sum((SELECT max(position) + 1 FROM places WHERE content = value)) FROM json_each(?)"
    return CorpusSize(query_int(db, sql, encode_ids(content_ids)), len(content_ids))
