"""Gold answers from SQuAD, and variants with a name, number or date replaced by another."""

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from localthought.library.types import Hit
from localthought.text.numbers import MONTHS
from localthought.text.sentences import split_sentences

PASSAGES_PER_CASE = 4

_MONTH = "|".join(MONTHS)
_CAPITALIZED_WORD = rf"(?!(?:{_MONTH}|The|In|A|An|It|This|On|As|I)\b)[A-Z][\w’'-]*[a-zA-Z]"
# An answer's kind is that of the first pattern that matches all of it.
_PATTERNS = {
    "date": rf"(?:(?:\d\d? )?(?:{_MONTH}) (?:\d\d?, )?)?(?:1\d{{3}}|20\d\d)",
    "number": r"(?!(?:1\d{3}|20\d\d)\b)\d+(?:[.,]\d+)*|two|three|four|five|six|seven|eight|nine|ten",
    "name": rf"{_CAPITALIZED_WORD}(?: (?:of |de )?{_CAPITALIZED_WORD})*",
}
_WITH_UNIT = re.compile(r"(?:the |in |[$£])?(.+?)(?:%| [a-z]+)?")
_WH_PHRASE = re.compile(
    r"\b(?:(?:what|which) (?:year|date)|how (?:many|much)|wh(?:at|ich|om?|en|ere))\b", re.I
)
_DO_SUPPORT = re.compile(r"((?: \w+){0,2}?) (?:did|does|do)\b")


@dataclass(frozen=True)
class Case:
    question: str
    passages: list[Hit]
    kind: str
    answers: dict[str, dict[str, str]]
    """By form, then by version: `right`, or swapped from `outside` the passages or `within` the paragraph."""


def generate_cases(articles: Sequence[dict[str, Any]]) -> Iterator[Case]:
    """Yield a case for each question whose answer is an entity, if its paragraph has another of its kind."""
    rng = random.Random(0)
    corpus = " ".join(paragraph["context"] for article in articles for paragraph in article["paragraphs"])
    corpus_mentions = {kind: _find_mentions(kind, corpus) for kind in _PATTERNS}
    for article in articles:
        for index, paragraph in enumerate(article["paragraphs"]):
            passages = get_neighbouring_passages(article, index)
            context_text = " ".join(hit.text for hit in passages)
            for qa in (qa for qa in paragraph["qas"] if qa["answers"]):
                gold = _WITH_UNIT.fullmatch(qa["answers"][0]["text"])[1]
                kind = next(
                    (kind for kind, pattern in _PATTERNS.items() if re.fullmatch(pattern, gold)), None
                )
                if kind is None:
                    continue
                gold_texts = [answer["text"] for answer in qa["answers"]]
                excluded = _split_words(" ".join([qa["question"], *gold_texts]))
                mentions = _find_mentions(kind, paragraph["context"])
                within = [text for text in mentions if not _split_words(text) & excluded]
                outside = [text for text in rng.sample(corpus_mentions[kind], 50) if text not in context_text]
                if within and outside:
                    versions = {"right": gold, "outside": outside[0], "within": rng.choice(within)}
                    answers = {
                        form: {name: text.replace(gold, value, 1) for name, value in versions.items()}
                        for form, text in _build_answer_forms(qa, paragraph["context"]).items()
                    }
                    yield Case(qa["question"], passages, kind, answers)


def get_neighbouring_passages(article: dict[str, Any], index: int) -> list[Hit]:
    """Return paragraph `index` and its neighbours, which share a topic as real search hits would."""
    title, first = article["title"].replace("_", " "), index - index % PASSAGES_PER_CASE
    paragraphs = list(enumerate(article["paragraphs"]))[first : first + PASSAGES_PER_CASE]
    return [
        Hit(position, Path(title), None, title, "", paragraph["context"], 0.0)
        for position, paragraph in paragraphs
    ]


def _build_answer_forms(qa: dict[str, Any], context: str) -> dict[str, str]:
    """Return the answer as a phrase, as the restated question, and as the paragraph's sentence."""
    phrase, start = qa["answers"][0]["text"], qa["answers"][0]["answer_start"]
    forms = {"phrase": phrase}
    if wh_phrase := _WH_PHRASE.search(question := qa["question"].strip(" ?")):
        before, after = question[: wh_phrase.start()], question[wh_phrase.end() :]
        if inverted := _DO_SUPPORT.match(after):
            forms["restated"] = f"{after[inverted.end() :].strip()} {before.lower()}{phrase}{inverted[1]}."
        else:
            forms["restated"] = f"{before}{phrase}{after}."
    for sentence in split_sentences(context):
        if phrase in sentence and 0 <= start - context.find(sentence) < len(sentence):
            forms["copied"] = sentence
    return forms


def _find_mentions(kind: str, text: str) -> list[str]:
    """Return the distinct entities of `kind`. A sentence-initial capital does not count as a name."""
    lookbehind = r"(?<=[a-z,] )" if kind == "name" else r"(?<![\w.,-])"
    return sorted(set(re.findall(rf"{lookbehind}(?:{_PATTERNS[kind]})(?![\w-])", text)))


def _split_words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))
