"""Times document selection among many synthetic agreements, each with its own party and five short passages.

    python -m scripts.benchmarks.selection_scale WORK --files 100000

WORK is a scratch directory. The library in it is reused. The result is printed as JSON.
"""

import json
import random
import statistics
from pathlib import Path

import click

from localthought.library.encoder_cache import EncoderCache
from localthought.library.store import vector_index
from localthought.library.store.database import Database, query_int
from localthought.library.types import Passage
from localthought.pipeline.resources import create_encoders, open_library
from localthought.progress import Reporter
from scripts.benchmarks.library import (
    SyntheticCorpus,
    make_settings,
    store_passages,
    time_call,
    work_argument,
)

PASSAGES_PER_FILE = 5
FILES_PER_BATCH = 1000
QUERY_COUNT = 50


def generate_party(index: int) -> str:
    rng = random.Random(index)
    return (
        "".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(7)).title() + " Foods Inc"
    )


@click.command(help=__doc__)
@work_argument
@click.option("--files", "file_count", default=100_000)
def main(work_directory: Path, file_count: int) -> None:
    settings = make_settings(work_directory, name := f"selection-{file_count}")
    database, directory = Database(work_directory / name), work_directory / f"agreements-{file_count}"
    database.create(Reporter())
    directory.mkdir(exist_ok=True)
    EncoderCache(database, create_encoders(settings, Reporter()), Reporter()).get_or_assign_embedder()
    corpus = SyntheticCorpus(settings)
    with database.read() as db:
        stored_count = query_int(db, "SELECT count(*) FROM files")
    for start in range(stored_count, file_count, FILES_PER_BATCH):
        texts = [text[:100] for text in corpus.generate_texts(FILES_PER_BATCH * PASSAGES_PER_FILE, start)]
        texts[::PASSAGES_PER_FILE] = (
            f"This agreement is made with {generate_party(start + offset)}."
            for offset in range(FILES_PER_BATCH)
        )
        passages = [Passage(0, 0, "", "", None, text, text) for text in texts]
        vectors = corpus.generate_vectors(len(texts), start)
        store_passages(database, directory, start * PASSAGES_PER_FILE, passages, vectors, PASSAGES_PER_FILE)
    vector_index.update_segments(database, Reporter())

    indexes = random.Random(0).sample(range(file_count), QUERY_COUNT + 1)
    first, *queries = (f"Which law governs the agreement with {generate_party(index)}?" for index in indexes)
    with open_library(settings, Reporter()) as library:
        library.load()
        first_seconds = time_call(library.select_documents, first)
        seconds = [time_call(library.select_documents, query) for query in queries]
        selected = (
            [item.path.stem for item in library.select_documents(query).documents] for query in queries
        )
        expected = ([str(index * PASSAGES_PER_FILE)] for index in indexes[1:])
        result = {
            "files": file_count,
            "first_ms": round(1000 * first_seconds),
            "median_ms": round(1000 * statistics.median(seconds), 1),
            "correct": f"{sum(a == b for a, b in zip(selected, expected, strict=True))} of {QUERY_COUNT}",
        }
    click.echo(json.dumps(result))


if __name__ == "__main__":
    main()
