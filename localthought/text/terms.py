"""Tokenization into terms: stemmed words and canonical numbers, without stop words."""

import functools
import re
import unicodedata
from collections.abc import Iterator, Set
from enum import Enum, auto
from typing import NamedTuple

import Stemmer

from localthought.text.normalize import fold_text
from localthought.text.numbers import MONTHS, NUMBER, expand_dates_and_amounts, normalize_number
from localthought.text.scripts import UNSPACED_EXCEPT_HANGUL


def _parse_word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


FUNCTION_WORDS = _parse_word_set("""
    a an the this that these those some any each every all both either other another such same own
    i me my we us our you your he him his she her it its they them their there here itself themselves
    who whom whose what which when where why how whether many much
    am is are was were be been being do does did done have has had having
    can could may might must shall should will would
    of in on at to from by for with as about into onto over upon per via within during through between among
    or if so than then because although though also too very just only still
    however therefore thus hence moreover furthermore additionally overall finally specifically yes please
    sorry since unlike despite given instead otherwise meanwhile next once like unless until regarding
    的 了 是 在 和 与 及 或 由 被 把 为 于 对 从 有 也 都 这 那 其 它 他 她 们 吗 呢 谁 哪 什 么 个 请
""")
SOURCE_REFERENCE_WORDS = _parse_word_set("""
    passage passages document documents text context according based provided answer question
    says say said states stated mentions mentioned indicates
""")
NEGATIONS = _parse_word_set("""
    no not never neither nor none cannot without prohibited prohibits forbidden forbids excluded excludes
    不 没 未 无 禁
""")
CONJUNCTIONS = _parse_word_set("and but while whereas")
IRREGULAR_LEMMAS = dict(
    pair.split(":")
    for pair in _parse_word_set("""
        paid:pay made:make wrote:write written:write won:win led:lead held:hold built:build sold:sell
        bought:buy began:begin begun:begin took:take taken:take gave:give given:give sent:send kept:keep
        became:become came:come went:go ran:run lost:lose met:meet spent:spend taught:teach fought:fight
        chose:choose chosen:choose grew:grow rose:rise fell:fall sang:sing died:die death:die birth:born
        annual:year annually:year annum:year children:child men:man women:woman meters:metre meter:metre
        daily:day weekly:week monthly:month quarterly:quarter yearly:year
    """)
)

_TOKEN = re.compile(
    rf"(?P<number>{NUMBER})|(?P<character>[{UNSPACED_EXCEPT_HANGUL}])"
    rf"|(?P<word>[^\W\d_{UNSPACED_EXCEPT_HANGUL}]+(?:['’][a-z]{{1,2}}\b)?)|[,;:()。、—]"
)
_INITIAL_MAY = re.compile(r"^May(?= \D)")
_YEAR = re.compile(r"1\d{3}|20\d\d")
# A sentence-initial capital does not make a word with one of these suffixes a name.
_COMMON_WORD_SUFFIX = re.compile(r"...(ly|ing|ed|ion|ment|ance|ence|ity|al|ship|ure)s?$")


class TermKind(Enum):
    WORD = auto()
    NAME = auto()
    NUMBER = auto()
    DATE = auto()
    """A year or a month."""
    NEGATION = auto()
    CONJUNCTION = auto()


GRAMMATICAL_KINDS = (TermKind.NEGATION, TermKind.CONJUNCTION)


class Term(NamedTuple):
    key: str
    """Equal for all inflections of a word and all notations of a number."""
    kind: TermKind
    position: float
    """Offset in the text, in words and punctuation marks."""


def extract_term_set(text: str) -> set[str]:
    return {term.key for term in tokenize_terms(text) if term.kind not in GRAMMATICAL_KINDS}


def compute_overlap_ratio(expected: Set[str], actual: Set[str]) -> float:
    return len(expected & actual) / len(expected) if expected else 0.0


def tokenize_terms(text: str) -> Iterator[Term]:
    """Yield the content terms. An unspaced script yields character unigrams and bigrams."""
    position, previous = 0.0, ""
    text = _INITIAL_MAY.sub("may", unicodedata.normalize("NFKC", text))
    for match in _TOKEN.finditer(expand_dates_and_amounts(text)):
        token, token_type = match[0], match.lastgroup
        if token_type and (classified := _classify_token(token, token_type, is_initial=not position)):
            yield Term(*classified, position)
            if token_type == "character" and classified[1] is TermKind.WORD:
                if previous:
                    yield Term(previous + token, TermKind.WORD, position)
                position, previous = position + 0.5, token
                continue
        position, previous = position + 1, ""


@functools.lru_cache(1 << 16)
def _classify_token(token: str, token_type: str, is_initial: bool) -> tuple[str, TermKind] | None:
    word = fold_text(token).replace("’", "'")
    if token_type == "number":
        # In "one of them" and "at first", these words are not quantities.
        if word in ("one", "first", "second", "一"):
            return normalize_number(token), TermKind.WORD
        return normalize_number(token), TermKind.DATE if _YEAR.fullmatch(token) else TermKind.NUMBER
    if token in MONTHS:
        return word, TermKind.DATE
    if word in CONJUNCTIONS:
        return "and", TermKind.CONJUNCTION
    has_uppercase = token != token.lower()
    is_common_word = is_initial or not has_uppercase or token.isupper()
    if word.endswith("n't") or (word in NEGATIONS and is_common_word):
        return "not", TermKind.NEGATION
    word = word.partition("'")[0]
    is_stop_word = word in FUNCTION_WORDS or (word in SOURCE_REFERENCE_WORDS and is_common_word)
    if is_stop_word and not token[1:].isupper():
        return None
    is_name = has_uppercase and not (is_initial and _COMMON_WORD_SUFFIX.search(word))
    # A Stemmer is not thread-safe, and is cheap to construct.
    stem: str = Stemmer.Stemmer("english", 0).stemWord(IRREGULAR_LEMMAS.get(word, word))
    return stem, TermKind.NAME if is_name else TermKind.WORD
