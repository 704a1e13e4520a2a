"""A long-lived library that is shared between threads, as in the server."""

import gc
import shutil
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from localthought.errors import UsageError
from localthought.library import encoder_cache
from localthought.library.errors import LibraryBusyError
from localthought.library.indexing import ingest
from localthought.library.paths import DirectoryGlob
from localthought.library.store import keyword_index, vector_index
from localthought.library.store.database import Database
from tests.library.support import StubEncoderLibrary, generate_text, write_files


def test_searches_are_correct_during_concurrent_updates(library, docs, monkeypatch):
    monkeypatch.setattr(vector_index, "_MAX_TAIL_VECTORS", 8)
    library.index(
        [write_files(docs, {f"stable{index}.txt": generate_text(f"stable{index}") for index in range(4)})]
    )
    stop_event = threading.Event()

    def search_until_stopped(index):
        while True:
            best, *_ = library.search_hits(generate_text(f"stable{index}"))
            assert (best.path.name, best.text) == (f"stable{index}.txt", generate_text(f"stable{index}"))
            if stop_event.wait(0.02):
                return

    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(search_until_stopped, index) for index in range(4)]
        try:
            for round_index in range(5):
                library.index(
                    [
                        write_files(
                            docs, {f"{name}.txt": generate_text(f"{round_index}{name}", 15) for name in "ab"}
                        )
                    ]
                )
        finally:
            stop_event.set()
        for future in futures:
            future.result()

    reference = StubEncoderLibrary(library.directory.with_name("clean"))
    reference.index([docs])
    assert library.dump_state() == reference.dump_state()


@pytest.mark.parametrize(("model", "method_name"), [("embedder", "embed_passages"), ("reranker", "score")])
def test_search_is_not_blocked_by_embedding_or_reranking(library, docs, monkeypatch, model, method_name):
    library.index([write_files(docs, {"a.txt": generate_text(1)})])
    entered_event, release_event, original_method = (
        threading.Event(),
        threading.Event(),
        getattr(getattr(library, model), method_name),
    )

    def block_first_call(inputs):
        if not entered_event.is_set():
            entered_event.set()
            assert release_event.wait(60)
        return original_method(inputs)

    monkeypatch.setattr(getattr(library, model), method_name, block_first_call)
    write_files(docs, {"b.txt": generate_text(2)})
    with ThreadPoolExecutor(1) as pool:
        blocked_future = pool.submit(library.index if model == "embedder" else library.search_filenames)
        assert entered_event.wait(60)
        assert library.search_hits(generate_text(1))[0].path.name == "a.txt"
        release_event.set()
        blocked_future.result()


def test_long_run_updates_segments_incrementally(library, docs, monkeypatch):
    monkeypatch.setattr(ingest, "_SEGMENT_UPDATE_INTERVAL_VECTORS", 64)
    node_counts, embed = [], library.embedder.embed_passages

    def record_and_embed(texts):
        node_counts.append(sum(segment.node_count for segment in library.list_segments()))
        return embed(texts)

    monkeypatch.setattr(library.embedder, "embed_passages", record_and_embed)
    library.index([write_files(docs, {"a.txt": generate_text(1, 160)})])
    assert node_counts == [0, 0, 64, 64, 128]
    assert len(library.dump_state()[0]) == 160


def test_index_without_wait_raises_if_locked(library, docs):
    library.index([docs])
    with Database(library.directory).acquire_writer_lock(library.reporter), pytest.raises(LibraryBusyError):
        library.index(wait=False)


def test_open_library_survives_removal_and_recreation(library, docs):
    library.index([write_files(docs, {"a.txt": generate_text(1, 3)})])
    assert library.search_filenames() == {"a.txt"}
    shutil.rmtree(library.directory)
    (docs / "a.txt").unlink()
    StubEncoderLibrary(library.directory).index([write_files(docs, {"b.txt": generate_text(2, 3)})])
    assert library.search_hits(generate_text(2))[0].text == generate_text(2)


def test_caches_are_bounded_for_distinct_queries(library, docs, monkeypatch):
    monkeypatch.setattr(keyword_index, "_MAX_CACHED_TERMS", 50)
    monkeypatch.setattr(encoder_cache, "_MAX_CACHED_SCORES", 50)
    library.index([write_files(docs, {"a.txt": generate_text(1, 12)})])
    trace_filters = [tracemalloc.Filter(True, "*/localthought/library/*")]
    library.search_hits(generate_text(1))

    tracemalloc.start()
    try:
        for index in range(60):
            library.search_hits(generate_text(f"query {index}"))
        library.reranker.calls.clear()
        library.embedder.query_calls.clear()
        gc.collect()
        retained_bytes = sum(
            trace.size for trace in tracemalloc.take_snapshot().filter_traces(trace_filters).traces
        )
    finally:
        tracemalloc.stop()
    assert retained_bytes < 30_000


def test_stale_file_is_reported_once_per_request(library, docs):
    library.index([write_files(docs, {"a.txt": generate_text(1), "b.txt": generate_text(2)})])
    write_files(docs, {"a.txt": "Changed."})
    for expected_count in 1, 2:
        library.search_filenames()
        library.search_filenames()
        assert len(library.reporter.notes) == expected_count
        library.reporter.reported_keys.clear()


def test_contains_only_indexed_unchanged_files(library, docs, tmp_path):
    library.index(
        [write_files(docs, {"a.txt": "One.", "b.txt": "Two.", "empty.txt": "", ".hidden": "Three."})]
    )
    write_files(docs, {"b.txt": "Owt."})
    paths = [*docs.iterdir(), docs, docs / "../docs/a.txt", docs / "a.txt\0"]
    assert list(filter(library.contains_file, paths)) == [docs / "a.txt"]


def test_glob_resolves_against_its_own_working_directory(library, docs):
    library.index([write_files(docs, {"x/a.txt": generate_text(1), "y/a.txt": generate_text(2, 2)})])
    assert [
        library.get_corpus_size([DirectoryGlob("./a.txt", docs / name)]).passage_count for name in "xy"
    ] == [
        1,
        2,
    ]
    with pytest.raises(UsageError, match="null"):
        library.get_corpus_size(["a\0"])
