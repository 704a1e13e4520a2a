"""The base class of the short-answer tasks, and the two that share a record format."""

import json
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from localthought.answer import Answer
from localthought.errors import UsageError
from localthought.evaluation.benchmark import Benchmark, Dataset, Item, Metric, Paragraph, Scores
from localthought.evaluation.data import DataFile, Row, find_file, read_rows, shuffle_items
from localthought.evaluation.metrics import compute_f1, contains_alias, tokenize_answer
from localthought.methods.core.question import Question

_ENTITYQ_GLOB = "P*.test.json*"
ACCURACY = Metric("accuracy", "Accuracy")
F1 = Metric("f1", "F1")
EXACT_MATCH = Metric("exact_match", "Exact match")
USAGE = (
    Metric("passages_read", "Passages read", high=None),
    Metric("rounds", "Rounds", high=None),
    Metric("abstained", "Abstained %"),
)


class ShortAnswerTask(Benchmark):
    """An item's reference is {"answers": [...]}. If the list is empty, abstention is correct."""

    metrics: Sequence[Metric] = (ACCURACY, F1, *USAGE)
    settings: Mapping[str, object] = {"short": True}

    def score(self, item: Item, answers: Sequence[Answer]) -> Scores:
        [answer] = answers
        usage = {
            "passages_read": len(answer.passages),
            "rounds": max(node.round for node in answer.trace),
            "abstained": 100 * answer.abstained,
        }
        values = self.compare_answer(item, answer) | usage
        return Scores({metric.name: values[metric.name] for metric in self.metrics if metric.name in values})

    def compare_answer(self, item: Item, answer: Answer) -> dict[str, float]:
        aliases = item.reference["answers"]
        if answer.abstained or not aliases:
            return dict.fromkeys(("accuracy", "f1", "exact_match"), 100 * (answer.abstained and not aliases))
        predicted, golds = tokenize_answer(answer.text), [tokenize_answer(alias) for alias in aliases]
        return {
            "accuracy": 100 * contains_alias(answer.text, aliases),
            "f1": 100 * max(compute_f1(predicted, gold) for gold in golds),
            "exact_match": 100 * (bool(predicted) and predicted in golds),
        }

    def split_passages(
        self, item: Item, passages: Sequence[Paragraph]
    ) -> tuple[list[Paragraph], list[Paragraph]]:
        aliases = item.reference["answers"]
        gold = [passage for passage in passages if contains_alias(f"{passage.title} {passage.text}", aliases)]
        return gold[:1], [passage for passage in passages if passage not in gold]


def _parse_item(item_id: object, row: Row) -> Item:
    """Parse a PopQA or EntityQuestions record, including any retrieved `ctxs`."""
    aliases = row["possible_answers"] if "possible_answers" in row else row["answers"]
    aliases = json.loads(aliases) if isinstance(aliases, str) else aliases
    if not isinstance(aliases, list) or not aliases:
        raise ValueError("its answers must be a non-empty list of strings")
    passages = [_parse_passage(context) for context in row.get("ctxs", ())]
    question = Question(row["question"].strip())
    return Item(str(item_id), question, {"answers": list(map(str, aliases))}, passages)


def _parse_passage(row: Row) -> Paragraph:
    return Paragraph(row.get("title", "").strip(), row["text"].strip())


def build_corpus(items: Iterable[Item], directory: Path) -> list[Paragraph]:
    """Pool the passages of `items`. If there are none, read corpus.jsonl in `directory`."""
    if pooled := list(dict.fromkeys(passage for item in items for passage in item.passages)):
        return pooled
    for file in (directory / "corpus.jsonl", directory / "corpus.jsonl.gz"):
        if file.is_file():
            return read_rows(file, lambda _, row: _parse_passage(row))
    return []


class PopQA(ShortAnswerTask):
    """PopQA (Mallen et al. 2023): one fact about an entity, often a long-tail one."""

    downloads: ClassVar[Mapping[str, str]] = {
        "popQA.tsv": "https://raw.githubusercontent.com/AlexTMallen/adaptive-retrieval/main/data/popQA.tsv"
    }

    def load(self, data: Path) -> Dataset:
        file = find_file(data, "popQA.tsv", "test.tsv", "popqa*.jsonl*", "longtail*.jsonl*")
        # Item ids are row numbers, because the `id` column is not guaranteed to be unique.
        items = read_rows(file, _parse_item, "question")
        return Dataset(shuffle_items(items), build_corpus(items, file.parent), [file])


class EntityQuestions(ShortAnswerTask):
    """EntityQuestions (Sciavolino et al. 2021): simple entity questions, in one file per relation."""

    downloads: ClassVar[Mapping[str, str]] = {
        "dataset.zip": "https://nlp.cs.princeton.edu/projects/entity-questions/dataset.zip"
    }

    def load(self, data: Path) -> Dataset:
        patterns = [prefix + _ENTITYQ_GLOB for prefix in ("", "test/", "dataset/test/")]
        first = find_file(data, *patterns, "*.zip")
        is_zipped = first.suffix == ".zip"
        files = list(first.parent.glob(_ENTITYQ_GLOB)) if data.is_dir() and not is_zipped else [first]
        items = _read_archive(first) if is_zipped else _read_files(files)
        return Dataset(shuffle_items(items), build_corpus(items, first.parent), files)


def _read_archive(file: Path) -> list[Item]:
    try:
        with zipfile.ZipFile(file) as archive:
            names = [name for name in archive.namelist() if Path(name).match(f"test/{_ENTITYQ_GLOB}")]
            if not names:
                raise UsageError(f"{file} has no file matching test/{_ENTITYQ_GLOB}.")
            return _read_files(zipfile.Path(archive, name) for name in names)
    except zipfile.BadZipFile as error:
        raise UsageError(f"Cannot read {file}: {error}.") from None


def _read_files(files: Iterable[DataFile]) -> list[Item]:
    return [item for file in sorted(files, key=lambda file: file.name) for item in _read_relation(file)]


def _read_relation(file: DataFile) -> list[Item]:
    relation = file.name.partition(".")[0]
    return read_rows(file, lambda number, row: _parse_item(f"{relation}-{number}", row))
