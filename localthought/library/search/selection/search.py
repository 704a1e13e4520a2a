"""Selects documents for a query, and searches inside them."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from localthought.library.encoder_cache import EncoderCache
from localthought.library.search.phrases import split_words
from localthought.library.search.searcher import MAX_QUERY_CHARS, Searcher
from localthought.library.search.selection import records
from localthought.library.search.selection.query import PAGE_NUMBER, QueryWords
from localthought.library.search.selection.selector import DocumentSelector
from localthought.library.search.selection.widening import widen_best_hit
from localthought.library.store import files
from localthought.library.store.database import Database, get_revision
from localthought.library.types import Hit, Query, Selection, format_reranker_input
from localthought.text.normalize import fold_text, replace_surrogates
from localthought.text.numbers import expand_dates_and_amounts

# A possessive ending, the period of an abbreviation, or the separator before the next name.
_NAME_ENDING = re.compile(r"^(?:['’]s\b|\.(?!\d))?(?:\s*[-/&,](?!\w))?")


class SelectionSearcher:
    def __init__(self, database: Database, encoders: EncoderCache, searcher: Searcher) -> None:
        self._database = database
        self._encoders = encoders
        self._searcher = searcher
        self._indexes: tuple[bytes, records.PathIndex, records.SimilarityProbe] | None = None

    def select_documents(self, text: str) -> Selection:
        text = replace_surrogates(text.strip()[:MAX_QUERY_CHARS])
        if not text or not (embedder := self._encoders.get_embedder()):
            return Selection()
        [vector] = embedder.embed_queries([text])
        with self._searcher.open_vector_search(embedder) as (db, vector_search):
            if self._indexes is None or self._indexes[0] != get_revision(db):
                self._indexes = (
                    get_revision(db),
                    records.PathIndex(db),
                    records.SimilarityProbe(vector_search),
                )
            _, path_index, probe = self._indexes
            query = QueryWords(db, text, path_index.file_count, self._searcher.get_classifier(embedder))
            has_similar_documents = probe.has_similar_documents(db, vector)
            return DocumentSelector(db, path_index, query, has_similar_documents).select_documents()

    def search(self, queries: Sequence[Query], top_k: int, selection: Selection) -> list[list[Hit]]:
        """A later hop, which has a thought, may also find passages outside an exclusive selection."""
        if selection.missing:
            return [[] for _ in queries]
        inner_queries = [replace(query, text=remove_naming_words(query.text, selection)) for query in queries]
        results = [self._searcher.search(inner_queries, top_k, part) for part in _split_selection(selection)]
        hit_lists = [
            _merge_hits(sorted(parts, key=_get_best_score, reverse=True), top_k)
            for parts in zip(*results, strict=True)
        ]
        if len(selection.documents) == 1 and not selection.page:
            with self._database.read() as db:
                hit_lists = [widen_best_hit(db, hits, top_k) for hits in hit_lists]
        if hops := [
            index for index, query in enumerate(queries) if query.thought or not selection.is_exclusive
        ]:
            outer_results = self._searcher.search([queries[index] for index in hops], top_k, ())
            for index, hits in zip(hops, outer_results, strict=True):
                outer_hits = self._filter_hops(hits, selection, queries[index].thought)
                hit_lists[index] = _merge_hits([hit_lists[index], outer_hits], top_k)
        return hit_lists

    def _filter_hops(self, hits: Sequence[Hit], selection: Selection, thought: str) -> list[Hit]:
        """Keep the hits from other files that `thought` names, or that do not resemble the selected ones."""
        selected_paths, kept = {document.path for document in selection.documents}, []
        # A thought that also matches a selected file, such as by one of its parties, names no other.
        named_paths = {document.path for document in self.select_documents(thought).documents}
        named_paths = set() if named_paths & selected_paths else named_paths
        with self._database.read() as db:
            for hit in hits:
                file = files.get_file(db, hit.path)
                if not file or not file.content_id or hit.path in selected_paths:
                    continue
                text = fold_text(format_reranker_input(hit))
                is_sibling = any(
                    hit.path.name == path.name or hit.path.with_stem(path.stem) == path
                    for path in selected_paths
                )
                has_name = all(word in text for word in selection.naming_words)
                if hit.path in named_paths or not (
                    file.content_id in selection.partial_match_ids
                    or (selection.has_similar_documents and records.is_long_document(db, file.content_id))
                    or (selection.is_path_only and is_sibling and not has_name)
                ):
                    kept.append(hit)
        return kept


def remove_naming_words(text: str, selection: Selection) -> str:
    """Return the query for the passages of the selected files, or `text` if it has no other word."""
    remainder = expand_dates_and_amounts(PAGE_NUMBER.sub(" ", text) if selection.page else text)
    for phrase in selection.type_phrases:
        remainder = remainder.replace(phrase, "", 1)
    words = split_words(remainder)
    naming_words = [word for word in words if word.text in selection.naming_words]
    for word in reversed(naming_words):
        remainder = remainder[: word.start] + _NAME_ENDING.sub("", remainder[word.end :])
    return " ".join(remainder.split()) if len(naming_words) < len(words) else text


def _split_selection(selection: Selection) -> list[Selection]:
    """Return one selection for each name, so that each side of a comparison gets its own best passages."""
    groups = groupby(selection.documents, lambda document: document.name)
    return [replace(selection, documents=tuple(group)) for _, group in groups]


def _get_best_score(hits: Sequence[Hit]) -> float:
    return max((hit.score for hit in hits), default=-math.inf)


def _merge_hits(hit_lists: Sequence[Sequence[Hit]], top_k: int) -> list[Hit]:
    """Give half of `top_k` to the lists in equal parts, and the rest to the best remaining scores."""
    reserved_count = math.ceil(top_k / (2 * len(hit_lists)))
    if len(hit_lists) == 1:
        return list(hit_lists[0])
    reserved = [hits[rank] for rank in range(reserved_count) for hits in hit_lists if rank < len(hits)]
    remaining = sorted(
        (hit for hits in hit_lists for hit in hits[reserved_count:]), key=lambda hit: -hit.score
    )
    # A passage that two files share has one id, which can stand for only one of them.
    by_id: dict[int, Hit] = {}
    for hit in (*reserved, *remaining):
        by_id.setdefault(hit.id, hit)
    return list(by_id.values())[:top_k]
