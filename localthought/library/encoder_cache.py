"""Loads a library's embedder and reranker on first use, and caches reranker scores."""

import functools
import hashlib
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from localthought.errors import LibraryError, ModelError
from localthought.library.store.database import Database
from localthought.progress import Reporter
from localthought.text.normalize import replace_surrogates
lazy from localthought.library.encoders import Embedder, Reranker

_MAX_CACHED_SCORES = 20_000

# Aliases are evaluated lazily. Naming the classes in a dataclass field would import the encoders.
type _EmbedderOpener = Callable[[str], Embedder]
type _RerankerOpener = Callable[[], Reranker]


@dataclass(frozen=True)
class EncoderFactory:
    """The configured embedder's name, and the functions that open the encoders."""

    embedder_name: str
    open_embedder: _EmbedderOpener
    open_reranker: _RerankerOpener


class EncoderCache:
    def __init__(self, database: Database, encoders: EncoderFactory, reporter: Reporter) -> None:
        self._database = database
        self._reporter = reporter
        self._configured_name = encoders.embedder_name
        self._open_embedder = functools.cache(encoders.open_embedder)
        self._open_reranker = functools.cache(encoders.open_reranker)
        self._rebuild_command = database.format_command("index --rebuild")
        self._scores: dict[bytes, float] = {}
        self._lock = threading.RLock()

    def get_reranker(self) -> Reranker:
        with self._lock:
            return self._open_reranker()

    def get_configured_embedder(self) -> Embedder:
        with self._lock:
            return self._open_embedder(self._configured_name)

    def get_embedder(self) -> Embedder | None:
        """Return the embedder of the stored vectors, regardless of the settings, or None if there is none."""
        with self._database.read() as db:
            name, fingerprint = db.execute("SELECT embedder, fingerprint FROM library").fetchone()
        if name is None:
            return None
        with self._lock:
            try:
                embedder = self._open_embedder(name)
            except ModelError:
                # The same weights may have been moved, or configured under another name.
                if name == self._configured_name or self.get_configured_embedder().fingerprint != fingerprint:
                    raise
                return self.get_configured_embedder()
        if embedder.fingerprint != fingerprint:
            raise LibraryError(
                f"The weights of the embedder {name} differ from those that produced the library's vectors. "
                f"Run `{self._rebuild_command}` to embed the documents again."
            )
        self.report_embedder_mismatch(name)
        return embedder

    def get_or_assign_embedder(self) -> Embedder:
        if embedder := self.get_embedder():
            return embedder
        embedder = self.get_configured_embedder()
        with self._database.write() as db:
            row = replace_surrogates(self._configured_name), embedder.fingerprint, embedder.dimension
            db.execute("UPDATE library SET embedder = ?, fingerprint = ?, dimension = ?", row)
        # Prefetch the reranker, so that the first search works offline. That search reports any failure.
        with suppress(ModelError):
            self.get_reranker().load()
        return embedder

    def report_embedder_mismatch(self, stored_name: str | None) -> None:
        if stored_name not in (None, self._configured_name):
            self._reporter.report_once(
                (self._database.directory, "embedder"),
                f"The library {self._database.name!r} uses the embedder it was indexed with, {stored_name}. "
                f"To switch to {self._configured_name}, run `{self._rebuild_command}`.",
            )

    def score_pairs(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """Return the reranker's logit for each (query, text) pair, from the cache if possible."""
        if len(self._scores) > _MAX_CACHED_SCORES:
            self._scores = {}
        # The keys are digests, because the texts may be long and may later be erased from the library.
        keys = [hashlib.blake2b(ascii(pair).encode(), digest_size=16).digest() for pair in pairs]
        # No lock is held during scoring, so a long search does not block a short one.
        scores = self._scores
        if uncached_pairs := {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in scores}:
            logits = self.get_reranker().score(list(uncached_pairs.values()))
            scores.update(zip(uncached_pairs, logits.tolist(), strict=True))
        return [scores[key] for key in keys]
