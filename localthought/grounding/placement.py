"""Whether a name, number or phrase stands in the passages where the claim puts it.

A swapped name is often in the passage too. So each place that holds it is measured by how near the claim's
other words stand, and must hold its own against the best place that holds another of its kind.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from localthought.grounding.claims import Claim
from localthought.grounding.statements import FIGURES, Quote, Span
from localthought.text.terms import TermKind, compute_overlap_ratio, extract_term_set

# What a word of the claim counts, by where the passage has it. Right beside the span it counts 1.
_IN_SENTENCE, _IN_SUBJECT, _IN_SENTENCE_BEFORE = 0.4, 0.9, 0.25
_HALF_AS_NEAR = 6
_SHARE_FOR_ORDER = 0.25
_ASIDE = 0.15
"""The weight of the claim's other clauses, and of the question if the claim is more than a phrase."""
_LEAST_FIT = 0.15
_RIVAL_IN_OTHER_PASSAGE = 0.9
_RIVAL_OF_ANOTHER_KIND = 0.6
_BENEFIT_OF_DOUBT, _STEEPNESS = 0.45, 5
_SECOND_HOP, _SHARE_OF_BEST_FIRST_HOP = 0.6, 0.7


@dataclass(frozen=True)
class Support:
    score: float
    """From 0 to 1."""
    quotes: Sequence[Quote] = ()


@dataclass(frozen=True)
class _Place:
    quote: Quote
    whole: float
    """How much of the span is there."""
    fit: float


class Placement:
    def __init__(self, claim: Claim, span: Span, quotes: Sequence[Quote]) -> None:
        self._claim = claim
        self._span = span
        self._quotes = quotes
        self._asked = claim.asked - span.keys
        self._offsets = {
            key: min(map(span.offset, places), key=abs)
            for key, places in claim.statement.places.items()
            if key not in span.keys
        }
        in_clause = (key for key, _, at in claim.statement.terms if not claim.statement.separates(span, at))
        self._weights = (
            dict.fromkeys(self._offsets, _ASIDE)
            | dict.fromkeys(self._asked, 1 if claim.is_phrase else _ASIDE)
            | dict.fromkeys(self._offsets.keys() & in_clause, 1)
        )
        self._total = sum(self._weights.values()) or 1

    def support(self) -> Support:
        places = [place for quote in self._quotes for place in self._places(quote)]
        if not places:
            return Support(0)
        rivals = {quote: self._best_rival(quote) for quote in self._quotes}
        direct = (Support(self._score(place, rivals), [place.quote]) for place in places)
        best = max(direct, key=lambda support: support.score)
        if best.score >= _SECOND_HOP:
            return best
        return max([best, *self._second_hops(places)], key=lambda support: support.score)

    def _score(self, place: _Place, rivals: Mapping[Quote, float]) -> float:
        rival = max(
            (
                fit if quote.hit == place.quote.hit else fit * _RIVAL_IN_OTHER_PASSAGE
                for quote, fit in rivals.items()
                # Any ordinary word counts as a rival, and a right answer's own sentence is full of them.
                if quote is not place.quote or self._span.kind is not TermKind.WORD
            ),
            default=0,
        )
        # Among many words, a lead of one means less.
        lead = (place.fit - rival) * 2 * math.sqrt(self._total)
        chance = (1 + math.tanh(_STEEPNESS * (lead + _BENEFIT_OF_DOUBT) / 2)) / 2
        return place.whole * min(1, place.fit / _LEAST_FIT) * chance

    def _places(self, quote: Quote) -> Iterator[_Place]:
        span, places = self._span, quote.statement.places
        in_subject = span.keys & quote.subject if span.kind is not TermKind.NUMBER else frozenset()
        width = len(span.keys) if span.kind in FIGURES else span.end - span.start + 2
        for centre in sorted({place for key in span.keys & places.keys() for place in places[key]}):
            near = {key: at for key in span.keys for at in places.get(key, ()) if abs(at - centre) <= width}
            share = len(near.keys() | in_subject) / len(span.keys)
            found = Span(span.keys, span.kind, min(near.values()), max(near.values()))
            # Words may be paraphrased. Half a name or date is another name or date.
            yield _Place(quote, share if span.kind is TermKind.WORD else share**2, self._fit(quote, found))
        if in_subject == span.keys:
            subject_span = Span(span.keys, span.kind, -_HALF_AS_NEAR, -_HALF_AS_NEAR)
            yield _Place(quote, 1, self._fit(quote, subject_span))

    def _best_rival(self, quote: Quote) -> float:
        fits = [self._fit(quote, other) for other in self._rivals(quote)]
        if self._offsets.keys() <= self._asked:
            # The span is the whole answer, and a sentence that fits the question may give it in other terms.
            fits.append(_RIVAL_OF_ANOTHER_KIND * compute_overlap_ratio(self._weights.keys(), quote.known))
        return max(fits, default=0)

    def _rivals(self, quote: Quote) -> list[Span]:
        span, asked = self._span, self._claim.asked
        if span.kind is TermKind.WORD:
            return [
                Span(frozenset([key]), kind, place, place)
                for key, kind, place in quote.statement.terms
                if key not in self._claim.statement.places and key not in asked
            ]
        return [
            other
            for other in quote.spans
            if other.kind is span.kind and not other.keys <= asked | span.keys and not span.keys <= other.keys
        ]

    def _fit(self, quote: Quote, at: Span) -> float:
        shared = quote.known & self._weights.keys()
        return math.fsum(self._weights[key] * self._closeness(key, quote, at) for key in shared) / self._total

    def _closeness(self, key: str, quote: Quote, at: Span) -> float:
        best = _IN_SUBJECT if key in quote.subject else _IN_SENTENCE_BEFORE
        for place in quote.statement.places.get(key, ()):
            offset = at.offset(place)
            # In "starts in May and ends in June", "ends" is near May and says nothing of it.
            if not offset or (at.kind in FIGURES and offset > 0 and quote.statement.separates(at, place)):
                continue
            near = _HALF_AS_NEAR / (_HALF_AS_NEAR + max(0, abs(offset) - 1))
            if key in self._offsets:
                near += _SHARE_FOR_ORDER * (2 / (2 + abs(offset - self._offsets[key])) - near)
            best = max(best, _IN_SENTENCE + (1 - _IN_SENTENCE) * near)
        return best

    def _second_hops(self, places: Sequence[_Place]) -> Iterator[Support]:
        """The question fits one passage, and that leads to another, which holds the answer."""
        matched = {quote: len(self._asked & quote.known) for quote in self._quotes}
        least = max(1, _SHARE_OF_BEST_FIRST_HOP * max(matched.values()))
        for first in sorted(matched, key=lambda quote: -matched[quote]):
            for place in sorted(places, key=lambda place: -place.fit) if matched[first] >= least else ():
                if first.hit != place.quote.hit and self._are_linked(first, place.quote):
                    yield Support(place.whole * _SECOND_HOP, [first, place.quote])

    def _are_linked(self, first: Quote, second: Quote) -> bool:
        """One names the other's document; or they share a phrase, and the first offers no answer itself."""
        asked = self._claim.asked
        for one, other in (first, second), (second, first):
            title = extract_term_set(other.hit.title.partition(" (")[0])
            if title - asked - one.subject and title <= one.statement.places.keys():
                return True
        shared = (one.keys & other.keys for one in first.spans for other in second.spans)
        return not self._rivals(first) and any(len(keys - asked - self._span.keys) > 1 for keys in shared)
