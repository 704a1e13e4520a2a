"""Which sentences of an answer claim something, and what."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from localthought.grounding.details import quantities
from localthought.grounding.statements import Statement, with_headers
from localthought.text.sentences import is_table_row, split_sentences
from localthought.text.terms import TermKind, extract_term_set

_CODE = re.compile(r"(^ *```.*?(?:^ *```|\Z))", re.MULTILINE | re.DOTALL)
_HEADING = re.compile(r"#{1,6} .*|\*\*[^*.!。]+\*\*")
_LEAD_IN = re.compile(r"[:：][*_]*$")
_QUESTION = re.compile(r"[?？][*_]*$")
_ITEM = re.compile(r"(?:[-*+•]|\d{1,3}[.)])\s+|\d{1,3}、")
_LABEL = re.compile(r"^[*_]*(?:[^\W\d]++ ?){1,4}[*_]*:")
_REFERENCE = re.compile(r"\[\d+(?:, ?\d+)*\]|\b(?:passage|source) \d+\b", re.IGNORECASE)
_VERDICT = re.compile(
    r"\W*(?:(?P<yes>yes|ja|oui|是的?|对|可以)|no|nein|non|不是?|否|不可以)(?:\W*$|\s*[,，.;:—–])",
    re.IGNORECASE,
)
_LONGEST_PHRASE = 5


@dataclass(frozen=True)
class Claim:
    statement: Statement
    asked: frozenset[str]
    """The terms of the question, and of the lead-in or heading above."""
    is_phrase: bool
    """Whether it says too little to be judged without the question."""
    is_negative: bool
    answers_a_denial: bool = False
    """Whether it is a phrase, and the question holds a negation."""


def claims(question: str, text: str) -> Iterator[tuple[str, Claim | None]]:
    """Each sentence, with None for code, headings, lead-ins and questions."""
    asked = frozenset(extract_term_set(question))
    above: set[str] = set()
    is_first = True
    for number, block in enumerate(_CODE.split(text)):
        if number % 2:
            yield block.strip(), None
            continue
        for sentence, header in with_headers(split_sentences(block)):
            if _only_introduces(sentence, header, asked, is_last=text.rstrip().endswith(sentence)):
                above = set() if is_table_row(sentence) else extract_term_set(sentence)
                yield sentence, None
            elif header and not extract_term_set(sentence):
                yield sentence, None
            else:
                yield sentence, _claim(question, sentence, header, asked | above, is_first)
                is_first = False


def _only_introduces(sentence: str, header: str, asked: frozenset[str], is_last: bool) -> bool:
    if _QUESTION.search(sentence) or (is_table_row(sentence) and not header and not is_last):
        return True
    leads_on = _LEAD_IN.search(sentence) or (_HEADING.fullmatch(sentence) and not is_last)
    # "The total is $768, made up as follows:" gives the answer itself.
    return bool(leads_on) and not any(each.unit and each.value not in asked for each in quantities(sentence))


def _claim(question: str, sentence: str, header: str, asked: frozenset[str], is_first: bool) -> Claim | None:
    item = _ITEM.match(sentence)
    body = _REFERENCE.sub("", sentence[item.end() if item else 0 :])
    verdict = _VERDICT.match(body)
    # The capitals of a label, as in "Annual Rent: £900", make no name of it.
    body = _LABEL.sub(lambda label: label[0].lower(), body[verdict.end() if verdict else 0 :])
    statement = Statement.of(body, header)
    if not statement.terms:
        if not verdict:
            return None
        # A bare yes or no affirms or denies the question.
        return Claim(Statement.of(question), asked, is_phrase=False, is_negative=not verdict["yes"])
    ordinary = sum(term.kind is TermKind.WORD for term in statement.terms)
    is_short = len({term.position // 1 for term in statement.terms}) <= _LONGEST_PHRASE
    is_phrase = ordinary <= 1 or (is_short and (is_first or bool(item)))
    answers_a_denial = is_phrase and Statement.of(question).has_negation
    return Claim(statement, asked, is_phrase, statement.has_negation, answers_a_denial)
