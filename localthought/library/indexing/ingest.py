"""Parses, chunks and embeds files, and commits the results in batches."""

import functools
import json
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import numpy as np

from localthought.errors import ModelError
from localthought.library.encoders import Embedder
from localthought.library.indexing.chunking import Chunker
from localthought.library.indexing.records import split_documents
from localthought.library.readers import ParseResult, get_reader_version, read_files
from localthought.library.store import files, passages, vector_index
from localthought.library.store.database import Connection, Database, query_int
from localthought.library.store.files import FileRecord
from localthought.library.types import Passage
from localthought.progress import Reporter
from localthought.text.normalize import replace_surrogates

# The batch size grows with the run, so a kill loses a small fraction of it and a long run rarely fsyncs.
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 32, 512
_COMMIT_INTERVAL_SECONDS = 10
# After each commit, a concurrent search reloads all vectors that are in no segment.
_SEGMENT_UPDATE_INTERVAL_VECTORS = 16_384


@dataclass(frozen=True)
class _ParsedContent:
    copies: list[FileRecord]
    result: ParseResult
    passages: list[Passage]


class Ingester:
    def __init__(self, database: Database, get_embedder: Callable[[], Embedder], reporter: Reporter) -> None:
        self._database = database
        self._get_embedder = functools.cache(get_embedder)
        self._reporter = reporter
        self._get_reader_version = functools.cache(get_reader_version)
        self._pending_passages: dict[bytes, Passage] = {}
        self._pending_contents: list[_ParsedContent] = []
        self._last_commit_time = time.monotonic()
        self._embedded_count = self._count_at_last_update = 0

    def ingest_files(self, files_with_sizes: Sequence[tuple[FileRecord, int]]) -> int:
        """Parse each distinct content once. Return the number of passages embedded."""
        groups: dict[object, list[FileRecord]] = {}
        for file, _ in files_with_sizes:
            groups.setdefault(file.digest or file.path, []).append(file)
        sizes = {file.path: size if file.digest else 0 for file, size in files_with_sizes}
        paths = [copies[0].path for copies in groups.values()]
        with (
            self._reporter.track_progress("Indexing", sum(sizes[path] for path in paths), "bytes") as advance,
            closing(read_files(paths)) as results,
        ):
            for copies, result in zip(groups.values(), results, strict=True):
                self._add_result(copies, result, sizes[result.path], advance)
            self._commit_batch()
        return self._embedded_count

    @functools.cached_property
    def _chunker(self) -> Chunker:
        return Chunker(self._get_embedder().tokenizer, self._get_embedder().max_tokens)

    def _add_result(
        self, copies: list[FileRecord], result: ParseResult, size: int, advance: Callable[[int], None]
    ) -> None:
        if copies[0].digest and not _is_unchanged(copies[0]):
            result = ParseResult(result.path, skip_reason="was modified during parsing", is_retryable=True)
        chunks = list(split_documents(self._chunker, result.documents)) if result.documents else []
        by_digest = {passages.hash_passage(passage): passage for passage in chunks}
        unqueued_digests = [digest for digest in by_digest if digest not in self._pending_passages]
        with self._database.read() as db:
            new_digests = [digest for digest in unqueued_digests if not passages.find_passage_id(db, digest)]

        bytes_per_passage = size // max(len(new_digests), 1)
        advance(size - bytes_per_passage * len(new_digests))
        for digest in new_digests:
            self._pending_passages[digest] = by_digest[digest]
            advance(bytes_per_passage)
            batch_size = min(max(self._embedded_count // 8, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
            if len(self._pending_passages) >= batch_size:
                self._commit_batch()
        self._pending_contents.append(_ParsedContent(copies, replace(result, documents=[]), chunks))
        if time.monotonic() - self._last_commit_time > _COMMIT_INTERVAL_SECONDS:
            self._commit_batch()

    def _commit_batch(self) -> None:
        batch, contents = list(self._pending_passages.values()), self._pending_contents
        vectors = np.empty(0, np.float32)
        if batch:
            vectors = self._get_embedder().embed_passages([passage.text_to_embed for passage in batch])
            if not np.isfinite(vectors).all():
                raise ModelError("The embedder returned NaN or infinite values. Choose another --embedder.")
        with self._database.write() as db:
            passages.add_passages(db, batch, vectors)
            old_files = [files.get_file(db, file.path) for content in contents for file in content.copies]
            for content in contents:
                self._store_files(db, content)
            old_ids = {file.content_id for file in old_files if file and file.content_id}
            passages.delete_unreferenced_contents(db, old_ids)
        self._embedded_count += len(batch)
        if self._embedded_count - self._count_at_last_update >= _SEGMENT_UPDATE_INTERVAL_VECTORS:
            vector_index.update_segments(self._database, self._reporter)
            self._count_at_last_update = self._embedded_count
        self._pending_passages, self._pending_contents, self._last_commit_time = {}, [], time.monotonic()

    def _store_files(self, db: Connection, content: _ParsedContent) -> None:
        result, digest = content.result, content.copies[0].digest
        is_storable = not result.is_retryable or _has_stored_text(db, digest)
        content_id = self._store_content(db, digest, content) if digest and is_storable else None
        for file in content.copies:
            if content_id:
                files.upsert_file(db, FileRecord(file.path, file.signature, content_id))
            else:
                # An empty signature causes a retry. Retries stop after the second failure, which may be slow.
                signature = file.signature if digest and file.failure_reason else ""
                files.upsert_file(db, FileRecord(file.path, signature, failure_reason=result.skip_reason))

    def _store_content(self, db: Connection, digest: str, content: _ParsedContent) -> int:
        result = content.result
        skip_reason, warnings = result.skip_reason and replace_surrogates(result.skip_reason), result.warnings
        # A new limit, a crash or missing OCR data must not discard the text extracted from the same bytes.
        if skip_reason and _has_stored_text(db, digest):
            skip_reason, warnings = None, [f"keeps its previously extracted text, but now {skip_reason}"]
        sql = """
            INSERT INTO contents (digest, used_ocr, reader, skipped, warnings) VALUES (?1, ?2, ?3, ?4, ?5)
            ON CONFLICT (digest) DO UPDATE SET (used_ocr, reader, skipped, warnings) = (?2, ?3, ?4, ?5)
            RETURNING id
        """
        version = self._get_reader_version(result.used_ocr)
        if result.is_retryable and query_int(db, "SELECT reader > '' FROM contents WHERE digest = ?", digest):
            version = ""  # Causes one retry.
        content_id = query_int(db, sql, digest, result.used_ocr, version, skip_reason, json.dumps(warnings))
        if not result.skip_reason:
            passages.link_passages(db, content_id, content.passages)
        return content_id


def _has_stored_text(db: Connection, digest: str | None) -> bool:
    return bool(query_int(db, "SELECT skipped IS NULL FROM contents WHERE digest = ?", digest))


def _is_unchanged(file: FileRecord) -> bool:
    with suppress(OSError):
        if file.signature and files.compute_signature(file.path.stat()) == file.signature:
            return True
    return file.has_same_content(file.path)
