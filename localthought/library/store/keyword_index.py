"""Keyword search: BM25 over SQLite's FTS5, for any script."""

import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator

from localthought.library.store.database import Connection, encode_ids, query_ids, query_int, rewrite_table
from localthought.library.types import Scope
from localthought.text.normalize import fold_text
from localthought.text.scripts import UNSPACED_RUN

# Query terms are selected rarest first, up to this total document frequency. The remaining terms have a low
# IDF, and scoring all their postings would take seconds in a large library.
_MAX_POSTINGS = 50_000
_MAX_QUERY_TERMS = 256
_MAX_CACHED_TERMS = 10_000


def add_passages(db: Connection, passage_ids: Iterable[int]) -> None:
    db.executemany("INSERT INTO words (rowid, text) VALUES (?, ?)", _read_rows(db, passage_ids))


def erase_passages(db: Connection, passage_ids: Iterable[int]) -> None:
    """Remove passages that were deleted from the `passages` table. Their rows in `texts` must still exist."""
    if not _can_write_shadow_tables(db):
        clear_index(db)
        add_passages(db, query_ids(db, "SELECT id FROM passages"))
        return
    sql = "INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)"
    db.executemany(sql, _read_rows(db, passage_ids))
    # 'delete' only adds markers. FTS5 removes the terms when it merges its b-trees.
    db.execute("INSERT INTO words (words) VALUES ('optimize')")
    rewrite_table(db, "words_data")
    rewrite_table(db, "words_idx")


def clear_index(db: Connection) -> None:
    db.execute("INSERT INTO words (words) VALUES ('delete-all')")


class KeywordSearch:
    """Valid for one revision of a library, whose document frequencies it caches."""

    def __init__(self) -> None:
        self._frequencies: dict[str, int] = {}

    def search_terms(self, db: Connection, text: str, limit: int, scope: Scope) -> list[int]:
        """Return the ids of the passages that best match any terms of `text`."""
        return self._search(db, _tokenize_query(text), limit, scope)

    def search_phrases(self, db: Connection, phrases: Iterable[str], limit: int, scope: Scope) -> list[int]:
        """Return the ids of the best passages that contain any of `phrases`."""
        return self._search(db, [_normalize_text(phrase).strip() for phrase in phrases], limit, scope)

    def _search(self, db: Connection, terms: list[str], limit: int, scope: Scope) -> list[int]:
        terms = ['"' + term.replace('"', " ").replace("\0", " ") + '"' for term in dict.fromkeys(terms)]
        frequencies = sorted((self._get_frequency(db, term), term) for term in terms[:_MAX_QUERY_TERMS])
        selected_terms: list[str] = []
        posting_count = 0
        for frequency, term in frequencies:
            posting_count += frequency
            if selected_terms and posting_count > _MAX_POSTINGS:
                break
            if frequency:
                selected_terms.append(term)
        if not selected_terms:
            return []
        db.create_function("is_allowed", 1, scope.is_allowed)
        condition = "" if scope.is_unrestricted else "AND is_allowed(rowid)"
        sql = f"SELECT rowid FROM words WHERE words MATCH ? {condition} ORDER BY bm25(words), rowid LIMIT ?"
        return query_ids(db, sql, " OR ".join(selected_terms), limit)

    def _get_frequency(self, db: Connection, term: str) -> int:
        if term not in self._frequencies:
            if len(self._frequencies) >= _MAX_CACHED_TERMS:
                self._frequencies.clear()
            sql = "SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? LIMIT ?)"
            self._frequencies[term] = query_int(db, sql, term, _MAX_POSTINGS)
        return self._frequencies[term]


def _can_write_shadow_tables(db: Connection) -> bool:
    """Return False in SQLite's defensive mode, which some systems enable."""
    try:
        db.execute("DELETE FROM words_data WHERE FALSE")
    except sqlite3.OperationalError:
        return False
    return True


def _read_rows(db: Connection, passage_ids: Iterable[int]) -> Iterator[tuple[int, str]]:
    sql = """
        SELECT passage, title || ' ' || heading || ' ' || body || coalesce(' ' || keywords.text, '')
        FROM texts LEFT JOIN keywords USING (passage)
        WHERE passage IN (SELECT value FROM json_each(?)) ORDER BY passage
    """
    return ((row_id, _normalize_text(text)) for row_id, text in db.execute(sql, [encode_ids(passage_ids)]))


def _normalize_text(text: str) -> str:
    """Fold `text` for FTS5, and expand each run of an unspaced script into bigrams and unigrams."""
    return UNSPACED_RUN.sub(lambda run: f" {' '.join([*_make_bigrams(run[0]), *run[0]])} ", fold_text(text))


def _tokenize_query(query: str) -> list[str]:
    text = UNSPACED_RUN.sub(lambda run: f" {' '.join(_make_bigrams(run[0]) or [run[0]])} ", fold_text(query))
    return "".join(char if unicodedata.category(char)[0] in "LNM" else " " for char in text).split()


def _make_bigrams(text: str) -> list[str]:
    return [text[start : start + 2] for start in range(len(text) - 1)]
