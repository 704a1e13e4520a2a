"""Measure the library's store: scaling, recall, and the cost of a run with no changes.

    python -m scripts.benchmarks.library scale WORK 100000 1000000
    python -m scripts.benchmarks.library recall WORK QUESTIONS.jsonl CORPUS.jsonl...
    python -m scripts.benchmarks.library unchanged WORK

WORK is a scratch directory; a million passages need 6 GB in it. Results are printed as JSON.
"""

import json
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import psutil

from localthought.library.encoder_cache import EncoderCache
from localthought.library.store import files, passages, vector_index
from localthought.library.store.database import Database, query_int
from localthought.library.store.keyword_index import KeywordSearch
from localthought.library.store.vector_index import Vectors, VectorSearch
from localthought.library.types import Passage, Scope
from localthought.pipeline.resources import create_encoders, open_library
from localthought.progress import Reporter
from localthought.settings import Settings

PASSAGES_PER_FILE = 100
FILES_PER_BATCH = 20
WORDS_PER_PASSAGE = 100
TOPIC_COUNT = 1000
TOPIC_DIMENSIONS = 32
QUERY_COUNT = 200
QUESTION = (
    "Which of the companies that were named in the report had agreed, before the end of the year, to pay for "
    "the repair of the warehouse roof, and what did the owner of the building say about it at that time?"
)

work_argument = click.argument(
    "work_directory", metavar="WORK", type=click.Path(resolve_path=True, path_type=Path)
)
existing_file = click.Path(exists=True, path_type=Path)


class SyntheticCorpus:
    """Generates text with Zipf-distributed words, and vectors clustered around topic centroids."""

    def __init__(self, settings: Settings) -> None:
        embedder = create_encoders(settings, Reporter()).open_embedder(settings.embedder)
        # Token ids are roughly in descending order of frequency.
        ids = embedder.tokenizer.get_vocab()
        self._words = np.array(
            [word for word in sorted(ids, key=ids.get) if len(word) > 1 and word.isalpha()], object
        )
        self._cumulative = np.cumsum(1 / np.arange(1, len(self._words) + 1))
        rng = np.random.default_rng(0)
        self._topics = rng.standard_normal((TOPIC_COUNT, embedder.dimension), np.float32)
        self._axes = rng.standard_normal((TOPIC_DIMENSIONS, embedder.dimension), np.float32)

    def generate_texts(self, count: int, seed: int) -> list[str]:
        draws = np.random.default_rng(seed).uniform(0, self._cumulative[-1], (count, WORDS_PER_PASSAGE))
        return [" ".join(row) + "." for row in self._words[np.searchsorted(self._cumulative, draws)]]

    def generate_vectors(self, count: int, seed: int) -> Vectors:
        rng = np.random.default_rng([1, seed])
        topics = self._topics[rng.integers(TOPIC_COUNT, size=count)]
        offsets = rng.standard_normal((count, TOPIC_DIMENSIONS), np.float32) @ self._axes
        vectors = (
            topics + offsets / TOPIC_DIMENSIONS**0.5 + 0.3 * rng.standard_normal(topics.shape, np.float32)
        )
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class DeadlineExceededError(Exception):
    pass


class DeadlineReporter(Reporter):
    """Aborts graph construction at the first checkpoint after `deadline`."""

    def __init__(self, directory: Path, deadline: float) -> None:
        self._directory, self._deadline = directory, deadline

    @contextmanager
    def track_progress(self, label: str, total: int | None, unit: str) -> Iterator[Callable[[int], None]]:
        segment_paths = set(self._directory.glob("*.hnsw"))

        def advance(_: int) -> None:
            nonlocal segment_paths
            before, segment_paths = segment_paths, set(self._directory.glob("*.hnsw"))
            if segment_paths != before and time.monotonic() > self._deadline:
                raise DeadlineExceededError

        yield advance


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command("scale")
@work_argument
@click.argument("sizes", type=int, nargs=-1, required=True)
@click.option(
    "--pause-after", default=float("inf"), help="Pause after about this many seconds; rerun to resume."
)
def measure_scaling(work_directory: Path, sizes: tuple[int, ...], pause_after: float) -> None:
    """Build libraries of synthetic passages, and time search, indexing and erasure."""
    deadline = time.monotonic() + pause_after
    for size in sizes:
        settings = make_settings(work_directory, f"scale-{size}")
        database = Database(settings.indexes_dir / f"scale-{size}")
        try:
            build_results = build_library(
                settings, database, work_directory / f"files-{size}", size, deadline
            )
        except DeadlineExceededError:
            sys.exit("Paused. Run the same command again to resume.")
        # A new process, so that its RSS includes only the search.
        queries = SyntheticCorpus(settings).generate_vectors(QUERY_COUNT, seed=size)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            search_results = pool.submit(measure_search, database, queries).result()
        print(
            json.dumps(
                {"passages": size}
                | build_results
                | search_results
                | measure_commands(settings, database, work_directory)
            )
        )


@main.command("recall")
@work_argument
@click.argument("questions", type=existing_file)
@click.argument("corpus", type=existing_file, nargs=-1, required=True)
def measure_recall(work_directory: Path, questions: Path, corpus: tuple[Path, ...]) -> None:
    """Compare the graph with exact search on real text. QUESTIONS has a `question` or `text` on each line."""
    settings = make_settings(work_directory, "recall")
    with open_library(settings, Reporter(), create=True) as library:
        library.index(corpus)
    records = map(json.loads, questions.read_text(encoding="utf-8").splitlines())
    texts = [record.get("question") or record["text"] for record in records]
    queries = create_encoders(settings, Reporter()).open_embedder(settings.embedder).embed_queries(texts)
    print(json.dumps({"queries": len(texts)} | measure_search(Database(work_directory / "recall"), queries)))


@main.command("unchanged")
@work_argument
@click.option("--files", "file_count", default=10_000)
def measure_unchanged_index(work_directory: Path, file_count: int) -> None:
    """Time `localthought index` on notes of one passage each, and again with nothing changed."""
    directory = work_directory / "notes"
    for old_path in (directory, work_directory / "unchanged"):
        shutil.rmtree(old_path, ignore_errors=True)
    settings = make_settings(work_directory, "unchanged")
    for index, text in enumerate(SyntheticCorpus(settings).generate_texts(file_count, seed=0)):
        path = directory / str(index // 100) / f"{index}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    first_seconds, *later_seconds = (time_command(settings, "index", str(directory)) for _ in range(4))
    unchanged_seconds = statistics.median(later_seconds)
    print(
        json.dumps(
            {
                "files": file_count,
                "first_s": first_seconds,
                "unchanged_s": unchanged_seconds,
                "share": unchanged_seconds / first_seconds,
            }
        )
    )


def make_settings(work_directory: Path, library: str) -> Settings:
    return replace(Settings.load(), indexes_dir=work_directory, library=library)


def build_library(
    settings: Settings, database: Database, directory: Path, size: int, deadline: float
) -> dict[str, float]:
    """Populate the store and build its graph. The durations accumulate across resumed runs."""
    database.create(Reporter())
    EncoderCache(database, create_encoders(settings, Reporter()), Reporter()).get_or_assign_embedder()
    directory.mkdir(exist_ok=True)
    durations_path = directory.with_suffix(".json")
    durations = (
        json.loads(durations_path.read_text()) if durations_path.exists() else {"store": 0.0, "graph": 0.0}
    )

    @contextmanager
    def record_duration(phase: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            durations[phase] += time.perf_counter() - start
            durations_path.write_text(json.dumps(durations))

    corpus, batch_size = SyntheticCorpus(settings), FILES_PER_BATCH * PASSAGES_PER_FILE
    with database.read() as db:
        stored_count = query_int(db, "SELECT seq FROM sqlite_sequence WHERE name = 'passages'")
    for first_index in range(stored_count, size, batch_size):
        if time.monotonic() > deadline:
            raise DeadlineExceededError
        new_passages = [
            Passage(0, 0, "", "", None, text, text) for text in corpus.generate_texts(batch_size, first_index)
        ]
        vectors = corpus.generate_vectors(batch_size, first_index)
        with record_duration("store"):
            store_passages(database, directory, first_index, new_passages, vectors)
    with record_duration("graph"):
        vector_index.update_segments(database, DeadlineReporter(database.directory, deadline))
    if time.monotonic() > deadline:
        raise DeadlineExceededError
    return {f"{phase}_us_a_passage": duration / size * 1e6 for phase, duration in durations.items()}


def store_passages(
    database: Database,
    directory: Path,
    first_index: int,
    new_passages: list[Passage],
    vectors: Vectors,
    passages_per_file: int = PASSAGES_PER_FILE,
) -> None:
    """Link each `passages_per_file` passages to a small real file, because a search checks its freshness."""
    with database.write() as db:
        passages.add_passages(db, new_passages, vectors)
        for start in range(0, len(new_passages), passages_per_file):
            path = directory / f"{first_index + start}.txt"
            path.write_text(path.stem)
            sql = "INSERT INTO contents VALUES (NULL, ?, 0, '', NULL, '[]') RETURNING id"
            content_id = query_int(db, sql, files.compute_digest(path, "text"))
            passages.link_passages(db, content_id, new_passages[start : start + passages_per_file])
            files.upsert_file(db, files.FileRecord(path, "", content_id))


def measure_search(database: Database, queries: Vectors) -> dict[str, float]:
    with database.read() as db:
        before = psutil.Process().memory_info().rss
        search = VectorSearch(db, database.directory)
        results = search.find_nearest(db, queries, 10, Scope())
        vector_seconds = [time_call(search.find_nearest, db, query[None], 10, Scope()) for query in queries]
        keyword_seconds = [
            time_call(KeywordSearch().search_terms, db, QUESTION, 50, Scope()) for _ in range(5)
        ]
        rss_bytes = psutil.Process().memory_info().rss
        del search
        ids, vectors = vector_index.read_vectors_after(db, 0)
    exact = [ids[np.argpartition(row, -10)[-10:]] for row in queries @ vectors.T]
    return {
        "vectors": len(ids),
        "recall_at_10": statistics.mean(
            len({*actual} & {*expected}) / 10 for actual, expected in zip(results, exact, strict=True)
        ),
        "vector_query_ms": statistics.median(vector_seconds) * 1e3,
        "long_keyword_query_ms": statistics.median(keyword_seconds) * 1e3,
        "index_memory_over_vectors": (rss_bytes - before) / vectors.nbytes,
        "process_memory_over_vectors": rss_bytes / vectors.nbytes,
    }


def measure_commands(settings: Settings, database: Database, work_directory: Path) -> dict[str, float]:
    """Time complete CLI commands, each in a new process."""
    results = {
        "cold_search_s": statistics.median(time_command(settings, "search", QUESTION) for _ in range(3))
    }
    new_path = work_directory / f"new-{time.time_ns()}.txt"
    new_path.write_text(
        "\n\n".join(SyntheticCorpus(settings).generate_texts(20, seed=time.time_ns())), encoding="utf-8"
    )
    results["add_file_s"] = time_command(settings, "index", str(new_path))
    with database.read() as db:
        old_path = files.list_files(db)[0].path
    results["erase_file_s"] = time_command(settings, "library", "forget", str(old_path))
    results["disk_bytes"] = sum(path.stat().st_size for path in database.directory.iterdir())
    return results


def time_command(settings: Settings, *arguments: str) -> float:
    command = [sys.executable, "-m", "localthought", *arguments, "--library", str(settings.library)]
    environment = os.environ | {"LOCALTHOUGHT_INDEXES_DIR": str(settings.indexes_dir)}
    return time_call(lambda: subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL))


def time_call(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


if __name__ == "__main__":
    main()
