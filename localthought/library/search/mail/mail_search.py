"""The two steps that mail adds to a search: one after retrieval, and one after reranking."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from sqlite3 import Connection

from localthought.library.search import ranking
from localthought.library.search.mail.completion import (
    MAX_ENDPOINT_CANDIDATES,
    HitCompleter,
    PairScorer,
    ThreadContext,
    sort_by_date,
)
from localthought.library.search.mail.quotations import OriginalFinder, is_quotation
from localthought.library.search.mail.selection import MailIndex, MailSelection
from localthought.library.search.mail.threads import ThreadReader
from localthought.library.search.ranking import Candidate, RetrievalResults
from localthought.library.search.retrieval import CandidateRetriever
from localthought.library.store import documents
from localthought.library.store.documents import StoredDocument
from localthought.library.store.vector_index import Vectors
from localthought.library.types import Hit, Query

# A name or a date may be the question's topic instead, so selection adds to a score and filters nothing.
_SENDER_LOGITS = 8.0
_PERIOD_LOGITS = 8.0
_LONG_PERIOD_LOGITS = 3.0
_MIN_LONG_PERIOD_DAYS = 360
_SELECTED_RANK_LOGITS = 3.0
# A quotation is secondhand, and matches a selection only by the line that introduces it.
_QUOTATION_BONUS_FRACTION = 0.5
_MIN_RESOLVED_RANKS = 20


class MailSearch:
    """Valid for one call of `search`. It does nothing in a library without mail."""

    def __init__(self, db: Connection, index: MailIndex, retriever: CandidateRetriever, top_k: int) -> None:
        self._db = db
        self._index = index
        self._retriever = retriever
        self._top_k = top_k
        self._find_candidate = functools.cache(retriever.find_candidate)
        self._original_finder = OriginalFinder(db, self._find_candidate)
        self._thread_reader = ThreadReader(db)
        self._completers: list[HitCompleter] = []

    def refine_results(
        self, queries: Sequence[Query], vectors: Sequence[list[Vectors]], results: list[RetrievalResults]
    ) -> list[RetrievalResults]:
        """Call this inside the read transaction."""
        if not self._index.has_mail(self._db):
            return results
        return [self._refine_result(*arguments) for arguments in zip(queries, vectors, results, strict=True)]

    def complete_threads(self, hit_lists: list[list[Hit]], score_pairs: PairScorer) -> list[list[Hit]]:
        """Add the end of the best hit's thread to each list. This does not read the database."""
        if not self._completers:
            return hit_lists
        pairs = zip(self._completers, hit_lists, strict=True)
        return [completer.complete_hits(hits, score_pairs) for completer, hits in pairs]

    def _refine_result(
        self, query: Query, vectors: list[Vectors], results: RetrievalResults
    ) -> RetrievalResults:
        selection = self._index.select_messages(self._db, query.text)
        results = self._replace_quotations(results)
        if selection:
            results = replace(results, bonuses=self._compute_bonuses(query, vectors, results, selection))
        retrieved = dict.fromkeys(itertools.chain(results.bonuses, *_list_rankings(results)))
        dated = sort_by_date(hit for hit in retrieved if selection.matches(hit.record))
        candidates = [
            *dated[:MAX_ENDPOINT_CANDIDATES],
            *dated[-MAX_ENDPOINT_CANDIDATES:],
            *ranking.fuse_candidates(query, results, self._top_k),
        ]
        contexts = {hit: self._load_thread_context(hit, selection) for hit in dict.fromkeys(candidates)}
        endpoints = self._load_first_passages(selection.list_endpoints(self._db))
        self._completers.append(HitCompleter(query, self._top_k, selection, contexts, endpoints))
        return results

    def _replace_quotations(self, results: RetrievalResults) -> RetrievalResults:
        """Quotations that rank too low to be worth resolving are dropped."""
        limit = max(_MIN_RESOLVED_RANKS, 2 * self._top_k)
        rankings = [
            [hit for rank, hit in enumerate(candidates) if rank < limit or not is_quotation(hit)]
            for candidates in _list_rankings(results)
        ]
        replacements = self._original_finder.find_replacements(hit for hits in rankings for hit in hits)
        bm25, phrase, *dense = (
            list(dict.fromkeys(replacements.get(hit, hit) for hit in hits)) for hits in rankings
        )
        return replace(results, dense=dense, bm25=bm25, phrase=phrase)

    def _compute_bonuses(
        self, query: Query, vectors: list[Vectors], results: RetrievalResults, selection: MailSelection
    ) -> dict[Candidate, float]:
        """Search inside the selection too, since the unrestricted search may have found none of it."""
        bonuses = dict.fromkeys((hit for hits in _list_rankings(results) for hit in hits), 0.0)
        if passage_ids := selection.list_passage_ids(self._db):
            depth = ranking.get_retrieval_depth(self._top_k)
            [selected] = self._retriever.retrieve([query], [vectors], depth, frozenset(passage_ids))
            priors = ranking.fuse_candidates(
                query, replace(self._replace_quotations(selected), filename={}), self._top_k
            )
            max_prior = max(priors.values(), default=0.0) or 1.0
            bonuses |= {hit: _SELECTED_RANK_LOGITS * prior / max_prior for hit, prior in priors.items()}
        for candidate in bonuses:
            bonuses[candidate] += _score_selection(candidate, selection)
            bonuses[candidate] *= _QUOTATION_BONUS_FRACTION if is_quotation(candidate) else 1
        return {candidate: bonus for candidate, bonus in bonuses.items() if bonus}

    def _load_thread_context(self, candidate: Candidate, selection: MailSelection) -> ThreadContext:
        record = candidate.record
        thread = self._thread_reader.list_messages(candidate) if record.thread else []
        selected = [message for message in thread if selection.matches(message.record)]
        keys = [(message.record.author, message.record.date) for message in thread]
        key = record.author, record.date
        later = thread[keys.index(key) + 1 :] if key in keys else thread
        replies = [message for message in later if message.record.parent_id == record.message_id]
        return ThreadContext(
            endpoints=self._load_first_passages(selected[:1] + selected[-1:]),
            required=self._load_first_passages(selected[-1:] + thread[-1:]),
            optional=self._load_first_passages((replies or later)[:1] + later[-2:-1]),
        )

    def _load_first_passages(self, messages: list[StoredDocument]) -> list[Candidate]:
        """Omit the messages whose files are stale or not selected."""
        passage_ids = (documents.get_first_passage_id(self._db, message) for message in messages)
        return list(filter(None, map(self._find_candidate, passage_ids)))


def _list_rankings(results: RetrievalResults) -> list[list[Candidate]]:
    return [results.bm25, results.phrase, *results.dense]


def _score_selection(candidate: Candidate, selection: MailSelection) -> float:
    """A year selects less, and is more often the topic, than a month or a day."""
    is_long = any((last - first).days >= _MIN_LONG_PERIOD_DAYS for first, last in selection.periods)
    period_logits = _LONG_PERIOD_LOGITS if is_long and not selection.senders else _PERIOD_LOGITS
    record = candidate.record
    sender_score = _SENDER_LOGITS * selection.matches_sender(record)
    return sender_score + period_logits * selection.matches_period(record)
