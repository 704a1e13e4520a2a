"""A sentence as the check sees it: where its terms stand, and which of them belong together."""

import bisect
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from localthought.library.types import Hit
from localthought.text.numbers import normalize_european_amounts
from localthought.text.sentences import is_table_row, split_sentences
from localthought.text.terms import GRAMMATICAL_KINDS, Term, TermKind, extract_term_set, tokenize_terms

_CELL_WIDTH = 100
_REACH_OF_NEGATION = 3
_FOREIGN_NEGATIONS = extract_term_set("""
    nicht nie niemals kein keine keinen keinem keiner verboten pas jamais aucun aucune interdit
""")
FIGURES = {TermKind.NUMBER, TermKind.DATE}


@dataclass(frozen=True)
class Span:
    """Terms that stand together: a whole name, a date, a number, or a run of ordinary words."""

    keys: frozenset[str]
    kind: TermKind
    start: float
    end: float

    def offset(self, place: float) -> float:
        """How far a place lies after the span, or before it if negative."""
        return place - self.start if place < self.start else max(0, place - self.end)


def spans(some_terms: Iterable[Term]) -> list[Span]:
    found: list[Span] = []
    for key, kind, place in some_terms:
        last = found[-1] if found else None
        is_date = last is not None and {last.kind, kind} <= FIGURES and TermKind.DATE in (last.kind, kind)
        # A comma may part a day from its year.
        reach = 2 if is_date and last and len(last.keys) == 2 else 1
        if last and (is_date or last.kind is kind) and 0 <= place - last.end <= reach:
            found[-1] = Span(last.keys | {key}, TermKind.DATE if is_date else kind, last.start, place)
        else:
            found.append(Span(frozenset([key]), kind, place, place))
    return found


@dataclass(frozen=True, eq=False)
class Statement:
    text: str
    terms: Sequence[Term]
    places: dict[str, list[float]]
    negated: frozenset[str]
    """The terms that follow a negation."""
    has_negation: bool
    conjunctions: Sequence[float]

    @classmethod
    def of(cls, text: str, header: str = "") -> Self:
        text = normalize_european_amounts(text)
        terms = _row_terms(text, header) if is_table_row(text) else tokenize_terms(text)
        found = list(map(_as_negation, terms))
        negations = [term.position for term in found if term.kind is TermKind.NEGATION]
        conjunctions = [term.position for term in found if term.kind is TermKind.CONJUNCTION]
        found = [term for term in found if term.kind not in GRAMMATICAL_KINDS]
        places: dict[str, list[float]] = {}
        for term in found:
            places.setdefault(term.key, []).append(term.position)
        negated = (t.key for t in found if any(0 < t.position - at <= _REACH_OF_NEGATION for at in negations))
        return cls(text, found, places, frozenset(negated), bool(negations), conjunctions)

    def separates(self, span: Span, place: float) -> bool:
        """Whether a conjunction stands between a span and a place."""
        first, clause, last = (bisect.bisect(self.conjunctions, at) for at in (span.start, place, span.end))
        return not first <= clause <= last


@dataclass(frozen=True, eq=False)
class Quote:
    """A sentence of a passage, with what a reader knows on reaching it."""

    hit: Hit
    text: str
    statement: Statement
    subject: frozenset[str]
    """The terms of the title, the heading and the file's name."""
    before: frozenset[str]
    """The terms of the sentence before, to which a pronoun may point."""

    @functools.cached_property
    def known(self) -> frozenset[str]:
        return self.subject | self.before | self.statement.places.keys()

    @functools.cached_property
    def spans(self) -> list[Span]:
        return spans(self.statement.terms)


def with_headers(some_sentences: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each sentence, and the first row of its table if it is a later one."""
    header = ""
    for sentence in some_sentences:
        is_row = is_table_row(sentence)
        yield sentence, header if is_row else ""
        header = (header or sentence) if is_row else ""


def extract_hit_terms(hit: Hit) -> set[str]:
    return extract_term_set(_subject(hit)) | extract_term_set(hit.text)


def _subject(hit: Hit) -> str:
    return f"{hit.title}, {hit.heading}, {hit.path.name}"


@functools.lru_cache(256)
def quotes_of(hit: Hit) -> list[Quote]:
    subject = frozenset(extract_term_set(_subject(hit)))
    quotes: list[Quote] = []
    before: frozenset[str] = frozenset()
    for text, header in with_headers(split_sentences(hit.text)):
        quotes.append(Quote(hit, text, Statement.of(text, header), subject, before))
        # Every row continues its table's caption, and every item its list's lead-in.
        if not is_table_row(text) and not text.startswith(("- ", "* ", "• ")):
            before = frozenset(quotes[-1].statement.places)
    return quotes


def _as_negation(term: Term) -> Term:
    is_foreign = term.key in _FOREIGN_NEGATIONS and (term.kind is TermKind.WORD or not term.position)
    return term._replace(kind=TermKind.NEGATION) if is_foreign else term


def _row_terms(row: str, header: str) -> Iterator[Term]:
    """Cells stand far apart, each right after the name of its column."""
    names = header.strip("|").split("|")
    for column, cell in enumerate(row.strip("|").split("|")):
        start = column * _CELL_WIDTH
        for key in sorted(extract_term_set(names[column]) if column < len(names) else ()):
            yield Term(key, TermKind.WORD, start - 2)
        for term in tokenize_terms(cell):
            yield term._replace(position=start + term.position)
