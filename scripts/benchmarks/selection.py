"""Measures `search` on directories of long, similar documents, whose questions name the document.

    python -m scripts.benchmarks.selection --data DATA nda filings

docs/retrieval.md describes DATA. The libraries `nda` and `filings` are created or updated. Questions
alternate between a tuning half and a held-out half. Each result is a line of JSON.
"""

import json
import re
import time
from collections.abc import Callable
from pathlib import Path

import click

from localthought.library.types import Hit, SearchOutcome
from localthought.pipeline.resources import open_library
from localthought.progress import Reporter
from localthought.settings import Settings
from scripts.benchmarks.retrieval import DIRECTORY_TYPE, Result, read_jsonl

_LAW_CLAUSE = re.compile(
    r"\b(govern|constru|interpret)\w*\b.{0,300}\blaws?\b|\blaws?\b.{0,300}\bgovern", re.I | re.S
)


def score_agreement(row: Result, outcome: SearchOutcome) -> dict[str, bool]:
    if row["kind"] == "absent":
        return {"absent_reported": bool(outcome.selection.missing)}
    scores = {"present_reported_absent": bool(outcome.selection.missing)}
    if row["kind"] == "law":
        clauses = [hit for hit in outcome.hits if _LAW_CLAUSE.search(hit.text)]
        own = [" ".join(hit.text.lower().split()) for hit in clauses if _is_expected_file(row, hit)]
        scores["own_clause"] = any(answer.lower() in text for answer in row["answers"] for text in own)
        scores["other_clause"] = len(own) < len(clauses)
    return scores


def score_filing(row: Result, outcome: SearchOutcome) -> dict[str, bool]:
    return {
        "first_hit_in_file": any(_is_expected_file(row, hit) for hit in outcome.hits[:1]),
        "evidence_page": any(
            _is_expected_file(row, hit) and hit.page in row["pages"] for hit in outcome.hits
        ),
    }


def _is_expected_file(row: Result, hit: Hit) -> bool:
    return hit.path.name in row["files"]


DATASETS: dict[str, tuple[int, Callable[[Result, SearchOutcome], dict[str, bool]]]] = {
    "nda": (4, score_agreement),
    "filings": (8, score_filing),
}


@click.command(help=__doc__)
@click.option("--data", type=DIRECTORY_TYPE(exists=True), required=True)
@click.option("--half", "halves", type=click.Choice(["tuning", "held-out"]), multiple=True)
@click.argument("names", nargs=-1, type=click.Choice(list(DATASETS)), required=True)
def main(data: Path, halves: tuple[str, ...], names: tuple[str, ...]) -> None:
    for name in names:
        top_k, score_outcome = DATASETS[name]
        with open_library(Settings.load(library=name), Reporter(), create=True) as library:
            library.index([data / name / "files"])
            library.load()
            for half in halves or ("tuning", "held-out"):
                rows = read_jsonl(data / name / "questions.jsonl")[half == "held-out" :: 2]
                start = time.perf_counter()
                outcomes = library.select_and_search([row["question"] for row in rows], top_k)
                result = {
                    "data": name,
                    "half": half,
                    "ms_a_query": round(1000 * (time.perf_counter() - start) / len(rows)),
                }
                scores = list(map(score_outcome, rows, outcomes, strict=True))
                for metric in dict.fromkeys(metric for score in scores for metric in score):
                    values = [score[metric] for score in scores if metric in score]
                    result[metric] = f"{sum(values)} of {len(values)}"
                click.echo(json.dumps(result))


if __name__ == "__main__":
    main()
