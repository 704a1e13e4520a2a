"""Looks up words in the records of files: their paths, and their titles and opening passages."""

import math
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path, PurePath
from typing import NamedTuple

from localthought.library.paths import DirectorySet
from localthought.library.search.phrases import Word
from localthought.library.search.ranking import contains_phrase
from localthought.library.store import documents, files
from localthought.library.store.database import Connection, encode_ids, query_ids, query_int
from localthought.library.store.vector_index import Vectors, VectorSearch, read_vectors
from localthought.library.types import Scope
from localthought.text.normalize import fold_text
from localthought.text.numbers import expand_dates_and_amounts
from localthought.text.scripts import UNSPACED_CHARACTERS, UNSPACED_RUN

_OPENING_PASSAGES = 4
_MAX_TITLE_CHARS = 150
# A phrase in this many passages identifies nothing, and its lookup would be slow.
_MAX_POSTINGS = 4000
_MAX_PATH_CANDIDATES = 2000
_MAX_JOINED_WORDS = 3
_NEAREST_PASSAGES, _PROBED_FILES, _PROBED_PASSAGES = 20, 4, 8
# Among agreements or annual reports the mean is about 0.5, and among encyclopedia articles under 0.05.
_MIN_CROSS_FILE_FRACTION = 0.15

_TERM = re.compile(rf"[{UNSPACED_CHARACTERS}]+|\d+|[^\d\s!-/:-@\[-`{{-~{UNSPACED_CHARACTERS}]+")
_DATE_IN_NAME = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_. ]?(0[1-9]|1[0-2])[-_. ]?([0-3]\d)(?!\d)")
_YEAR = re.compile(r"(19|20)\d\d")


class Mention(NamedTuple):
    passage_count: int
    is_in_opening: bool


class PathMatch(NamedTuple):
    path: Path
    content_id: int
    names: list[list[str]]
    """The terms of each directory name below the source, and last those of the file name."""
    terms: dict[str, set[int]]
    """Those that the query has, each with the indexes of the query's words."""


class PathIndex:
    """An inverted index of the terms in file paths. It is valid for one revision of a library."""

    def __init__(self, db: Connection) -> None:
        sources = DirectorySet(files.list_sources(db))
        sql = "SELECT path, content FROM files JOIN contents ON content = id WHERE skipped IS NULL"
        directories: dict[str, list[list[str]]] = {}
        self._files: list[tuple[str, int, list[list[str]]]] = []
        self._postings: dict[str, list[int]] = defaultdict(list)
        for index, (encoded_path, content_id) in enumerate(db.execute(sql)):
            directory, _, name = (path := os.fsdecode(encoded_path)).rpartition(os.sep)
            if directory not in directories:
                source = min(sources.find_ancestors(Path(directory)), default=Path(directory))
                directories[directory] = list(
                    map(split_terms, PurePath(directory).parts[len(source.parts) :])
                )
            names = [*directories[directory], split_terms(name.rpartition(".")[0] or name)]
            self._files.append((path, content_id, names))
            for term in {term for terms in names for term in terms}:
                self._postings[term].append(index)
        self.suffixes = {"." + path.rpartition(".")[2].lower() for path, _, _ in self._files}
        self.file_count = len(self._files)

    def count_files(self, term: str) -> int:
        return len(self._postings.get(term, ()))

    def find_matches(self, words: Sequence[Word]) -> Iterator[PathMatch]:
        query_terms: dict[str, set[int]] = defaultdict(set)
        for start, word in enumerate(words):
            for term in split_terms(word.text):
                query_terms[term].add(start)
            # A file name often omits the spaces in a name. This also gives the bigrams of unspaced scripts.
            for end in range(start + 2, min(start + _MAX_JOINED_WORDS, len(words)) + 1):
                if not (joined := "".join(part.text for part in words[start:end])).isdigit():
                    query_terms[joined].update(range(start, end))
        candidates: set[int] = set()
        for term in sorted(query_terms, key=self.count_files):
            if len(candidates) + self.count_files(term) <= _MAX_PATH_CANDIDATES:
                candidates.update(self._postings.get(term, ()))
        for path, content_id, names in map(self._files.__getitem__, sorted(candidates)):
            terms = {term: query_terms[term] for name in names for term in name if term in query_terms}
            yield PathMatch(Path(path), content_id, names, terms)


def split_terms(name: str) -> list[str]:
    """Return runs of letters, numbers without leading zeros, and the bigrams of unspaced scripts."""
    terms: list[str] = []
    if _DATE_IN_NAME.search(name):
        name = expand_dates_and_amounts(_DATE_IN_NAME.sub(r" \1-\2-\3 ", name))
    for term in _TERM.findall(fold_text(name)):
        if len(term) > 1 and UNSPACED_RUN.match(term):
            terms += map("".join, pairwise(term))
        else:
            terms.append(term.lstrip("0") or term)
    return terms


def is_year(term: str) -> bool:
    return bool(_YEAR.fullmatch(term))


def is_mail(db: Connection, content_id: int) -> bool:
    return documents.get_record(db, content_id, 0).is_mail


def is_long_document(db: Connection, content_id: int) -> bool:
    """Return whether the content is one document, other than mail, that continues after its opening."""
    sql = "SELECT document = 0 AND position >= ? FROM places WHERE content = ? ORDER BY position DESC LIMIT 1"
    return bool(query_int(db, sql, _OPENING_PASSAGES, content_id)) and not is_mail(db, content_id)


def find_mentions(db: Connection, phrase: str) -> dict[int, Mention] | None:
    """Return the mentions of the folded `phrase` by content id, or None if too many passages have it.

    Only a file that is one document has an opening: its first passages, and at most its first third.
    """
    sql = "SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? LIMIT ?)"
    if query_int(db, sql, f'"{phrase}"', _MAX_POSTINGS) == _MAX_POSTINGS:
        return None
    sql = """
        WITH mentions AS (
            SELECT content, count(*) AS total, min(position) AS first
            FROM words JOIN places ON passage = words.rowid WHERE words MATCH ? GROUP BY content
        )
        SELECT content, total, first < ? AND (
            SELECT document = 0 AND position >= 3 * first + 2 FROM places
            WHERE content = mentions.content ORDER BY position DESC LIMIT 1
        ) FROM mentions
    """
    rows = db.execute(sql, [f'"{phrase}"', _OPENING_PASSAGES])
    return {content_id: Mention(count, bool(is_in_opening)) for content_id, count, is_in_opening in rows}


def has_title(db: Connection, content_ids: Iterable[int], phrase: str) -> bool:
    """Return whether the folded `phrase` is in the title or the first words of one of `content_ids`."""
    sql = """
        SELECT substr(title || ' ' || heading || ' ' || body, 1, ?) FROM places JOIN texts USING (passage)
        WHERE position = 0 AND content IN (SELECT value FROM json_each(?))
    """
    rows = db.execute(sql, [_MAX_TITLE_CHARS, encode_ids(content_ids)])
    return any(contains_phrase(fold_text(text), phrase.split()) for (text,) in rows)


class SimilarityProbe:
    """Detects long documents that resemble each other. It is valid for one revision of a library.

    In such a document, many passages have their nearest neighbour in another file, so ranking passages cannot
    tell the files apart. Unlike a threshold on similarity, this test suits any embedder.
    """

    def __init__(self, vector_search: VectorSearch) -> None:
        self._vector_search = vector_search
        self._fractions: dict[int, float] = {}

    def has_similar_documents(self, db: Connection, query_vector: Vectors) -> bool:
        """Test the files that have the passages nearest to a query."""
        [nearest] = self._vector_search.find_nearest(db, query_vector[None], _NEAREST_PASSAGES, Scope())
        nearest_contents = dict.fromkeys(
            key for passage_id in nearest for key in _get_content_ids(db, passage_id)
        )
        content_ids = list(nearest_contents)[:_PROBED_FILES]
        for content_id in content_ids:
            if content_id not in self._fractions:
                self._fractions[content_id] = self._compute_cross_file_fraction(db, content_id)
        return sum(map(self._fractions.__getitem__, content_ids)) > _MIN_CROSS_FILE_FRACTION * len(
            content_ids
        )

    def _compute_cross_file_fraction(self, db: Connection, content_id: int) -> float:
        if not is_long_document(db, content_id):
            return 0.0
        passage_ids = query_ids(
            db, "SELECT passage FROM places WHERE content = ? ORDER BY position", content_id
        )
        stride = math.ceil(len(passage_ids) / _PROBED_PASSAGES)
        _, vectors = read_vectors(db, sorted(set(passage_ids[stride // 2 :: stride])))
        # Each passage finds itself too, which counts if another file shares it.
        return statistics.fmean(
            any(_get_content_ids(db, passage_id) != [content_id] for passage_id in neighbours)
            for neighbours in self._vector_search.find_nearest(db, vectors, 2, Scope())
        )


def _get_content_ids(db: Connection, passage_id: int) -> list[int]:
    return query_ids(
        db, "SELECT DISTINCT content FROM places WHERE passage = ? LIMIT ?", passage_id, _PROBED_FILES
    )
