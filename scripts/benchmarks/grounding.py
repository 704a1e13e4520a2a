"""Measure the check of answers against their sources, and abstention, on public data. No language model runs.

    python -m scripts.benchmarks.grounding --data DATA --work WORK swaps
    python -m scripts.benchmarks.grounding --data DATA --work WORK --stride 3 squad xquad-en hotpotqa

docs/sources.md says what DATA holds. WORK keeps the libraries. Each result is a line of JSON.
"""

import asyncio
import gzip
import json
import tomllib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from localthought import Question
from localthought.engine import Choice, Prompt, Reply, SamplingParams, Usage
from localthought.grounding.citations import verify_sentences
from localthought.grounding.support import SUPPORT_THRESHOLD
from localthought.library import Hit, Query
from localthought.methods import find_method
from localthought.methods.core.answering import should_abstain
from localthought.methods.core.inquiry import DEFAULT_TOP_K
from localthought.pipeline.planning import Plan
from localthought.pipeline.resources import fetch_encoders, open_library
from localthought.pipeline.run import answer_question
from localthought.progress import Reporter
from localthought.settings import Settings
from scripts.benchmarks.retrieval import (
    DIRECTORY_TYPE,
    HOTPOTQA_QUESTION_COUNT,
    Result,
    RetrievalBenchmark,
    compute_mean,
    read_jsonl,
)
from scripts.benchmarks.swapped_answers import generate_cases, get_neighbouring_passages

POPQA_QUESTIONS = 150
SCRIPTS = Path(__file__).resolve().parent

type Article = dict[str, Any]
type Groups = dict[str, list[str]]


class EmptyReplyModel:
    """A model that writes nothing, so that a method's searches alone choose its evidence."""

    context_size = 1 << 20

    def count_tokens(self, prompt: Prompt) -> int:
        return 0

    async def generate(self, prompt: Prompt, sampling: SamplingParams, on_text: object = None) -> Reply:
        return Reply("", "stop", Usage())

    async def choose(self, prompt: Prompt, labels: Sequence[str]) -> Choice:
        return Choice(dict.fromkeys(labels, 1 / len(labels)), Usage())


def measure_swaps(bench: RetrievalBenchmark) -> Result:
    """The constants were chosen on every other SQuAD article. The rest are held out, as are XQuAD's."""
    squad = load_articles(bench, "dev-v2.0-part")
    held_out = squad[1::2] + load_unseen_xquad(bench, "en")
    on_topic = [
        score_answer(
            qa["question"], qa["plausible_answers"][0]["text"], get_neighbouring_passages(article, index)
        )
        for article in squad[1::2]
        for index, paragraph in enumerate(article["paragraphs"])
        for qa in paragraph["qas"]
        if qa.get("plausible_answers")
    ]
    return {
        "chosen_on": measure_discrimination(squad[::2]),
        "held_out": measure_discrimination(held_out),
        "any_right_phrase": measure_correct_phrases(held_out),
        "any_right_phrase_in_chinese": measure_correct_phrases(load_unseen_xquad(bench, "zh")),
        "plausible_answers_to_the_unanswerable": summarize_support(on_topic),
    }


def measure_discrimination(articles: Sequence[Article]) -> Result:
    scores: dict[str, dict[str, list[float]]] = {}
    for case in generate_cases(articles):
        for form, versions in case.answers.items():
            for version, text in versions.items():
                by_version = scores.setdefault(form, {})
                by_version.setdefault(version, []).append(score_answer(case.question, text, case.passages))
    return {
        form: {
            "auroc": {
                "outside": compute_auroc(by_version["right"], by_version["outside"]),
                "within": compute_auroc(by_version["right"], by_version["within"]),
                "both": compute_auroc(by_version["right"], by_version["outside"] + by_version["within"]),
            },
            **{version: summarize_support(values) for version, values in by_version.items()},
        }
        for form, by_version in scores.items()
    }


def measure_correct_phrases(articles: Sequence[Article]) -> Result:
    return summarize_support([
        score_answer(qa["question"], qa["answers"][0]["text"], get_neighbouring_passages(article, index))
        for article in articles
        for index, paragraph in enumerate(article["paragraphs"])
        for qa in paragraph["qas"]
        if qa["answers"]
    ])  # fmt: skip


def index_half(name: str, articles: Sequence[Article], bench: RetrievalBenchmark) -> tuple[Path, Groups]:
    indexed, others = articles[::2], articles[1::2]
    documents = (
        {"title": article["title"].replace("_", " "), "text": paragraph["context"]}
        for article in indexed
        for paragraph in article["paragraphs"]
    )
    groups = {
        "answerable": extract_questions(indexed, answerable=True),
        "other_half": extract_questions(others, answerable=True),
        "on_topic_but_unanswerable": extract_questions(indexed, answerable=False)[::2],
    }
    strided = {group: texts[:: bench.stride] for group, texts in groups.items() if texts}
    return bench.write_corpus(f"half-of-{name}", documents), strided


def measure_squad(bench: RetrievalBenchmark) -> Result:
    return measure_abstention(bench, *index_half("squad", load_articles(bench, "dev-v2.0-part"), bench))


def measure_squad_by_method(bench: RetrievalBenchmark) -> Result:
    """On the final evidence of RATT, beside that of plain RAG for the same questions."""
    directory, groups = index_half("squad", load_articles(bench, "dev-v2.0-part"), bench)
    settings = bench.index_corpus(directory)[0]
    with open_library(settings, Reporter()) as library:

        def has_abstained(method: str, text: str) -> bool:
            plan = Plan(Question(text), settings.override(method=method), find_method(method), library)
            return asyncio.run(answer_question(plan, EmptyReplyModel(), "none")).abstained

        return {
            group: {"n": len(groups[group])}
            | {
                method: compute_mean(has_abstained(method, text) for text in groups[group])
                for method in ("rag", "ratt")
            }
            for group in ("answerable", "other_half")
        }


def measure_xquad(language: str, bench: RetrievalBenchmark) -> Result:
    return measure_abstention(
        bench, *index_half(f"xquad-{language}", load_unseen_xquad(bench, language), bench)
    )


def measure_hotpotqa(bench: RetrievalBenchmark) -> Result:
    rows = read_jsonl(bench.data_directory / "hotpotqa/questions.jsonl")[:HOTPOTQA_QUESTION_COUNT]
    directory = bench.write_corpus("hotpotqa", read_jsonl(bench.data_directory / "hotpotqa/corpus.jsonl.gz"))
    texts = [row["question"] for row in rows]
    scores = [
        score_answer(row["question"], row["answer"], hits)
        for row, hits in zip(rows, bench.search_corpus(directory, texts, DEFAULT_TOP_K)[0], strict=True)
        if set(row["gold_titles"]) <= {hit.title for hit in hits} and row["answer"] not in ("yes", "no")
    ]
    return measure_abstention(bench, directory, {"two_hop": texts}, (2, 4)) | {
        "right_phrase": summarize_support(scores)
    }


def measure_popqa(bench: RetrievalBenchmark) -> Result:
    pages = {page["title"]: page for page in read_jsonl(bench.data_directory / "popqa/corpus.jsonl.gz")}
    rows = [
        row
        for row in read_jsonl(bench.data_directory / "popqa/popqa_1000.jsonl.gz")
        if row["s_wiki_title"] in pages
    ]
    rows = rows[:: len(rows) // POPQA_QUESTIONS][:POPQA_QUESTIONS]
    directory = bench.write_corpus("popqa", (pages[row["s_wiki_title"]] for row in rows))
    return measure_abstention(bench, directory, {"subject_indexed": [row["question"] for row in rows]})


def measure_contracts(bench: RetrievalBenchmark) -> Result:
    groups = tomllib.loads((SCRIPTS / "contract_questions.toml").read_text(encoding="utf-8"))
    return measure_abstention(bench, SCRIPTS.parents[1] / "examples/contracts", groups)


def measure_abstention(
    bench: RetrievalBenchmark, directory: Path, groups: Groups, passages: Sequence[int] = (DEFAULT_TOP_K,)
) -> Result:
    """For each group of questions, the fraction that is declined on the first hits of one search."""
    result = {}
    with open_library(bench.index_corpus(directory)[0], Reporter()) as library:
        for group, texts in groups.items():
            results = list(zip(texts, library.search(list(map(Query, texts)), max(passages)), strict=True))
            result[group] = {"n": len(texts)} | {
                f"refused_on_{count}": compute_mean(
                    should_abstain(text, hits[:count], library.score_pairs) for text, hits in results
                )
                for count in passages
            }
    return result


def load_articles(bench: RetrievalBenchmark, name: str) -> list[Article]:
    return json.loads(gzip.decompress((bench.data_directory / f"squad/{name}.json.gz").read_bytes()))["data"]


def load_unseen_xquad(bench: RetrievalBenchmark, language: str) -> list[Article]:
    seen = {article["title"] for article in load_articles(bench, "dev-v2.0-part")}
    return [article for article in load_articles(bench, f"xquad.{language}") if article["title"] not in seen]


def extract_questions(articles: Sequence[Article], *, answerable: bool) -> list[str]:
    paragraphs = (paragraph for article in articles for paragraph in article["paragraphs"])
    return [
        qa["question"]
        for paragraph in paragraphs
        for qa in paragraph["qas"]
        if bool(qa["answers"]) == answerable
    ]


def score_answer(question: str, answer: str, passages: Sequence[Hit]) -> float:
    """Return the minimum score of its sentences."""
    return min(
        (item.score for item in verify_sentences(question, answer, passages) if item.score is not None),
        default=0,
    )


def summarize_support(scores: Sequence[float]) -> Result:
    return {"n": len(scores), "supported": compute_mean(score >= SUPPORT_THRESHOLD for score in scores)}


def compute_auroc(right: Sequence[float], wrong: Sequence[float]) -> float:
    return round(float(np.sign(np.subtract.outer(right, wrong)).mean() + 1) / 2, 3)


MEASURES = {
    "swaps": measure_swaps,
    "squad": measure_squad,
    "squad-by-method": measure_squad_by_method,
    "xquad-en": partial(measure_xquad, "en"),
    "xquad-zh": partial(measure_xquad, "zh"),
    "hotpotqa": measure_hotpotqa,
    "popqa": measure_popqa,
    "contracts": measure_contracts,
}


@click.command(help=__doc__)
@click.option("--data", type=DIRECTORY_TYPE(exists=True), required=True)
@click.option("--work", type=DIRECTORY_TYPE(), required=True)
@click.option("--stride", type=click.IntRange(1), default=1, help="Of SQuAD and XQuAD, search for every Nth.")
@click.argument("measures", nargs=-1, type=click.Choice(list(MEASURES)), required=True)
def main(data: Path, work: Path, stride: int, measures: tuple[str, ...]) -> None:
    bench = RetrievalBenchmark(data, work, Settings.load(), stride)
    fetch_encoders(bench.settings, Reporter())
    for name in measures:
        click.echo(json.dumps({"measure": name, **MEASURES[name](bench)}))


if __name__ == "__main__":
    main()
