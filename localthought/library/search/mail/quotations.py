"""Replaces a quotation among the candidates with its original, if the library has that."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from sqlite3 import Connection

from localthought.library.search.ranking import Candidate
from localthought.library.types import DocumentKind

_NON_WORD = re.compile(r"\W+")
_MIN_MATCHED_FRACTION = 0.9
_MAX_THREAD_PASSAGES = 500
# A quoted line may span two passages of the original, so lines are compared in fragments.
_FRAGMENT_CHARS = 40


class OriginalFinder:
    """Valid for one read transaction."""

    def __init__(self, db: Connection, find_candidate: Callable[[int], Candidate | None]) -> None:
        self._db = db
        self._find_candidate = find_candidate
        self._get_thread_texts = functools.cache(self._read_thread_texts)

    def find_replacements(self, candidates: Iterable[Candidate]) -> dict[Candidate, Candidate]:
        """Map each quotation to its original, or else to the most complete quotation of the same text."""
        texts = {candidate: _remove_non_words(candidate.text) for candidate in candidates}
        quotations = [candidate for candidate in texts if is_quotation(candidate)]
        # The candidates include originals under another subject.
        sources = {
            hit.id: text for hit, text in texts.items() if hit.record.is_mail and not is_quotation(hit)
        }
        retained_quotations: dict[int, str] = {}
        replacements = {}
        for quotation in sorted(quotations, key=lambda hit: (not hit.sender, -len(texts[hit]), hit.id)):
            lines = map(_remove_non_words, quotation.text.splitlines())
            fragments = [
                line[start : start + _FRAGMENT_CHARS]
                for line in lines
                for start in range(0, len(line), _FRAGMENT_CHARS)
            ]
            pools = self._get_thread_texts(quotation.record.thread), sources, retained_quotations
            if original := next(filter(None, (self._find_source(fragments, pool) for pool in pools)), None):
                replacements[quotation] = original
            else:
                retained_quotations[quotation.id] = texts[quotation]
        return replacements

    def _find_source(self, fragments: Sequence[str], texts: dict[int, str]) -> Candidate | None:
        """If `texts` contain the fragments, return the citable passage that has the most of them."""
        if not fragments or _count_matched_chars(
            fragments, "".join(texts.values())
        ) < _MIN_MATCHED_FRACTION * sum(map(len, fragments)):
            return None
        return self._find_candidate(max(texts, key=lambda key: _count_matched_chars(fragments, texts[key])))

    def _read_thread_texts(self, thread: str | None) -> dict[int, str]:
        sql = """
            SELECT passage, body FROM documents
            JOIN places ON places.content = documents.content
            AND position BETWEEN first_position AND last_position
            JOIN texts USING (passage) WHERE thread = ? AND kind = 'message' ORDER BY date LIMIT ?
        """
        rows = self._db.execute(sql, [thread, _MAX_THREAD_PASSAGES])
        return {passage_id: _remove_non_words(text) for passage_id, text in rows}


def is_quotation(candidate: Candidate) -> bool:
    return candidate.record.kind is DocumentKind.QUOTATION


def _remove_non_words(text: str) -> str:
    return _NON_WORD.sub("", text)


def _count_matched_chars(fragments: Sequence[str], text: str) -> int:
    return sum(len(fragment) for fragment in fragments if fragment in text)
