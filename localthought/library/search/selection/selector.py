"""Matches one query against the records of a library's files.

A phrase names a file if the file's record has it, and it is specific to such files: most passages that
mention it are theirs, or it comes with the year in their path. Unless it is a whole name of several words
or has a number, the embedder must also judge it to be a proper name.
"""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from localthought.library.search.selection import records
from localthought.library.search.selection.missing import (
    find_missing_files,
    find_missing_names,
    find_missing_years,
)
from localthought.library.search.selection.query import MIN_LABEL_SCORE, MIN_NAME_SCORE, QueryWords
from localthought.library.search.selection.records import PathIndex, PathMatch
from localthought.library.store import files
from localthought.library.store.database import Connection
from localthought.library.types import SelectedDocument, Selection

_MAX_SELECTED_FILES = 200
_MIN_CONCENTRATION = 0.5
_MIN_LABEL_MENTIONS = 10
_MIN_CONFIDENCE = 0.6
_BODY_WEIGHT = 0.5
# Constant, so that of two reports the later one comes first: it also has the earlier figures.
_YEAR_WEIGHT = 2.0


@dataclass
class _Match:
    """What a file's record has in common with the query, by the indexes of the query's words."""

    weights: dict[int, float] = field(default_factory=dict)
    naming_words: set[int] = field(default_factory=set)
    year_words: set[int] = field(default_factory=set)
    year_rank: int = 0
    """The latest year that the path and the query share, or else minus the distance between their years."""
    newest_year: int = 0
    """The latest year in the path, or 0."""
    path: Path | None = None

    def compute_score(self, excluded_words: set[int]) -> float:
        return round(sum(weight for index, weight in self.weights.items() if index not in excluded_words), 6)


class DocumentSelector:
    """Runs inside one read transaction. `has_similar_documents` enables matching openings."""

    def __init__(
        self, db: Connection, paths: PathIndex, query: QueryWords, has_similar_documents: bool
    ) -> None:
        self._db, self._paths, self._query = db, paths, query
        self._has_similar_documents = has_similar_documents
        self._matches: dict[int, _Match] = defaultdict(_Match)
        self._name_spans: list[range] = []

    def select_documents(self) -> Selection:
        path_matches = list(self._paths.find_matches(self._query.words))
        if missing := list(find_missing_files(self._query, self._paths, path_matches)):
            return Selection(missing=(self._query.get_text(missing[0]),))
        self._match_paths(path_matches)
        if self._has_similar_documents:
            self._match_openings()
        groups = self._group_best_matches()
        selected = {content_id: self._matches[content_id] for group in groups for content_id in group}
        matched = {index for match in selected.values() for index in (*match.weights, *match.naming_words)}
        if missing := list(self._find_missing_years(selected.values())):
            return Selection(missing=tuple(map(self._query.get_text, missing)))
        missing = list(find_missing_names(self._query, selected, matched, self._has_similar_documents))
        # The suffix of an unknown name, such as "Foods Inc", is no evidence for a file that has the suffix.
        unmatched = {
            index
            for span in missing
            for index in span
            if index not in matched or (span[0] not in matched and self._query.is_name(span[0]))
        }
        confidence = len(matched - unmatched) / (len(matched | unmatched) or 1)
        if missing and confidence < _MIN_CONFIDENCE:
            return Selection(missing=tuple(map(self._query.get_text, missing)))
        naming_words = self._extend_to_names(matched)
        is_path_only = any(self._is_path_only(content_id, match) for content_id, match in selected.items())
        is_long = any(records.is_long_document(self._db, content_id) for content_id in selected)
        # The passages of a short document that shows its own name rank well without a selection.
        if not (is_long or is_path_only or self._query.page) or not 0 < len(selected) <= _MAX_SELECTED_FILES:
            return Selection()
        paths = (match.path for match in selected.values() if match.path)
        has_file_name = any(path.name.lower() in self._query.text.lower() for path in paths)
        return Selection(
            documents=tuple(
                self._describe_file(content_id, confidence / len(group))
                for group in groups
                for content_id in group
            ),
            page=self._query.page,
            naming_words=frozenset(self._query.words[index].text for index in naming_words),
            type_phrases=tuple(self._query.find_type_phrases(naming_words)),
            has_similar_documents=self._has_similar_documents,
            is_path_only=is_path_only,
            is_exclusive=is_long or has_file_name or bool(self._query.page),
            partial_match_ids=frozenset(key for key, match in self._matches.items() if match.naming_words),
        )

    def _match_paths(self, path_matches: list[PathMatch]) -> None:
        content_ids: dict[str, set[int]] = defaultdict(set)
        for path_match in path_matches:
            for term in path_match.terms:
                content_ids[term].add(path_match.content_id)
        get_concentration = functools.cache(
            lambda term, phrase: self._query.get_concentration(phrase, content_ids[term])
        )
        years = [
            int(term)
            for word in self._query.words
            for term in records.split_terms(word.text)
            if records.is_year(term)
        ]
        for path_match in path_matches:
            match = _Match(
                naming_words=self._find_naming_words(path_match, get_concentration), path=path_match.path
            )
            for term, indexes in path_match.terms.items():
                rarity = math.log(1 + self._paths.file_count / self._paths.count_files(term))
                weight = _YEAR_WEIGHT if records.is_year(term) else rarity
                for index in indexes:
                    if index in match.naming_words or not self._query.words[index].text.isalpha():
                        match.weights[index] = match.weights.get(index, 0) + weight
                match.year_words |= indexes if records.is_year(term) else set()
            # Adjacent words are one name, which tells "Ida Roth and Max Lund" from "Ida Lund".
            for index in match.naming_words & match.weights.keys():
                match.weights[index] += index + 1 in match.naming_words and self._query.are_joined(index)
            path_years = [int(term) for name in path_match.names for term in name if records.is_year(term)]
            ranks = (year if year == other else -abs(year - other) for year in years for other in path_years)
            match.year_rank, match.newest_year = max(ranks, default=0), max(path_years, default=0)
            if sum(match.weights.values()) > sum(self._matches[path_match.content_id].weights.values()):
                self._matches[path_match.content_id] = match

    def _find_naming_words(
        self, match: PathMatch, get_concentration: Callable[[str, str], float]
    ) -> set[int]:
        pattern = rf"(?<![a-z0-9]){re.escape(match.path.name)}(?![a-z0-9])"
        if match.path.suffix and (found := re.search(pattern, self._query.text, re.IGNORECASE)):
            # The directories that are written before the name choose among files of the same name.
            directories = re.search(r"(?:[^\s/\\]+[/\\])*$", self._query.text[: found.start()])
            return set(self._query.find_span(found.start(), found.end())).union(
                *(
                    match.terms.get(term, ())
                    for term in records.split_terms(directories[0] if directories else "")
                )
            )
        whole_names = [name for name in match.names if name and match.terms.keys() >= set(name)]
        has_year = any(map(records.is_year, match.terms))
        naming_terms: set[str] = set()
        for name in whole_names:
            # Several terms name a file in any order, if one is a number or they are a proper name.
            has_number, phrase = any(map(str.isdigit, name)), " ".join(name)
            if len(name) > 1 and not "".join(name).isdigit() and (has_number or self._query.is_label(phrase)):
                naming_terms.update(name)
        for term, indexes in match.terms.items():
            if len(term) < 2 or term.isdigit() or self._paths.count_files(term) == self._paths.file_count > 1:
                continue
            phrase = self._query.get_phrase(next(self._query.split_runs(indexes)))
            if get_concentration(term, phrase) >= _MIN_CONCENTRATION:
                is_whole = any(term in name and len(name) > 1 for name in whole_names)
                is_naming = (
                    (is_whole and get_concentration(term, phrase) == 1)
                    or has_year
                    or self._query.is_label(phrase)
                )
            else:
                is_naming = (
                    has_year and self._query.count_passages(phrase) <= self._query.max_specific_passages
                )
            naming_terms |= {term} if is_naming else set()
        # A mailbox is searched by its messages' senders, dates and threads instead.
        if not naming_terms or records.is_mail(self._db, match.content_id):
            return set()
        return set[int]().union(*(match.terms[term] for term in naming_terms))

    def _match_openings(self) -> None:
        path_words = set[int]().union(*(match.naming_words for match in self._matches.values()))
        for index, word in enumerate(self._query.words):
            if word.text.isdigit() or self._query.is_frequent_word(word.text):
                continue
            content_ids = self._query.find_openings(word.text)
            if not 0 < len(content_ids) <= self._query.max_rare_files:
                continue
            if not self._query.is_rare(word) and not (
                self._query.get_concentration(word.text, content_ids) >= _MIN_CONCENTRATION
                and self._query.is_name(index)
            ):
                continue
            span = self._query.extend_span(index)
            named_ids = self._query.find_openings(phrase := self._query.get_phrase(span))
            if self._query.get_concentration(phrase, named_ids) < _MIN_CONCENTRATION:
                continue
            is_frequent = self._query.count_passages(phrase) >= _MIN_LABEL_MENTIONS
            is_naming = self._query.is_label(phrase, MIN_LABEL_SCORE if is_frequent else MIN_NAME_SCORE)
            # A low-scoring name selects no file, but it can choose among the files that another name selects.
            if not (is_naming or self._query.is_name(index)):
                continue
            self._name_spans.append(span)
            weight = math.log(1 + self._paths.file_count / len(content_ids))
            for content_id, mention in (self._query.find_mentions(word.text) or {}).items():
                if index in path_words and not mention.is_in_opening:
                    continue
                match = self._matches[content_id]
                match.weights.setdefault(index, weight * (1 if mention.is_in_opening else _BODY_WEIGHT))
                if is_naming and content_id in named_ids and not records.is_mail(self._db, content_id):
                    match.naming_words.add(index)

    def _group_best_matches(self) -> list[list[int]]:
        """Take the files that match best, and repeat while another has a name or year that they lack."""
        groups: list[list[int]] = []
        explained: set[int] = set()
        used_names: set[int] = set()
        while True:
            # A word that adjoins an explained one is part of the same name, so it names no other file.
            adjoining = {
                i + step
                for i in self._extend_to_names(explained)
                for step in (-1, 1)
                if self._query.are_joined(min(i, i + step))
            }
            scores = {
                content_id: (match.compute_score(used_names), match.year_rank)
                for content_id, match in self._matches.items()
                if match.naming_words - explained - adjoining
                or (match.naming_words and match.year_words - explained)
            }
            if not scores:
                return groups
            best = self._matches[max(scores, key=scores.__getitem__)]
            best_score = max(scores.values())
            tied = (content_id for content_id, score in scores.items() if score == best_score)
            groups.append([key for key in tied if self._matches[key].weights.keys() == best.weights.keys()])
            used_names |= {index for index in best.naming_words if self._query.words[index].text.isalpha()}
            explained |= best.weights.keys() | best.naming_words | best.year_words

    def _find_missing_years(self, selected: Collection[_Match]) -> Iterator[range]:
        newest_years = [match.newest_year for match in selected]
        if newest_years and all(newest_years):
            naming_words = set[int]().union(*(match.naming_words for match in selected))
            yield from find_missing_years(self._query, naming_words, max(newest_years))

    def _describe_file(self, content_id: int, confidence: float) -> SelectedDocument:
        match = self._matches[content_id]
        path = match.path or min(file.path for file in files.list_files(self._db, "content = ?", content_id))
        spans = self._query.split_runs(self._extend_to_names(match.weights.keys() | match.naming_words))
        name = ", ".join(dict.fromkeys(map(self._query.get_text, spans)))
        return SelectedDocument(path, name, round(confidence, 2))

    def _extend_to_names(self, indexes: set[int]) -> set[int]:
        return indexes.union(*(span for span in self._name_spans if indexes.intersection(span)))

    def _is_path_only(self, content_id: int, match: _Match) -> bool:
        """Return whether a naming word is not in the file's text, so that no passage ranking can use it."""
        mentions = (self._query.find_mentions(self._query.words[index].text) for index in match.naming_words)
        return any(by_content is not None and content_id not in by_content for by_content in mentions)
