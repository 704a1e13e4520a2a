"""Nearest-neighbour search over hnswlib segments, which cache SQLite's vectors and are rebuilt if corrupt.

Each segment is over 16 times as large as all later ones together, so a search visits few graphs and most
insertions go into a small one. The newest passages, the tail, are in no segment and are searched exactly.
"""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

import hnswlib
import numpy as np
from numpy.typing import NDArray

from localthought.library.errors import make_corruption_error
from localthought.library.store import hnsw_file
from localthought.library.store.database import Connection, Database, encode_ids, query_int
from localthought.library.types import Scope
from localthought.progress import Reporter
from localthought.system import hardware

_EF_CONSTRUCTION = 128
_EF_SEARCH = 320
_SEGMENT_SIZE_RATIO = 16
_MAX_TAIL_VECTORS = 4096
_MAX_ERASED_FRACTION = 0.2
_INSERT_BATCH_SIZE = 4096
_MIN_CHECKPOINT_VECTORS = 32_768
# Graph search is slow and has low recall under a selective filter.
_MAX_EXACT_SEARCH_VECTORS = 32_768

type Vectors = NDArray[np.float32]
type Ids = NDArray[np.int64]
type _Neighbours = tuple[Ids, Vectors]
"""Passage ids and their similarities, with one row for each query."""


@dataclass(frozen=True)
class Segment:
    id: int
    last_passage_id: int
    node_count: int
    erased_count: int
    checksum: int
    signature: str

    @property
    def live_count(self) -> int:
        return self.node_count - self.erased_count

    def get_path(self, directory: Path) -> Path:
        return directory / f"{self.id}.hnsw"

    def is_intact(self, directory: Path) -> bool:
        """hnswlib does not validate its file, and an invalid link would crash the process."""
        path = self.get_path(directory)
        try:
            is_unmodified = hnsw_file.get_signature(path) == self.signature
            return is_unmodified or hnsw_file.compute_checksum(path) == self.checksum
        except OSError, ValueError:
            return False

    def load_graph(self, directory: Path, dimension: int, spare_capacity: int = 0) -> Any:
        graph, encoded_path = hnswlib.Index("ip", dimension), hnsw_file.encode_path(self.get_path(directory))
        graph.load_index(encoded_path, max_elements=self.node_count + spare_capacity)
        return graph


class VectorSearch:
    """Valid for one revision of a library. It reuses the graphs of `previous` that are still current."""

    def __init__(self, db: Connection, directory: Path, previous: VectorSearch | None = None) -> None:
        segments = list_segments(db)
        cached_graphs = {}
        if previous:
            cached_graphs = {key: graph for key, graph in previous._graphs.items() if key in segments}
            previous._graphs.clear()  # Frees a replaced graph before its successor is loaded.
        self._graphs: dict[Segment, Any] = {}
        last_passage_id = 0
        for segment in segments:
            if segment not in cached_graphs and not segment.is_intact(directory):
                break
            graph = cached_graphs.get(segment) or segment.load_graph(directory, get_dimension(db))
            graph.set_ef(_EF_SEARCH)
            self._graphs[segment] = graph
            last_passage_id = segment.last_passage_id
        self.is_damaged = len(self._graphs) < len(segments)
        self._tail = read_vectors_after(db, last_passage_id)

    def find_nearest(self, db: Connection, queries: Vectors, limit: int, scope: Scope) -> list[list[int]]:
        """For each query, return up to `limit` passage ids by descending similarity."""
        if scope.included_ids is not None and len(scope.included_ids) <= _MAX_EXACT_SEARCH_VECTORS:
            results = [_search_exactly(*read_vectors(db, sorted(scope.included_ids)), queries, scope)]
        else:
            try:
                results = [self._search_graph(segment, queries, limit, scope) for segment in self._graphs]
                results.append(_search_exactly(*self._tail, queries, scope))
            except RuntimeError:  # hnswlib found fewer than k nodes.
                results = [_search_exactly(*read_vectors_after(db, 0), queries, scope)]
        ids, similarities = (np.hstack(arrays) for arrays in zip(*results, strict=True))
        return [_select_top_ids(*row, limit) for row in zip(ids, similarities, strict=True)]

    def _search_graph(self, segment: Segment, queries: Vectors, limit: int, scope: Scope) -> _Neighbours:
        predicate = None if scope.is_unrestricted else scope.is_allowed
        top_k = min(limit, segment.live_count)
        ids, distances = self._graphs[segment].knn_query(queries, top_k, num_threads=1, filter=predicate)
        return ids.astype(np.int64), 1 - distances


def list_segments(db: Connection) -> list[Segment]:
    return [Segment(*row) for row in db.execute("SELECT * FROM segments ORDER BY last_passage")]


def get_dimension(db: Connection) -> int:
    return query_int(db, "SELECT dimension FROM library")


def read_vectors_after(db: Connection, passage_id: int, limit: int = -1) -> tuple[Ids, Vectors]:
    return _query_vectors(db, "id > ? ORDER BY id LIMIT ?", passage_id, limit)


def read_vectors(db: Connection, passage_ids: Sequence[int]) -> tuple[Ids, Vectors]:
    return _query_vectors(db, "id IN (SELECT value FROM json_each(?)) ORDER BY id", encode_ids(passage_ids))


def update_segments(database: Database, reporter: Reporter) -> None:
    """Rebuild corrupt or heavily erased segments, and insert the tail if it is large enough."""
    with database.write() as db:
        segments = _verify_segments(db, database, reporter)
        last_passage_id = segments[-1].last_passage_id if segments else 0
        db.execute("DELETE FROM segments WHERE last_passage > ?", [last_passage_id])
        tail_count = query_int(db, "SELECT count(*) FROM passages WHERE id > ?", last_passage_id)
    _delete_unreferenced_files(database)

    for index, segment in enumerate(segments):
        newer_count = tail_count + sum(newer.live_count for newer in segments[index + 1 :])
        if newer_count * _SEGMENT_SIZE_RATIO >= segment.node_count:
            _extend_segment(database, segment, segment.last_passage_id, reporter)
            return
    if tail_count >= (_MAX_TAIL_VECTORS if segments else 1):
        _extend_segment(database, None, last_passage_id, reporter)


def erase_vectors(database: Database, passage_ids: Sequence[int]) -> None:
    """Zero these vectors in the segment files. hnswlib would only flag them, and rewrite the whole file."""
    _delete_unreferenced_files(database)
    with database.write(exclusive=True) as db:
        previous_id = 0
        for segment in list_segments(db):
            labels = [label for label in passage_ids if previous_id < label <= segment.last_passage_id]
            previous_id = segment.last_passage_id
            path = segment.get_path(database.directory)
            if labels and segment.is_intact(database.directory):
                count, delta = hnsw_file.zero_vectors(path, segment.node_count, get_dimension(db), labels)
                segment = replace(segment, erased_count=segment.erased_count + count)
                _upsert_segment(db, replace(segment, checksum=segment.checksum + delta), path)
            elif labels:
                path.unlink(missing_ok=True)


def _verify_segments(db: Connection, database: Database, reporter: Reporter) -> list[Segment]:
    """Return the segments before the first one that needs a rebuild, and update their stored signatures."""
    segments = []
    for segment in list_segments(db):
        path = segment.get_path(database.directory)
        if not segment.is_intact(database.directory):
            reporter.report_message(f"The vector file {path} is missing or damaged; rebuilding it.")
            break
        if segment.erased_count > segment.node_count * _MAX_ERASED_FRACTION:
            break
        if hnsw_file.get_signature(path) != segment.signature:
            _upsert_segment(db, segment, path)
        segments.append(segment)
    return segments


def _extend_segment(database: Database, segment: Segment | None, last_id: int, reporter: Reporter) -> None:
    """Insert all passages after `last_id` into `segment`, or into a new one if it is None."""
    with database.read() as db:
        dimension = get_dimension(db)
        vector_count = query_int(db, "SELECT count(*) FROM passages WHERE id > ?", last_id)
    if segment:
        graph = segment.load_graph(database.directory, dimension, vector_count)
    else:
        graph = hnswlib.Index("ip", dimension)
        graph.init_index(vector_count, M=hnsw_file.LINKS_PER_NODE, ef_construction=_EF_CONSTRUCTION)
    # Parallel insertion makes the graph nondeterministic, so it is used only for large inputs.
    graph.set_num_threads(hardware.count_usable_cores() if vector_count > _INSERT_BATCH_SIZE else 1)

    with reporter.track_progress("Linking vectors", vector_count, "passages") as advance:
        while graph.element_count < graph.max_elements:
            previous_id, last_id = last_id, _insert_until_checkpoint(database, graph, last_id, advance)
            if last_id == previous_id:
                raise make_corruption_error(database.directory, "some passages have no vector")
            segment = _save_segment(database, graph, segment, last_id)


def _insert_until_checkpoint(
    database: Database, graph: Any, last_id: int, advance: Callable[[int], None]
) -> int:
    """Return the id of the last inserted passage. Checkpoints let a killed run keep most of its work."""
    for _ in range(0, max(_MIN_CHECKPOINT_VECTORS, graph.element_count // 3), _INSERT_BATCH_SIZE):
        with database.read() as db:
            ids, vectors = read_vectors_after(db, last_id, _INSERT_BATCH_SIZE)
        if not len(ids):
            break
        graph.add_items(vectors, ids)
        last_id = int(ids[-1])
        advance(len(ids))
    return last_id


def _save_segment(database: Database, graph: Any, previous: Segment | None, last_id: int) -> Segment:
    """Write `graph` to a new file, as a segment that replaces `previous` and all later ones."""
    with database.read() as db:
        segment_id = query_int(db, "SELECT seq FROM sqlite_sequence WHERE name = 'segments'") + 1
    erased_count = previous.erased_count if previous else 0
    segment = Segment(segment_id, last_id, graph.element_count, erased_count, checksum=0, signature="")
    path = segment.get_path(database.directory)
    try:
        hnsw_file.save_graph(graph, path)
        segment = replace(segment, checksum=hnsw_file.compute_checksum(path))
        with database.write() as db:
            if previous:
                db.execute("DELETE FROM segments WHERE last_passage >= ?", [previous.last_passage_id])
            _upsert_segment(db, segment, path)
    finally:
        _delete_unreferenced_files(database)
    return segment


def _upsert_segment(db: Connection, segment: Segment, path: Path) -> None:
    """Store `segment` with the current signature of its file at `path`."""
    row = astuple(replace(segment, signature=hnsw_file.get_signature(path)))
    db.execute("INSERT OR REPLACE INTO segments VALUES (?, ?, ?, ?, ?, ?)", row)


def _delete_unreferenced_files(database: Database) -> None:
    with database.read() as db:
        referenced_paths = {segment.get_path(database.directory) for segment in list_segments(db)}
    for path in set(database.directory.glob("*.hnsw")) - referenced_paths:
        path.unlink()


def _query_vectors(db: Connection, condition: str, *parameters: object) -> tuple[Ids, Vectors]:
    ids, buffer = [], bytearray()
    sql = f"SELECT id, vector FROM passages CROSS JOIN vectors ON passage = id WHERE {condition}"
    for passage_id, vector in db.execute(sql, parameters):
        ids.append(passage_id)
        buffer += vector
    return np.array(ids, np.int64), np.frombuffer(buffer, "<f4").reshape(len(ids), get_dimension(db))


def _search_exactly(ids: Ids, vectors: Vectors, queries: Vectors, scope: Scope) -> _Neighbours:
    # One query at a time: the rounding of a matrix product depends on the batch size.
    similarities = np.stack([vectors @ query for query in queries])
    if not scope.is_unrestricted:
        mask = np.fromiter(map(scope.is_allowed, ids.tolist()), bool, len(ids))
        ids, similarities = ids[mask], similarities[:, mask]
    return np.broadcast_to(ids, similarities.shape), similarities


def _select_top_ids(ids: Ids, similarities: Vectors, limit: int) -> list[int]:
    if len(ids) > limit:
        mask = similarities >= np.partition(similarities, -limit)[-limit]
        ids, similarities = ids[mask], similarities[mask]
    return [int(passage_id) for passage_id in ids[np.lexsort((ids, -similarities))[:limit]]]
