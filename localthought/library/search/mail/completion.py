"""Adds to a query's hits the end of the best thread, and the newest or oldest message if it asks for that."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from localthought.library.search import ranking
from localthought.library.search.mail.selection import MailSelection
from localthought.library.search.ranking import Candidate
from localthought.library.types import Hit, Query, format_reranker_input
lazy from localthought.text.periods import parse_timestamp

# The reranker judges whether a query asks for an order in time, by the difference between these two.
_ORDER_PROBES = "This is the latest, most recent message.", "This is the first, earliest message."
_MIN_PROBE_MARGIN_LOGITS = 2.5
# How far below the best passage's score another is on the same topic, and how far on a different one.
_SAME_TOPIC_LOGITS = 2.0
_OFF_TOPIC_LOGITS = 4.0

MAX_ENDPOINT_CANDIDATES = 6
"""How many of the newest or oldest candidates are scored for a query that asks for an order in time."""

type PairScorer = Callable[[Sequence[tuple[str, str]]], list[float]]


@dataclass(frozen=True)
class ThreadContext:
    """The first passages of some messages in a candidate's thread."""

    endpoints: list[Candidate] = field(default_factory=list)
    """The first and last selected messages. An empty selection selects every message."""
    required: list[Candidate] = field(default_factory=list)
    """The last selected message and the last message, which accompany the best hit."""
    optional: list[Candidate] = field(default_factory=list)
    """The reply to the candidate and the second last message, which replace only irrelevant hits."""


@dataclass(frozen=True)
class HitCompleter:
    """Has all that it needs from the database, so that no transaction stays open during reranking."""

    query: Query
    top_k: int
    selection: MailSelection
    contexts: dict[Candidate, ThreadContext]
    """For each candidate that is reranked, and for the oldest and newest of the others."""
    endpoints: list[Candidate]
    """The oldest and newest selected messages in the library."""

    def complete_hits(self, hits: list[Hit], score_pairs: PairScorer) -> list[Hit]:
        by_id = {candidate.id: candidate for candidate in self.contexts}
        scores = {by_id[hit.id]: hit.score for hit in hits}
        ranked = list(scores)
        relevant = (hit for hit in ranked if hit is ranked[0] or scores[hit] > 0)
        if (anchor := next((hit for hit in relevant if hit.record.is_mail), None)) is None:
            return hits
        min_score, context = scores[anchor] - _OFF_TOPIC_LOGITS, self.contexts[anchor]
        protected = {candidate.document for candidate in (anchor, *context.required)}

        def add_candidate(candidate: Candidate, is_replaceable: Callable[[Candidate], bool]) -> None:
            protected.add(candidate.document)
            if all(hit.document != candidate.document for hit in ranked):
                # The best passage of each protected document is kept.
                best = {hit.document: hit for hit in reversed(ranked) if hit.document in protected}
                replaceable = [hit for hit in ranked[1:] if hit not in best.values() and is_replaceable(hit)]
                if len(ranked) >= self.top_k and replaceable:
                    ranked.remove(replaceable[-1])
                if len(ranked) < self.top_k:
                    ranked.append(candidate)

        def is_unselected(hit: Candidate) -> bool:
            return not (self.selection and self.selection.matches(hit.record)) or scores[hit] < min_score

        newest_score, oldest_score = score_pairs([(self.query.text, probe) for probe in _ORDER_PROBES])
        if abs(newest_score - oldest_score) >= _MIN_PROBE_MARGIN_LOGITS:
            index = -1 if newest_score > oldest_score else 0
            dated = sort_by_date(hit for hit in self.contexts if self.selection.matches(hit.record))
            nearest = (dated[::-1] if index else dated)[:MAX_ENDPOINT_CANDIDATES]
            nearest += [self.endpoints[index]] if self.endpoints else []
            scores |= self._score_candidates(set(nearest) - set(scores), score_pairs)
            best = self._sort_topic_messages(scores, anchor)[index]
            best = next((hit for hit in ranked if hit.document == best.document), best)
            ranked.insert(ranked.index(anchor), best)
            ranked[:] = list({hit.id: hit for hit in ranked}.values())[: self.top_k]
            protected.add(best.document)
            if self.selection and self.endpoints:  # The query may have no topic.
                add_candidate(self.endpoints[index], lambda _: True)
        elif self.selection.senders and self.endpoints:
            # Without a topic, all of a sender's messages match equally, and the newest is the most useful.
            scores |= self._score_candidates({newest := self.endpoints[-1]} - set(scores), score_pairs)
            if scores[newest] >= min_score:
                add_candidate(newest, lambda _: True)
        for candidate in context.required:
            add_candidate(candidate, is_unselected)
        for candidate in context.optional[: max(0, self.top_k // 2 - 1)]:
            add_candidate(candidate, lambda hit: is_unselected(hit) and scores[hit] < min(0, min_score))
        scores |= self._score_candidates(set(ranked) - set(scores), score_pairs)
        return [candidate.to_hit(scores[candidate]) for candidate in ranked]

    def _sort_topic_messages(self, scores: dict[Candidate, float], anchor: Candidate) -> list[Candidate]:
        """Return the selected messages on the query's topic, and their threads' endpoints, in date order."""
        on_topic = [hit for hit, score in scores.items() if score >= scores[anchor] - _SAME_TOPIC_LOGITS]
        on_topic += [
            endpoint for hit in on_topic for endpoint in self.contexts.get(hit, ThreadContext()).endpoints
        ]
        return sort_by_date(hit for hit in on_topic if self.selection.matches(hit.record)) or [anchor]

    def _score_candidates(
        self, candidates: Iterable[Candidate], score_pairs: PairScorer
    ) -> dict[Candidate, float]:
        text, ordered = ranking.build_query_text(self.query), sorted(candidates, key=lambda hit: hit.id)
        logits = score_pairs([(text, format_reranker_input(hit)) for hit in ordered])
        return dict(zip(ordered, logits, strict=True))


def sort_by_date(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Omit the candidates that have no date."""
    return sorted((hit for hit in candidates if hit.date), key=lambda hit: parse_timestamp(hit.date))
