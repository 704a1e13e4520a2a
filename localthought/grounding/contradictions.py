"""Signs that a claim says something else than its quotes, although most of its words are there."""

from collections.abc import Iterator, Sequence

from localthought.grounding.claims import Claim
from localthought.grounding.details import differs_in_detail
from localthought.grounding.statements import FIGURES, Quote, Span, Statement
from localthought.text.terms import TermKind, extract_term_set

# Within each set, one word in place of another changes the fact. Those that a slash joins mean the same.
_ALTERNATIVES = [
    [extract_term_set(meaning) for meaning in each.split()]
    for each in (
        "hour day week month quarter year", "north south east west", "before after", "above below",
        "minimum maximum", "more less/fewer", "larger smaller", "higher lower", "earlier later",
        "increase/rise/grow/raise decrease/fall/drop/decline/shrink/reduce", "profit loss",
        "start/begin end", "buy sell", "win lose", "lend borrow", "import export", "enable disable",
        "approve/accept/grant reject/refuse/deny", "pass/succeed fail", "complete postpone cancel",
        "present/attend absent", "optional mandatory/compulsory",
        "zwei drei vier fünf sechs sieben acht neun zehn elf zwölf",
        "deux trois quatre cinq sept huit neuf dix onze douze",
        "januar februar märz mai juni juli oktober dezember",
        "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    )
]  # fmt: skip


def is_contradicted(
    claim: Claim, facts: Sequence[Span], cited: Sequence[Quote], known: frozenset[str]
) -> bool:
    """`known` holds the terms of all the passages."""
    return (
        _lacks_a_fact(facts, known)
        or _swaps_a_word(claim, cited, known)
        or _opens_with_another_name(claim, cited, known)
        or differs_beyond_terms(claim, cited)
    )


def differs_beyond_terms(claim: Claim, cited: Sequence[Quote]) -> bool:
    quoted = "\n".join(quote.statement.text for quote in cited)
    return differs_in_sign(claim, cited) or differs_in_detail(claim.statement.text, quoted)


def differs_in_sign(claim: Claim, cited: Sequence[Quote]) -> bool:
    if claim.is_negative:
        return not any(quote.statement.has_negation for quote in cited)
    said = claim.statement.places.keys()
    # A phrase takes its sign from the question: "What is not covered?" "Floods."
    return not claim.answers_a_denial and any(quote.statement.negated & said for quote in cited)


def _lacks_a_fact(facts: Sequence[Span], known: frozenset[str]) -> bool:
    """Taking a name or number from the question does not make it true."""
    return any(span.keys - known if span.kind in FIGURES else not span.keys & known for span in facts)


def _swaps_a_word(claim: Claim, cited: Sequence[Quote], known: frozenset[str]) -> bool:
    """For its opposite; or for a word that the passages use elsewhere, as "tenant" for "landlord"."""
    quoted = {key for quote in cited for key in quote.statement.places}
    added, dropped = claim.statement.places.keys() - quoted, quoted - claim.statement.places.keys()
    for meanings in _ALTERNATIVES:
        is_new = any(each & added and not each & quoted for each in meanings)
        if is_new and any(each & dropped and each.isdisjoint(claim.statement.places) for each in meanings):
            return True
    emptied = {slot for quote in cited for key, slot in _slots(quote.statement) if key in dropped}
    suspects = (added & known) - claim.asked
    return any(key in suspects and slot in emptied for key, slot in _slots(claim.statement))


def _slots(statement: Statement) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each term, with the one before it and the two after it."""
    keys = ["", *(term.key for term in statement.terms), ""]
    for at in range(1, len(keys) - 2):
        yield keys[at], (keys[at - 1], *keys[at + 1 : at + 3])


def _opens_with_another_name(claim: Claim, cited: Sequence[Quote], known: frozenset[str]) -> bool:
    """An unknown first word may be a name. It is taken for one if a name of the quotes has gone missing."""
    first, said = claim.statement.terms[0], claim.statement.places.keys() | claim.asked
    names = (span for quote in cited for span in quote.spans if span.kind is TermKind.NAME)
    return (
        first.kind is TermKind.NAME and first.key not in known and any(not name.keys & said for name in names)
    )
