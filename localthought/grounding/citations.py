"""Finds the quotes that support each sentence of an answer. The model is never asked for citations."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from localthought.grounding.claims import Claim, claims
from localthought.grounding.refusals import is_hedged, is_refusal
from localthought.grounding.support import SUPPORT_THRESHOLD, SupportScorer
from localthought.library.types import Hit, MailHeaders
from localthought.text.terms import compute_overlap_ratio, extract_term_set

_MIN_REFUSAL_OVERLAP = 0.6


@dataclass(frozen=True)
class Citation(MailHeaders):
    path: Path
    page: int | None
    quote: str
    """An exact substring of the passage."""

    def to_json(self) -> dict[str, object]:
        return {"path": str(self.path), "page": self.page, "quote": self.quote, **self.get_mail_headers()}


@dataclass(frozen=True)
class Sentence:
    text: str
    """An exact substring of the answer."""
    supported: bool | None = None
    """None if the sentence makes no claim, or there are no passages to verify it against."""
    score: float | None = None
    """In [0, 1]."""
    citations: list[Citation] = field(default_factory=list)

    def to_json(self) -> dict[str, object]:
        return vars(self) | {"citations": [citation.to_json() for citation in self.citations]}


def verify_sentences(question: str, text: str, passages: Sequence[Hit]) -> list[Sentence]:
    # A sentence may name a message's sender and date, as it may name a passage's heading.
    scorer = SupportScorer([replace(hit, heading=hit.heading + hit.format_mail_suffix()) for hit in passages])
    return [
        _verify_sentence(sentence, claim, scorer) if claim and passages else Sentence(sentence)
        for sentence, claim in claims(question, text)
    ]


def is_refusal_answer(question: str, sentences: Sequence[Sentence]) -> bool:
    """Whether the text starts with a refusal, and no supported sentence answers part of `question`."""
    leading = itertools.takewhile(lambda sentence: sentence.supported is None, sentences)
    refusal = " ".join(sentence.text for sentence in leading if is_refusal(sentence.text))
    supported_text = " ".join(sentence.text for sentence in sentences if sentence.supported)
    if not refusal or not supported_text:
        return bool(refusal)
    # Larger models follow a refusal with a summary of what the passages do contain.
    question_terms, refusal_terms = extract_term_set(question), extract_term_set(refusal)
    covers_question = compute_overlap_ratio(question_terms, refusal_terms) >= _MIN_REFUSAL_OVERLAP
    answers_part = (question_terms - refusal_terms) & extract_term_set(supported_text)
    return covers_question and not answers_part and not is_hedged(refusal)


def _verify_sentence(sentence: str, claim: Claim, scorer: SupportScorer) -> Sentence:
    support = scorer.support(claim)
    score = round(support.score, 3)
    if score >= SUPPORT_THRESHOLD:
        citations = (
            Citation(quote.hit.path, quote.hit.page, quote.text, **quote.hit.get_mail_headers())
            for quote in support.quotes
        )
        return Sentence(sentence, True, score, list(dict.fromkeys(citations)))
    return Sentence(sentence) if is_refusal(sentence) else Sentence(sentence, False, score)
