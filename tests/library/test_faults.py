"""Kills, full disks and concurrent processes. The next run must produce the state of a fresh index."""

import multiprocessing
import os
import random
import shutil
import signal
import sys
import time

import hnswlib
import pytest

from localthought.errors import LibraryError
from localthought.library.indexing import ingest
from localthought.library.store import vector_index
from tests.library.support import (
    BagOfWordsEmbedder,
    StubEncoderLibrary,
    apply_random_change,
    generate_text,
    write_files,
)

resource = pytest.importorskip("resource", reason="needs POSIX signals and limits")

process_context = multiprocessing.get_context("forkserver")
process_context.set_forkserver_preload([__name__, "localthought.library.indexing.sync", "filelock"])
LIBRARY_ERROR_EXIT_CODE = 3


class SelfKillingEmbedder(BagOfWordsEmbedder):
    def embed_passages(self, texts):
        if len(self.passage_inputs) >= 90:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().embed_passages(texts)


def run_indexer(directory, docs, pipe, embedder_class, max_file_bytes):
    # Small batches, so that writes take a larger fraction of the time.
    ingest._MIN_BATCH_SIZE = vector_index._INSERT_BATCH_SIZE = vector_index._MIN_CHECKPOINT_VECTORS = 16
    if max_file_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    library = StubEncoderLibrary(directory, embedder_class())
    pipe.send("started")
    try:
        pipe.send(library.index([docs]).embedded)
    except LibraryError as error:
        pipe.send(str(error))
        sys.exit(LIBRARY_ERROR_EXIT_CODE)


def start_indexer(directory, docs, embedder_class=BagOfWordsEmbedder, max_file_bytes=None):
    parent_pipe, child_pipe = process_context.Pipe()
    process = process_context.Process(
        target=run_indexer, args=(directory, docs, child_pipe, embedder_class, max_file_bytes)
    )
    process.start()
    child_pipe.close()
    parent_pipe.recv()
    return process, parent_pipe


def assert_recovers(directory, docs):
    library = StubEncoderLibrary(directory)
    if (directory / "library.sqlite").exists():
        assert all(hit.text in hit.path.read_text() for hit in library.search_hits("anything"))
    library.index([docs])
    reference = StubEncoderLibrary(directory.with_name("clean"))
    reference.index([docs])
    assert library.dump_state() == reference.dump_state()
    assert {file.name for file in directory.iterdir() if file.suffix != ".hnsw"} <= {
        "library.sqlite",
        "writer.lock",
    }
    shutil.rmtree(reference.directory)


def test_killed_run_resumes_from_the_last_batch(library, docs):
    write_files(docs, {f"{index}.txt": generate_text(index) for index in range(200)})
    process, _ = start_indexer(library.directory, docs, SelfKillingEmbedder)
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert len(library.search_filenames()) >= 90
    assert "not read yet" in library.reporter
    assert 0 < library.index([docs]).embedded <= 110
    assert_recovers(library.directory, docs)


def test_kill_inside_a_file_keeps_its_vectors_but_hides_its_passages(library, docs):
    write_files(docs, {"a.txt": "small", "large.txt": generate_text(1, 200)})
    start_indexer(library.directory, docs, SelfKillingEmbedder)[0].join()
    assert library.search_filenames(generate_text(1), top_k=1) == {"a.txt"}
    assert 0 < library.index([docs]).embedded <= 111


def test_recovery_after_100_kills_at_random_times(library, docs):
    rng = random.Random(0)
    kill_count, max_delay_seconds = 0, 0.05
    while kill_count < 100:
        if rng.random() < 0.15:
            shutil.rmtree(library.directory, ignore_errors=True)
            shutil.rmtree(docs)
        for _ in range(5):
            apply_random_change(docs, rng)
        process, pipe = start_indexer(library.directory, docs)
        has_finished = pipe.poll(rng.uniform(0, max_delay_seconds))
        process.kill()
        process.join()
        # Converges to a 20% completion rate, so that kills reach the last steps on any machine.
        max_delay_seconds *= 0.8 if has_finished else 1.06
        kill_count += not has_finished
        if rng.random() < 0.8:  # Otherwise the next kill interrupts a recovery.
            assert_recovers(library.directory, docs)
    assert_recovers(library.directory, docs)


@pytest.mark.parametrize("kilobytes", [1, 100, 200, 260, 340])
def test_recovery_after_full_disk(library, docs, kilobytes):
    write_files(docs, {f"{index}.txt": generate_text(index, 40) for index in range(8)})
    process, pipe = start_indexer(library.directory, docs, max_file_bytes=kilobytes * 1000)
    assert "free space" in pipe.recv()
    process.join()
    assert process.exitcode == LIBRARY_ERROR_EXIT_CODE
    assert_recovers(library.directory, docs)


def test_truncated_segment_write_is_detected(library, docs, monkeypatch):
    class TruncatingIndex(hnswlib.Index):
        def save_index(self, path):
            super().save_index(path)
            os.truncate(path, 1000)

    write_files(docs, {"a.txt": generate_text(1, 30)})
    with monkeypatch.context() as patch:
        patch.setattr(hnswlib, "Index", TruncatingIndex)
        with pytest.raises(LibraryError, match="No space left"):
            library.index([docs])
    assert not list(library.directory.glob("*.hnsw"))
    assert_recovers(library.directory, docs)


def test_recovery_after_full_disk_during_erasure(library, docs):
    library.index([write_files(docs, {"a.txt": generate_text(1, 300), "b.txt": generate_text(2, 20)})])
    (docs / "b.txt").unlink()
    process, pipe = start_indexer(library.directory, docs, max_file_bytes=100_000)
    assert "free space" in pipe.recv()
    process.join()
    assert_recovers(library.directory, docs)
    assert generate_text(2).encode() not in library.read_stored_bytes()


def test_concurrent_indexers_are_serialized(library, docs):
    write_files(docs, {f"{index}.txt": generate_text(index, 100) for index in range(8)})
    indexers = [start_indexer(library.directory, docs) for _ in range(3)]
    assert sorted(pipe.recv() for _, pipe in indexers) == [0, 0, 800]
    for process, _ in indexers:
        process.join()
    assert_recovers(library.directory, docs)


def test_searches_during_indexing_are_consistent(library, docs):
    library.index([write_files(docs, {"stable.txt": generate_text("stable")})])
    search_count = 0
    for round_index in range(4):
        write_files(docs, {f"{index}.txt": generate_text(f"{round_index} {index}", 40) for index in range(6)})
        process, _ = start_indexer(library.directory, docs)
        while process.is_alive():
            hits = library.search_hits(generate_text("stable"))
            assert hits[0].path.name == "stable.txt"
            assert all(hit.text in hit.path.read_text() for hit in hits)
            search_count += 1
            time.sleep(0.002)
        assert process.exitcode == 0
    assert search_count >= 4
    assert_recovers(library.directory, docs)
