"""How well passages bear a claim out, and with which of their sentences. It costs no model call."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from localthought.grounding import statements
from localthought.grounding.claims import Claim, claims
from localthought.grounding.contradictions import differs_beyond_terms, differs_in_sign, is_contradicted
from localthought.grounding.placement import Placement, Support
from localthought.grounding.statements import FIGURES, Quote, Span, Statement, spans
from localthought.library.types import Hit
from localthought.text.terms import Term, TermKind

SUPPORT_THRESHOLD = 0.5
_SAFE_TO_BUILD_ON = 0.7
_SHORTLIST = 6
_SHORTEST_COPY = 3
_MOST_QUOTES = 3
_MOST_REPEATS, _MOST_PLACED = 4, 24
_MANY_PASSAGES = 200
_ASKED_WORD = 0.15
_CONTRADICTED = 0.3


class SupportScorer:
    def __init__(self, passages: Sequence[Hit]) -> None:
        self._words = {hit: statements.extract_hit_terms(hit) for hit in passages}
        self._holders: dict[str, list[Hit]] = defaultdict(list)
        for hit, held in self._words.items():
            for word in held:
                self._holders[word].append(hit)

    def support(self, claim: Claim) -> Support:
        quotes = [quote for hit in self._shortlist(claim) for quote in statements.quotes_of(hit)]
        return _support(claim, quotes) if quotes and claim.statement.terms else Support(0)

    def _shortlist(self, claim: Claim) -> Iterator[Hit]:
        """The passages with most of the claim's rare words. A word that one has counts less for the next."""
        said = claim.statement.places
        weights = {
            word: (1 if word in said else 0.5) * math.log(1 + len(self._words) / len(self._holders[word]))
            for word in said.keys() | claim.asked
            if word in self._holders
        }
        rest = {hit: self._words[hit] for hit in self._candidates(weights)}
        for _ in range(min(_SHORTLIST, len(rest))):
            best = max(rest, key=lambda hit: math.fsum(weights[word] for word in weights.keys() & rest[hit]))
            weights |= {word: weights[word] / 2 for word in weights.keys() & rest.pop(best)}
            yield best

    def _candidates(self, some_words: Iterable[str]) -> Iterable[Hit]:
        """Of many passages, those with a rare word, or else with the rarest."""
        if len(self._words) <= _MANY_PASSAGES:
            return self._words
        holders = sorted((self._holders[word] for word in sorted(some_words)), key=len)
        return chain(*holders[:1], *(each for each in holders[1:] if len(each) <= _MANY_PASSAGES))


def find_unsupported_sentences(text: str, question: str, passages: Sequence[Hit]) -> list[str]:
    """The sentences that reasoning should not build on: doubtful ones, and those that add nothing."""
    evidence = SupportScorer(passages)
    return [
        sentence
        for sentence, claim in claims(question, text)
        if not claim
        or claim.statement.places.keys() <= claim.asked
        or evidence.support(claim).score < _SAFE_TO_BUILD_ON
    ]


def _support(claim: Claim, quotes: Sequence[Quote]) -> Support:
    for quote in quotes if len(claim.statement.terms) >= _SHORTEST_COPY else ():
        is_copy = _wording(quote.statement) == _wording(claim.statement)
        if is_copy and not differs_beyond_terms(claim, [quote]):
            return Support(1, [quote])
    known = frozenset[str]().union(*(quote.known for quote in quotes))
    said = list(_with_true_kinds(claim, quotes, known))
    facts = [span for span in spans(said) if span.kind is not TermKind.WORD]
    new_facts = [span for span in facts if span.keys - claim.asked]
    new_words = spans(term for term in said if term.key not in claim.asked)
    # The less of a claim is tied to a place, the more its words must all be there.
    if new_facts:
        placed, strictness = _all_placed(claim, new_facts, quotes), 1.0
    elif new_words:
        placed, strictness = _mostly_placed(claim, new_words, quotes), 1.5
    else:
        placed, strictness = _all_placed(claim, _in_question(claim, facts or spans(said)), quotes), 3.0
    cited = _covering(claim, placed.quotes, quotes)
    weights = {term.key: _ASKED_WORD if term.key in claim.asked else 1 for term in said}
    found = sum(weight for key, weight in weights.items() if any(key in quote.known for quote in cited))
    score = placed.score * (found / sum(weights.values())) ** strictness
    if is_contradicted(claim, facts, cited, known):
        score *= _CONTRADICTED
    return Support(score, cited)


def _wording(statement: Statement) -> tuple[list[str], frozenset[str]]:
    return [term.key for term in statement.terms], statement.negated


def _with_true_kinds(claim: Claim, quotes: Sequence[Quote], known: frozenset[str]) -> Iterator[Term]:
    """An answer's capitals are no sure sign of a name, so the passages' own spelling decides."""
    read = [term for quote in quotes for term in quote.statement.terms]
    kinds = defaultdict(set)
    for term in read:
        if term.position and term.kind not in FIGURES:
            kinds[term.key].add(term.kind)
    initials = "".join(term.key[:1] for term in read)
    lone_opener = next((span for span in spans(claim.statement.terms) if span.end == 0), None)
    for term in claim.statement.terms:
        if term.kind not in FIGURES and len(kinds[term.key]) == 1:
            yield term._replace(kind=next(iter(kinds[term.key])))
        elif term.kind is TermKind.NAME and term.key not in known:
            is_plain = (lone_opener and not term.position) or (len(term.key) > 2 and term.key in initials)
            yield term._replace(kind=TermKind.WORD) if is_plain else term
        else:
            yield term


def _in_question(claim: Claim, some_spans: list[Span]) -> list[Span]:
    """What to place of a claim that only repeats the question: a choice that it offered, or its figures."""
    return some_spans if claim.is_phrase else [span for span in some_spans if span.kind in FIGURES]


def _placed(claim: Claim, some_spans: Sequence[Span], quotes: Sequence[Quote]) -> list[Support]:
    """A repeat may be a swap, so it is placed too. But a model in a loop repeats a name hundreds of times."""
    seen: Counter[frozenset[str]] = Counter()
    placed: list[Support] = []
    for span in some_spans:
        seen[span.keys] += 1
        if seen[span.keys] <= _MOST_REPEATS and len(placed) < _MOST_PLACED:
            placed.append(Placement(claim, span, quotes).support())
    return placed


def _all_placed(claim: Claim, facts: Sequence[Span], quotes: Sequence[Quote]) -> Support:
    placed = _placed(claim, facts, quotes)
    lowest = min((each.score for each in placed), default=1)
    return Support(lowest, [quote for each in placed for quote in each.quotes])


def _mostly_placed(claim: Claim, runs: Sequence[Span], quotes: Sequence[Quote]) -> Support:
    """Words that the passages lack may be a paraphrase, so they do not count here."""
    placed = [each for each in _placed(claim, runs, quotes) if each.quotes]
    if not placed:
        return Support(0)
    said = claim.statement.places.keys()
    best = max(
        placed, key=lambda each: each.score * (1 + len(said & each.quotes[-1].statement.places.keys()))
    )
    return Support(statistics.fmean(each.score for each in placed), best.quotes)


def _covering(claim: Claim, start: Sequence[Quote], quotes: Sequence[Quote]) -> list[Quote]:
    """`start`, and further quotes for as long as each brings a real part of the claim."""
    said = set(claim.statement.places)
    cited = list(dict.fromkeys(start))
    while len(cited) < _MOST_QUOTES:
        missing = said.difference(*(quote.statement.places.keys() | quote.subject for quote in cited))
        denied = said if claim.is_negative and differs_in_sign(claim, cited) else set()
        gains = {
            quote: len(missing & quote.statement.places.keys()) + len(denied & quote.statement.negated)
            for quote in quotes
        }
        best = max(quotes, key=lambda quote: (gains[quote], len(said & quote.known)))
        if gains[best] < (max(2, len(said) / 6) if cited else 1):
            break
        cited.append(best)
    return cited
