"""First-stage retrieval: vector, keyword and filename search over the files that are not stale."""

import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from localthought.library.search import ranking
from localthought.library.search.freshness import Freshness, FreshnessChecker, get_citation_key
from localthought.library.search.ranking import Candidate, RetrievalResults
from localthought.library.store import documents, files
from localthought.library.store.database import Connection, encode_ids, query_ids
from localthought.library.store.keyword_index import KeywordSearch
from localthought.library.store.vector_index import Vectors, VectorSearch
from localthought.library.types import Query, Scope, Selection, Within
from localthought.text.normalize import fold_text
from localthought.text.scripts import WORD

_MAX_FILENAME_MATCHES = 5

type SearchIndexes = tuple[VectorSearch, KeywordSearch, FilenameSearch]
type _VectorLists = Sequence[list[Vectors]]


class CandidateRetriever:
    """Runs the searches of one call, inside one read transaction."""

    def __init__(
        self, db: Connection, indexes: SearchIndexes, checker: FreshnessChecker, within: Within
    ) -> None:
        self._db = db
        self._vector_search, self._keyword_search, self._filename_search = indexes
        self._checker = checker
        unmounted_directories = files.find_unmounted_directories(db)
        self._get_freshness = functools.cache(lambda file: checker.check_file(file, unmounted_directories))
        self._get_best_copy = functools.cache(self._find_best_copy)
        self._selected_files = files.select_files(db, within) if within else None
        self._page = within.page if isinstance(within, Selection) else None
        self._stale_paths: set[Path] = set()
        self.unreachable_paths: set[Path] = set()

    def retrieve(
        self,
        queries: Sequence[Query],
        query_vectors: _VectorLists,
        depth: int,
        included_ids: frozenset[int] | None = None,
    ) -> list[RetrievalResults]:
        """`included_ids`, if given, restricts the search to those passages of the selected files."""
        if self._selected_files is not None:
            content_ids = (file.content_id for file in self._selected_files)
            selected_ids = self._get_passage_ids(content_ids, self._page)
            included_ids = selected_ids if included_ids is None else selected_ids & included_ids
        scope = Scope(included_ids, frozenset(query_ids(self._db, "SELECT passage FROM unplaced")))
        results, is_complete = self._search(queries, query_vectors, depth, scope)
        self._checker.report_paths(self._stale_paths, Freshness.STALE)
        if not is_complete:
            # Passages of stale files displaced current ones from the top `depth`.
            scope = Scope(included_ids, scope.excluded_ids | self._find_stale_passage_ids())
            results, _ = self._search(queries, query_vectors, depth, scope)
        return results

    def _search(
        self, queries: Sequence[Query], query_vectors: _VectorLists, depth: int, scope: Scope
    ) -> tuple[list[RetrievalResults], bool]:
        matrix = np.vstack([np.stack(vectors) for vectors in query_vectors])
        dense_rankings = iter(self._vector_search.find_nearest(self._db, matrix, depth, scope))
        results, is_complete, get_candidate = [], True, functools.cache(self.find_candidate)
        for query, vectors in zip(queries, query_vectors, strict=True):
            id_rankings = [
                self._keyword_search.search_terms(self._db, ranking.build_query_text(query), depth, scope),
                self._keyword_search.search_phrases(self._db, ranking.extract_phrases(query), depth, scope),
                *(next(dense_rankings) for _ in vectors),
            ]
            rankings = [list(map(get_candidate, passage_ids)) for passage_ids in id_rankings]
            is_complete &= all(map(all, rankings))
            bm25, phrase, *dense = [list(filter(None, candidates)) for candidates in rankings]
            results.append(RetrievalResults(dense, bm25, phrase, self._match_filenames(query.text)))
        return results, is_complete

    def find_candidate(self, passage_id: int) -> Candidate | None:
        """Return the passage's first occurrence in the best citable file, or None if there is none."""
        sql = """
            SELECT content, document, section, page, min(position)
            FROM places WHERE passage = ?1 AND (?2 IS NULL OR page = ?2) GROUP BY content
        """
        rows = self._db.execute(sql, [passage_id, self._page])
        occurrences = [(*citation_key, row) for row in rows if (citation_key := self._get_best_copy(row[0]))]
        if not occurrences:
            return None
        _, _, path, (content_id, document, section, page, _) = min(occurrences)
        return self._load_candidate(path, passage_id, content_id, document, section, page)

    def _match_filenames(self, text: str) -> dict[Candidate, float]:
        """The score decreases with the number of matching files, since a common name is uninformative."""
        ratios = {} if self._page else self._filename_search.find_matches(text)
        if self._selected_files is not None and ratios:
            selected_paths = {file.path for file in self._selected_files}
            ratios = {path: ratio for path, ratio in ratios.items() if path in selected_paths}
        matches: dict[int | None, tuple[Candidate, float]] = {}
        sql = (
            "SELECT passage, content, document, section, page FROM places WHERE content = ? AND position = 0"
        )
        for path in list(ratios)[:_MAX_FILENAME_MATCHES]:
            file = files.get_file(self._db, path)
            if file and (row := self._db.execute(sql, [file.content_id]).fetchone()) and self._can_cite(file):
                score = (1 + ratios[path]) / 2 * min(1, _MAX_FILENAME_MATCHES / len(ratios))
                matches.setdefault(file.content_id, (self._load_candidate(path, *row), score))
        return dict(matches.values())

    def _load_candidate(
        self, path: Path, passage_id: int, content_id: int, document: int, section: int, page: int | None
    ) -> Candidate:
        sql = "SELECT title, heading, body FROM texts WHERE passage = ?"
        title, heading, text = self._db.execute(sql, [passage_id]).fetchone()
        document_key, section_key = (content_id, document), (content_id, section)
        record = documents.get_record(self._db, content_id, document)
        candidate = Candidate(passage_id, path, page, title, heading, text, document_key, section_key, record)
        return candidate.apply_record(record)

    def _find_best_copy(self, content_id: int) -> tuple[Freshness, int, Path] | None:
        citation_keys = [
            get_citation_key(file, self._get_freshness(file))
            for file in files.list_files(self._db, "content = ?", content_id)
            if (self._selected_files is None or file in self._selected_files) and self._can_cite(file)
        ]
        return min(citation_keys, default=None)

    def _can_cite(self, file: files.FileRecord) -> bool:
        """Also record the path if `file` is stale or unreachable."""
        if (freshness := self._get_freshness(file)) is Freshness.STALE:
            self._stale_paths.add(file.path)
        elif freshness is Freshness.UNREACHABLE:
            self.unreachable_paths.add(file.path)
        return freshness is not Freshness.STALE

    def _find_stale_passage_ids(self) -> frozenset[int]:
        """Return the passages that occur only in stale files."""
        records = files.list_indexed_files(self._db) if self._selected_files is None else self._selected_files
        citable_ids = {file.content_id for file in records if self._get_freshness(file) != Freshness.STALE}
        passage_ids = self._get_passage_ids({file.content_id for file in records} - citable_ids)
        sql = "SELECT passage, content FROM places WHERE passage IN (SELECT value FROM json_each(?))"
        rows = self._db.execute(sql, [encode_ids(passage_ids)])
        return passage_ids - {passage_id for passage_id, content_id in rows if content_id in citable_ids}

    def _get_passage_ids(self, content_ids: Iterable[int | None], page: int | None = None) -> frozenset[int]:
        sql = """
            SELECT passage FROM places
            WHERE content IN (SELECT value FROM json_each(?1)) AND (?2 IS NULL OR page = ?2)
        """
        return frozenset(query_ids(self._db, sql, encode_ids(filter(None, content_ids)), page))


class FilenameSearch:
    """Valid for one revision of a library. Names are in no stored index, so a rename changes no passage."""

    def __init__(self, db: Connection) -> None:
        rows = db.execute("SELECT path FROM files JOIN contents ON content = id WHERE skipped IS NULL")
        paths = (os.fsdecode(path) for (path,) in rows)
        self._names = {path: fold_text(path.rpartition(os.sep)[2]) for path in paths}

    def find_matches(self, query: str) -> dict[Path, float]:
        """Return the files whose names contain every term of `query`, with the matched fraction of each."""
        terms = [words for term in fold_text(query).split() if (words := _split_words(term))]
        query_words = [word for words in terms for word in words]
        longest_word = max(query_words, key=len, default=os.sep)
        ratios = {
            Path(path): min(1.0, len(query_words) / max(1, len(_split_words(Path(name).stem))))
            for path, name in self._names.items()
            if longest_word in name
            if all(ranking.contains_phrase(name.replace("_", " "), words) for words in terms)
        }
        return dict(sorted(ratios.items(), key=lambda item: (-item[1], item[0])))


def _split_words(folded_text: str) -> list[str]:
    return WORD.findall(folded_text.replace("_", " "))
