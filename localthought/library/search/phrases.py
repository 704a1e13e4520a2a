"""Finds the words of a query, and classifies its phrases with the embedder."""

import functools
import re
import unicodedata
from typing import NamedTuple

from localthought.text.normalize import fold_text
from localthought.text.scripts import UNSPACED_RUN, is_latin
lazy from localthought.library.encoders import Embedder
lazy from localthought.library.store.vector_index import Vectors

_COMMON_EXAMPLES = """
    payment terms, annual budget, water damage, software license, meeting, termination, blood pressure,
    how much, delivery date, operating costs, committee, repair the roof, legal dispute, measured,
    insurance claim, research results, travel expenses, business
"""
# A vocabulary lists its characters and then its tokens, roughly by descending frequency.
_MAX_FREQUENT_TOKEN_ID = 3000
_WORD_CLASSES = re.compile(r"u|w+")


class Word(NamedTuple):
    text: str
    """Folded. In an unspaced script it is one character."""
    start: int
    end: int


def split_words(text: str) -> list[Word]:
    """Split `text` as the keyword index does, and keep each word's offsets."""
    classes = "".join("w" if unicodedata.category(char)[0] in "LNM" else " " for char in text)
    for run in UNSPACED_RUN.finditer(text):
        classes = classes[: run.start()] + "u" * len(run[0]) + classes[run.end() :]
    spans = (match.span() for match in _WORD_CLASSES.finditer(classes))
    return [Word(fold_text(text[start:end]), start, end) for start, end in spans]


class PhraseClassifier:
    """A nearest-centroid classifier, which needs no threshold that is specific to an embedder."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._get_centroid = functools.cache(self._compute_centroid)

    def score_phrase(self, examples: str, phrase: str) -> float:
        """Return about 1 if `phrase` is like the comma-separated `examples`, and -1 if it is common."""
        positive, negative = self._get_centroid(examples), self._get_centroid(_COMMON_EXAMPLES)
        [vector], direction = self._embedder.embed_queries([phrase]), positive - negative
        return float((2 * vector - positive - negative) @ direction / (direction @ direction))

    def is_frequent_word(self, word: str) -> bool:
        """Return whether `word` is frequent in its language. A small library's own counts cannot tell."""
        token_ids = self._embedder.tokenizer.encode(word, add_special_tokens=False).ids
        return is_latin(word) and len(token_ids) == 1 and token_ids[0] < _MAX_FREQUENT_TOKEN_ID

    def _compute_centroid(self, examples: str) -> Vectors:
        return self._embedder.embed_queries([phrase.strip() for phrase in examples.split(",")]).mean(axis=0)
