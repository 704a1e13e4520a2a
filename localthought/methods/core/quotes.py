"""Selects a passage's own sentences. A small model's paraphrase is often false, but identifies its source."""

import math
from collections import Counter
from collections.abc import Sequence

from localthought.library.types import Hit
from localthought.text.sentences import split_sentences, split_spans
from localthought.text.terms import compute_overlap_ratio, extract_term_set

_MIN_MATCH_OVERLAP = 0.6
_MAX_QUOTE_CHARS = 400


def split_quotes(passage: Hit) -> list[str]:
    """Return its sentences, without the headings that its label repeats. Each table row gets the header."""
    headings = {passage.title, *passage.heading.split(" > ")}
    quotes = []
    for block in passage.text.split("\n\n"):
        rows = [line for line in block.splitlines() if " | " in line]
        if len(rows) > 1:
            caption, _, body = block.partition(rows[0])
            quotes += [f"{caption}{rows[0]}: {row}".replace("\n", " ") for row in body.splitlines() if row]
        elif block not in headings:
            quotes += [
                " ".join(sentence[start:end].split())
                for sentence in split_sentences(block)
                for start, end, _ in split_spans(sentence, [], 1, _MAX_QUOTE_CHARS)
            ]
    return quotes or [passage.text]


def match_reply_quotes(reply: str, quotes: Sequence[str]) -> set[str]:
    """Return the `quotes` that `reply` copies or paraphrases."""
    quote_terms = {quote: extract_term_set(quote) for quote in quotes}
    matches = set()
    for reply_terms in map(extract_term_set, split_sentences(reply) if quotes else ()):
        matches |= {
            quote
            for quote, terms in quote_terms.items()
            if compute_overlap_ratio(terms, reply_terms) >= _MIN_MATCH_OVERLAP
        }
        closest = max(quote_terms, key=lambda quote: compute_overlap_ratio(reply_terms, quote_terms[quote]))
        if compute_overlap_ratio(reply_terms, quote_terms[closest]) >= _MIN_MATCH_OVERLAP:
            matches.add(closest)
    return matches


def match_question_quotes(question: str, quotes: Sequence[str]) -> set[str]:
    """Return the `quotes` that share a number with `question`, or a maximal set of its terms."""
    question_terms = extract_term_set(question)
    shared_terms = {quote: frozenset(extract_term_set(quote) & question_terms) for quote in quotes}
    term_sets = set(filter(None, shared_terms.values()))
    best_sets = {
        terms
        for terms in term_sets
        if any(term[0].isdigit() for term in terms) or not any(terms < other for other in term_sets)
    }
    return {quote for quote in quotes if shared_terms[quote] in best_sets}


def score_term_overlap(question: str, texts: Sequence[str]) -> list[float]:
    """For each text, sum the inverse document frequencies of the question's terms that it contains."""
    question_terms = extract_term_set(question)
    shared_terms = [extract_term_set(text) & question_terms for text in texts]
    counts = Counter(term for terms in shared_terms for term in terms)
    return [math.fsum(math.log((len(texts) + 1) / counts[term]) for term in terms) for terms in shared_terms]
