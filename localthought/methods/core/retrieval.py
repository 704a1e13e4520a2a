"""Retrieval within the documents that were selected for one question."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Protocol

from localthought.library.types import CorpusSize, Hit, Query, Selection, Within
from localthought.methods.core.recorder import RunRecorder


class Retriever(Protocol):
    """The part of `Library` that methods depend on."""

    def select_documents(self, text: str) -> Selection: ...

    def search(self, queries: Sequence[Query], top_k: int, within: Within = ()) -> list[list[Hit]]: ...

    def score_pairs(self, pairs: Sequence[tuple[str, str]]) -> list[float]: ...

    def get_corpus_size(self, within: Within = ()) -> CorpusSize: ...

    def iter_passages(self, within: Within = ()) -> Iterator[list[Hit]]: ...


@dataclass(frozen=True)
class LibraryRetriever:
    """Searches the files of `library` that `within` selects."""

    library: Retriever
    within: Within
    recorder: RunRecorder

    @property
    def selection(self) -> Selection:
        return self.within if isinstance(self.within, Selection) else Selection()

    def search(self, queries: Sequence[Query], top_k: int) -> list[list[Hit]]:
        with self.recorder.measure_time():
            results = self.library.search(queries, top_k, self.within)
        return [list(map(self._add_document_name, hits)) for hits in results]

    def score_pairs(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """Return the reranker's logit for each pair of query and text."""
        with self.recorder.measure_time():
            return self.library.score_pairs(pairs)

    def get_scope_size(self) -> CorpusSize | None:
        return self.library.get_corpus_size(() if self.selection.missing else self.within)

    def iterate_files(self) -> Iterator[Iterable[Hit]]:
        return self.library.iter_passages(self.within)

    def _add_document_name(self, hit: Hit) -> Hit:
        """A clause rarely names its parties, so without this a model cannot tell whose clause it reads."""
        names = (document.name for document in self.selection.documents if document.path == hit.path)
        if (name := next(names, None)) is None:
            return hit
        title = hit.title
        if name.casefold() not in title.casefold():
            title = name if title == hit.path.stem else f"{name}: {title}"
        return replace(
            hit, title=f"{title} ({hit.path.name})" if name in self.selection.ambiguous_names else title
        )


@dataclass(frozen=True)
class ContextRetriever:
    """Returns all of `passages` for every query. It is empty for a question without documents."""

    passages: Sequence[Hit]

    def search(self, queries: Sequence[Query], top_k: int) -> list[list[Hit]]:
        return [list(self.passages) for _ in queries]

    def get_scope_size(self) -> CorpusSize | None:
        paths = {hit.path for hit in self.passages}
        return CorpusSize(len(self.passages), len(paths)) if paths else None

    def iterate_files(self) -> Iterator[Iterable[Hit]]:
        return (hits for _, hits in groupby(self.passages, lambda hit: hit.path))


type ScopedRetriever = LibraryRetriever | ContextRetriever


def exclude_hits(hits: Sequence[Hit], excluded: Sequence[Hit]) -> list[Hit]:
    excluded_ids = {hit.id for hit in excluded}
    return [hit for hit in hits if hit.id not in excluded_ids]
