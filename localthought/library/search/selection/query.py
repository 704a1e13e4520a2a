"""The words of one query, with their frequencies in a library and the embedder's classification of them."""

import functools
import math
import re
from collections.abc import Collection, Iterator

from localthought.library.search.phrases import PhraseClassifier, Word, split_words
from localthought.library.search.selection import records
from localthought.library.store.database import Connection, query_int
from localthought.text.numbers import expand_dates_and_amounts
from localthought.text.scripts import is_latin

# Invented examples for `PhraseClassifier`.
_NAME_EXAMPLES = """
    marlow textiles ltd, quenby, okafor logistics inc, blue heron partners llc, vantix corporation,
    northwind energy, sato holdings, helen whitcombe, rajiv menon, carlos r duarte, li wen, tom becker,
    kessler gmbh, ashford medical group
"""
_TYPE_EXAMPLES = """
    lease, employment contract, loan agreement, invoice, quarterly report, cover letter, memo, user manual,
    purchase order, tax form, deed of trust, research paper
"""
_MAX_QUERY_WORDS = 120
_MAX_NAME_WORDS = 8
# A word is rare if it is in at most this fraction of the files, or in very few.
_MAX_RARE_FRACTION, _MIN_RARE_FILES = 0.15, 2
# A word that is in a path with a year may be in this fraction of all passages.
_MAX_PASSAGE_FRACTION = 0.05
# Thresholds on `PhraseClassifier.score_phrase`. It underrates names that are also topics, such as a famous
# company's, so a path or many mentions lower the threshold.
MIN_LABEL_SCORE, MIN_NAME_SCORE = -0.25, 0.0
_MIN_TYPE_SCORE, _MAX_TYPE_WORDS = 0.1, 3
PAGE_NUMBER = re.compile(r"\b(?:page|slide|pg?\.)\s*(\d{1,6})\b|第\s*(\d{1,6})\s*[页頁]", re.IGNORECASE)


class QueryWords:
    """Valid inside one read transaction. An index or a span refers to `words`."""

    def __init__(self, db: Connection, text: str, file_count: int, classifier: PhraseClassifier) -> None:
        self._db = db
        pages = {int(page[1] or page[2]) for page in PAGE_NUMBER.finditer(text)}
        self.page = pages.pop() if len(pages) == 1 else None
        self.text = expand_dates_and_amounts(PAGE_NUMBER.sub(" ", text))
        self.words = split_words(self.text)[:_MAX_QUERY_WORDS]
        self.max_rare_files = max(_MIN_RARE_FILES, _MAX_RARE_FRACTION * file_count)
        self.find_mentions = functools.cache(functools.partial(records.find_mentions, db))
        self.is_frequent_word = classifier.is_frequent_word
        score_phrase = functools.cache(classifier.score_phrase)
        self.score_name = functools.partial(score_phrase, _NAME_EXAMPLES)
        self._score_type = functools.partial(score_phrase, _TYPE_EXAMPLES)

    def extend_span(self, index: int) -> range:
        """Return the longest run of words around `index` that some opening has."""
        span = range(index, index + 1)
        for left, right in (0, 1), (1, 0):
            while span.start >= left and span.stop + right <= len(self.words) and len(span) < _MAX_NAME_WORDS:
                if not self.find_openings(
                    self.get_phrase(extended := range(span.start - left, span.stop + right))
                ):
                    break
                span = extended
        return span

    def find_type_phrases(self, naming_words: set[int]) -> Iterator[str]:
        """Yield what follows a name and is a type of document, as in "the Acme loan agreement".

        It must be in some file's title, unlike the heading of a part, such as "balance sheet".
        """
        for name in self.split_runs(naming_words):
            stops = range(name.stop + 1, min(name.stop + _MAX_TYPE_WORDS, len(self.words)) + 1)
            spans = {self.get_phrase(span): span for span in (range(name.stop, stop) for stop in stops)}
            titles = (text for text in spans if records.has_title(self._db, self.find_openings(text), text))
            scores = {phrase: self._score_type(phrase) for phrase in titles}
            if (best := max(scores, key=scores.__getitem__, default=None)) and scores[
                best
            ] >= _MIN_TYPE_SCORE:
                yield self.get_text(spans[best])

    def is_rare(self, word: Word) -> bool:
        mentions = self.find_mentions(word.text) if word.text.isalpha() and len(word.text) > 1 else None
        return mentions is not None and len(mentions) <= self.max_rare_files

    def is_name(self, index: int, min_score: float = MIN_NAME_SCORE) -> bool:
        """Return False if the embedder can judge the word at `index`, and scores it under `min_score`."""
        word = self.words[index].text
        return not is_latin(word) or self.score_name(word) >= min_score

    def is_label(self, phrase: str, min_score: float = MIN_LABEL_SCORE) -> bool:
        """Return whether `phrase` may name a file. By default this is more lenient than `is_name`."""
        # An English embedder cannot judge other scripts, in which the concentration alone decides.
        return self.score_name(phrase) >= min_score if is_latin(phrase) else len(phrase) > 1

    def find_openings(self, phrase: str) -> set[int]:
        return {key for key, mention in (self.find_mentions(phrase) or {}).items() if mention.is_in_opening}

    @functools.cached_property
    def max_specific_passages(self) -> float:
        return _MAX_PASSAGE_FRACTION * query_int(self._db, "SELECT count(*) FROM passages")

    def count_passages(self, phrase: str) -> float:
        mentions = self.find_mentions(phrase)
        return math.inf if mentions is None else sum(mention.passage_count for mention in mentions.values())

    def get_concentration(self, phrase: str, content_ids: set[int]) -> float:
        """Return the fraction of passages with `phrase` that are in `content_ids`, or 1 if none has it."""
        mentions = self.find_mentions(phrase) or {}
        count = sum(mentions[content_id].passage_count for content_id in content_ids & mentions.keys())
        return count / total if (total := self.count_passages(phrase)) else 1.0

    def are_joined(self, index: int) -> bool:
        """Return whether at most a space or a hyphen separates the words at `index` and `index + 1`."""
        in_range = 0 <= index < len(self.words) - 1
        return in_range and self.text[self.words[index].end : self.words[index + 1].start] in (
            "",
            " ",
            "-",
        )

    def split_runs(self, indexes: Collection[int]) -> Iterator[range]:
        start = None
        for index in sorted(indexes):
            start = index if start is None else start
            if index + 1 not in indexes or not self.are_joined(index):
                yield range(start, index + 1)
                start = None

    def find_span(self, start: int, end: int) -> range:
        """Return the words that overlap `text[start:end]`."""
        indexes = [index for index, word in enumerate(self.words) if word.start < end and word.end > start]
        return range(indexes[0], indexes[-1] + 1) if indexes else range(0)

    def get_phrase(self, span: range) -> str:
        return " ".join(self.words[index].text for index in span)

    def get_text(self, span: range) -> str:
        return self.text[self.words[span[0]].start : self.words[span[-1]].end]
