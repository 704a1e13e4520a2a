"""Measure search quality and the encoders' speed on public data, through the real library.

    python -m scripts.benchmarks.retrieval --data DATA --work WORK scifact xquad-en hotpotqa documents
    python -m scripts.benchmarks.retrieval --data DATA --work WORK agreement indexing cold

docs/retrieval.md describes DATA. WORK caches the libraries, so a second run embeds nothing.
The encoders come from the settings. Each result is a line of JSON.
"""

import csv
import gzip
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
lazy from sentence_transformers import SentenceTransformer

from localthought.catalog import Catalog
from localthought.library import Hit, IndexReport
from localthought.library.indexing.chunking import Chunker
from localthought.library.readers import read_files
from localthought.pipeline.resources import create_encoders, fetch_encoders, open_library
from localthought.progress import Reporter
from localthought.settings import Settings
from localthought.text.normalize import fold_text
lazy from localthought.library.encoders.torch_runtime import SentenceTransformersRuntime

HOTPOTQA_QUESTION_COUNT = 100  # The remaining questions are held out from all ranking decisions.
INDEXED_ABSTRACT_COUNT = 500
COMPARED_ABSTRACT_COUNT = 100
COLD_RUN_COUNT = 5

type Result = dict[str, Any]


@dataclass(frozen=True)
class RetrievalBenchmark:
    data_directory: Path
    work_directory: Path
    settings: Settings
    stride: int

    def write_corpus(self, name: str, documents: Iterable[dict[str, str]]) -> Path:
        """Write one file per document, named by its index, so that a hit's path identifies the document."""
        directory = self.work_directory / "corpora" / name
        directory.mkdir(parents=True, exist_ok=True)
        for index, document in enumerate(documents):
            if not (file := directory / f"{index}.jsonl").exists():
                file.write_text(json.dumps({"title": document.get("title", ""), "text": document["text"]}))
        return directory

    def index_corpus(self, directory: Path) -> tuple[Settings, IndexReport]:
        indexes = self.work_directory / "indexes" / Path(self.settings.embedder).name
        settings = replace(self.settings, indexes_dir=indexes, library=directory.name)
        with open_library(settings, Reporter(), create=True) as library:
            return settings, library.index([directory])

    def search_corpus(
        self, directory: Path, texts: Sequence[str], top_k: int
    ) -> tuple[list[list[Hit]], Result]:
        with open_library(self.index_corpus(directory)[0], Reporter()) as library:
            library.load()
            start = time.perf_counter()
            results = [outcome.hits for outcome in library.select_and_search(texts, top_k)]
            seconds = time.perf_counter() - start
        return results, {"queries": len(texts), "ms_a_query": round(1000 * seconds / len(texts))}

    def rank_documents(
        self, directory: Path, questions: Sequence[tuple[str, set[int]]], top_k: int
    ) -> tuple[list[tuple[list[int], set[int]]], Result]:
        """For each question, return the distinct retrieved documents and the relevant ones."""
        texts, relevant = zip(*questions[:: self.stride], strict=True)
        results, timing = self.search_corpus(directory, texts, top_k)
        retrieved = [list(dict.fromkeys(int(hit.path.stem) for hit in hits)) for hits in results]
        return list(zip(retrieved, relevant, strict=True)), timing

    def read_abstracts(self) -> list[dict[str, str]]:
        return read_jsonl(self.data_directory / "scifact/corpus.jsonl.gz")

    def chunk_documents(self, directory: Path) -> list[str]:
        """Return the texts that `index` embeds for `directory`."""
        embedder = create_encoders(self.settings, Reporter()).open_embedder(self.settings.embedder)
        chunker = Chunker(embedder.tokenizer, embedder.max_tokens)
        results = read_files(sorted(directory.iterdir()))
        return [
            passage.text_to_embed
            for result in results
            for passage in chunker.split_documents(result.documents)
        ]


def measure_scifact(bench: RetrievalBenchmark) -> Result:
    abstracts = bench.read_abstracts()
    indexes = {abstract["_id"]: index for index, abstract in enumerate(abstracts)}
    claims = {
        claim["_id"]: claim["text"] for claim in read_jsonl(bench.data_directory / "scifact/queries.jsonl")
    }
    qrels: dict[str, set[int]] = {}
    for row in read_tsv(bench.data_directory / "scifact/qrels/test.tsv"):
        qrels.setdefault(row["query-id"], set()).add(indexes[row["corpus-id"]])
    questions = [(claims[claim], relevant) for claim, relevant in qrels.items()]
    rankings, timing = bench.rank_documents(bench.write_corpus("scifact", abstracts), questions, 10)
    gains = [1 / math.log2(rank + 2) for rank in range(10)]
    scores = (
        sum(gains[rank] for rank, index in enumerate(retrieved) if index in relevant)
        / sum(gains[: len(relevant)])
        for retrieved, relevant in rankings
    )
    return {"ndcg_at_10": compute_mean(scores), **timing}


def measure_xquad(language: str, bench: RetrievalBenchmark) -> Result:
    articles = json.loads(
        gzip.decompress((bench.data_directory / f"squad/xquad.{language}.json.gz").read_bytes())
    )
    paragraphs = [paragraph for article in articles["data"] for paragraph in article["paragraphs"]]
    directory = bench.write_corpus(
        f"xquad-{language}", ({"text": paragraph["context"]} for paragraph in paragraphs)
    )
    questions = [
        (qa["question"], {index}) for index, paragraph in enumerate(paragraphs) for qa in paragraph["qas"]
    ]
    rankings, timing = bench.rank_documents(directory, questions, 5)
    top_1_accuracy = compute_mean(retrieved[0] in relevant for retrieved, relevant in rankings)
    return {
        "in_top_5": compute_mean(relevant <= set(retrieved) for retrieved, relevant in rankings),
        "first": top_1_accuracy,
        **timing,
    }


def measure_hotpotqa(bench: RetrievalBenchmark) -> Result:
    paragraphs = read_jsonl(bench.data_directory / "hotpotqa/corpus.jsonl.gz")
    indexes = {paragraph["title"]: index for index, paragraph in enumerate(paragraphs)}
    questions = [
        (row["question"], {indexes[title] for title in row["gold_titles"]})
        for row in read_jsonl(bench.data_directory / "hotpotqa/questions.jsonl")[:HOTPOTQA_QUESTION_COUNT]
    ]
    rankings, timing = bench.rank_documents(bench.write_corpus("hotpotqa", paragraphs), questions, 5)
    return {
        "both_in_top_5": compute_mean(relevant <= set(retrieved) for retrieved, relevant in rankings),
        **timing,
    }


def measure_documents(bench: RetrievalBenchmark) -> Result:
    directory = bench.data_directory / "documents"
    rows = [row for row in read_tsv(bench.data_directory / "documents.tsv") if row["phrase"]]
    results, timing = bench.search_corpus(directory, [row["phrase"] for row in rows], 5)
    matches = {
        row["file"]: [contains_phrase(hit, row) for hit in hits]
        for row, hits in zip(rows, results, strict=True)
    }
    return {
        "in_top_5": sum(map(any, matches.values())),
        "not_first": [file for file, hits in matches.items() if not any(hits[:1])],
        "skipped": {
            problem.path.name: problem.reason for problem in bench.index_corpus(directory)[1].skipped
        },
        **timing,
    }


def contains_phrase(hit: Hit, row: dict[str, str]) -> bool:
    phrase, text = (re.sub(r"\W", "", fold_text(value)) for value in (row["phrase"], hit.heading + hit.text))
    return hit.path.name == row["file"] and row["page"] in ("", str(hit.page)) and phrase in text


def measure_agreement(bench: RetrievalBenchmark) -> Result:
    """Compare the outputs of the CTranslate2 runtime with those of sentence-transformers."""
    settings, catalog = bench.settings, Catalog(bench.settings)
    encoders = create_encoders(settings, Reporter())
    abstracts = bench.read_abstracts()[:COMPARED_ABSTRACT_COUNT]
    texts = bench.chunk_documents(bench.write_corpus("compared", abstracts))
    vectors = encoders.open_embedder(settings.embedder).embed_passages(texts)
    reference = SentenceTransformersRuntime(catalog.ensure_encoder(settings.embedder), "embedder")
    cosines = (vectors * reference.embed(texts, "passage")).sum(axis=1)

    pairs = [
        (query_abstract["title"], abstract["text"])
        for query_abstract in abstracts[:10]
        for abstract in abstracts[:10]
    ]
    logits = encoders.open_reranker().score(pairs)
    expected = SentenceTransformersRuntime(catalog.ensure_encoder(settings.reranker), "reranker").score(pairs)
    errors = np.abs(logits - expected)
    return {
        "passages": len(texts),
        "cosine": {"mean": compute_mean(cosines), "lowest": round(float(cosines.min()), 4)},
        "pairs": len(pairs),
        "logit_error": {"mean": compute_mean(errors), "highest": round(float(errors.max()), 4)},
    }


def measure_indexing(bench: RetrievalBenchmark) -> Result:
    """Compare the `index` command, including start-up, with `encode` on a loaded model."""
    directory = bench.write_corpus("indexed", bench.read_abstracts()[:INDEXED_ABSTRACT_COUNT])
    with tempfile.TemporaryDirectory(dir=bench.work_directory) as indexes:
        index_seconds = time_python(["-m", "localthought", "index", str(directory)], Path(indexes))
    texts = bench.chunk_documents(directory)
    model = SentenceTransformer(
        str(Catalog(bench.settings).ensure_encoder(bench.settings.embedder)), device="cpu"
    )
    model.encode(texts[:8])
    start = time.perf_counter()
    model.encode(texts)
    encode_seconds = time.perf_counter() - start
    rates = {"index": round(len(texts) / index_seconds), "encode": round(len(texts) / encode_seconds)}
    return {"passages": len(texts), "a_second": rates, "speedup": round(encode_seconds / index_seconds, 2)}


def measure_cold_search(bench: RetrievalBenchmark) -> Result:
    """Compare a new process that searches SciFact with one that only imports sentence-transformers."""
    settings, _ = bench.index_corpus(bench.write_corpus("scifact", bench.read_abstracts()))
    search = ["-m", "localthought", "search", "Does exercise lower blood pressure?", "--library", "scifact"]
    search_seconds, import_seconds = (
        statistics.median(time_python(arguments, settings.indexes_dir) for _ in range(COLD_RUN_COUNT))
        for arguments in (search, ["-c", "import sentence_transformers"])
    )
    return {
        "search_s": round(search_seconds, 2),
        "import_s": round(import_seconds, 2),
        "ratio": round(search_seconds / import_seconds, 2),
    }


def time_python(arguments: list[str], indexes_dir: Path) -> float:
    environment = os.environ | {"LOCALTHOUGHT_INDEXES_DIR": str(indexes_dir)}
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, check=True)
    return time.perf_counter() - start


def read_jsonl(file: Path) -> list[Any]:
    data = file.read_bytes()
    return list(map(json.loads, (gzip.decompress(data) if file.suffix == ".gz" else data).splitlines()))


def read_tsv(file: Path) -> list[dict[str, str]]:
    with file.open(encoding="utf-8", newline="") as lines:
        return list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))


def compute_mean(values: Iterable[float]) -> float:
    return round(statistics.fmean(values), 4)


MEASURES = {
    "scifact": measure_scifact,
    "xquad-en": partial(measure_xquad, "en"),
    "xquad-zh": partial(measure_xquad, "zh"),
    "hotpotqa": measure_hotpotqa,
    "documents": measure_documents,
    "agreement": measure_agreement,
    "indexing": measure_indexing,
    "cold": measure_cold_search,
}
DIRECTORY_TYPE = partial(click.Path, file_okay=False, resolve_path=True, path_type=Path)


@click.command(help=__doc__)
@click.option("--data", type=DIRECTORY_TYPE(exists=True), required=True)
@click.option("--work", type=DIRECTORY_TYPE(), required=True)
@click.option("--stride", type=click.IntRange(1), default=1, help="Use only every Nth question.")
@click.argument("measures", nargs=-1, type=click.Choice(list(MEASURES)), required=True)
def main(data: Path, work: Path, stride: int, measures: tuple[str, ...]) -> None:
    bench = RetrievalBenchmark(data, work, Settings.load(), stride)
    fetch_encoders(bench.settings, Reporter())
    for name in measures:
        click.echo(json.dumps({"measure": name, **MEASURES[name](bench)}, ensure_ascii=False))


if __name__ == "__main__":
    main()
