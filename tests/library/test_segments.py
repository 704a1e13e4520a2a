"""The hnswlib segments: merging, erasure, and rebuilding from SQLite."""

import shutil

import numpy as np
import pytest

from localthought.errors import LibraryError
from localthought.library.store import vector_index
from localthought.library.store.database import Database
from localthought.library.types import Scope
from tests.library.support import BagOfWordsEmbedder, StubEncoderLibrary, generate_text, write_files


@pytest.fixture
def populated_library(library, docs):
    library.index([write_files(docs, {f"{index}.txt": generate_text(index, 40) for index in range(10)})])
    return library


def measure_recall(library, scope):
    queries = np.stack([library.embedder.embed_text(generate_text(f"query {index}")) for index in range(30)])
    with Database(library.directory).read() as db:
        results = vector_index.VectorSearch(db, library.directory).find_nearest(db, queries, 10, scope)
        ids, vectors = vector_index.read_vectors_after(db, 0)
    exact = [
        [passage_id for passage_id in ids[np.argsort(-vectors @ query)] if scope.is_allowed(passage_id)][:10]
        for query in queries
    ]
    return np.mean(
        [
            len({*actual} & {*expected}) / len(expected)
            for actual, expected in zip(results, exact, strict=True)
        ]
    )


def test_adding_or_deleting_one_file_rebuilds_no_segment(populated_library, docs):
    (segment,) = populated_library.list_segments()
    populated_library.index([write_files(docs, {"new.txt": generate_text("new", 3)})])
    assert populated_library.list_segments() == [segment]
    assert populated_library.search_hits(generate_text("new"))[0].path.name == "new.txt"
    (docs / "3.txt").unlink()
    populated_library.index([docs])
    assert [
        (current.id, current.node_count, current.erased_count)
        for current in populated_library.list_segments()
    ] == [(segment.id, 400, 40)]
    assert measure_recall(populated_library, Scope()) >= 0.98


def test_small_segment_grows_then_merges_into_the_large_one(populated_library, docs, monkeypatch):
    monkeypatch.setattr(vector_index, "_MAX_TAIL_VECTORS", 8)
    sizes = []
    for index in range(6):
        populated_library.index([write_files(docs, {f"new{index}.txt": generate_text(f"new{index}", 5)})])
        sizes.append([segment.node_count for segment in populated_library.list_segments()])
        assert measure_recall(populated_library, Scope()) >= 0.98
    assert sizes == [[400], [400, 10], [400, 15], [400, 20], [425], [425]]


def test_heavily_erased_segment_is_rebuilt(populated_library, docs):
    populated_library.forget([docs / f"{index}.txt" for index in range(3)])
    assert [(segment.node_count, segment.erased_count) for segment in populated_library.list_segments()] == [
        (280, 0)
    ]


@pytest.mark.parametrize("max_exact_vectors", [0, 1000])
@pytest.mark.parametrize("step", [3, 100])
def test_scoped_search_has_high_recall(populated_library, monkeypatch, max_exact_vectors, step):
    monkeypatch.setattr(vector_index, "_MAX_EXACT_SEARCH_VECTORS", max_exact_vectors)
    assert (
        measure_recall(populated_library, Scope(frozenset(range(1, 400, step)), excluded_ids=frozenset([1])))
        >= 0.98
    )


CORRUPTIONS = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:1001]),
    "overwritten": lambda path: path.write_bytes(path.read_bytes()[:96].ljust(path.stat().st_size, b"\x7f")),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("command", ["search", "index"])
def test_corrupt_segment_is_rebuilt_from_sqlite(populated_library, corruption, command):
    expected, expected_state = populated_library.search_hits(generate_text(4)), populated_library.dump_state()
    CORRUPTIONS[corruption](populated_library.list_segments()[0].get_path(populated_library.directory))
    library = StubEncoderLibrary(populated_library.directory)
    if command == "index":
        library.index()
    assert library.search_hits(generate_text(4)) == expected
    assert "rebuilding" in library.reporter
    assert library.embedder.passage_inputs == []
    assert library.dump_state() == expected_state


def test_search_does_not_wait_for_the_writer_lock_to_repair(populated_library):
    populated_library.list_segments()[0].get_path(populated_library.directory).unlink()
    with Database(populated_library.directory).acquire_writer_lock(populated_library.reporter):
        assert populated_library.search_hits(generate_text(4))[0].text == generate_text(4)


def test_copied_library_is_not_rebuilt(populated_library, docs, tmp_path):
    populated_library.forget([docs / "0.txt"])
    copy = StubEncoderLibrary(
        shutil.copytree(populated_library.directory, tmp_path / "copy", copy_function=shutil.copyfile)
    )
    copy.index()
    assert copy.reporter.notes == []
    assert copy.list_segments()[0].id == populated_library.list_segments()[0].id


def test_library_keeps_its_embedder_until_rebuilt(populated_library, docs):
    other = StubEncoderLibrary(
        populated_library.directory,
        BagOfWordsEmbedder("other", 32),
        other_embedders=[populated_library.embedder],
    )
    other.index([write_files(docs, {"new.txt": "fresh"})])
    assert other.search_hits("fresh")[0].text == "fresh"
    assert other.embedder.passage_inputs == other.embedder.query_calls == []
    assert "--rebuild" in other.reporter

    assert other.index(rebuild=True).embedded == len(other.embedder.passage_inputs) == 401
    assert other.search_hits("fresh")[0].text == "fresh"
    assert populated_library.embedder.embed_text("fresh").tobytes() not in other.read_stored_bytes()


def test_changed_embedder_weights_are_rejected(populated_library, docs):
    populated_library.embedder.fingerprint = "retrained"
    with pytest.raises(LibraryError, match="--rebuild"):
        populated_library.search_hits("anything")
    with pytest.raises(LibraryError, match="--rebuild"):
        populated_library.index([write_files(docs, {"new.txt": "fresh"})])
    assert "fresh" not in populated_library.embedder.passage_inputs


def test_rebuild_fails_if_a_source_is_unavailable(populated_library, docs):
    unmounted_directory = docs.rename(docs.with_name("unmounted"))
    with pytest.raises(LibraryError, match="Mount its drive"):
        populated_library.index(rebuild=True)
    unmounted_directory.rename(docs)
    assert len(populated_library.search_filenames()) == 10
