"""HotpotQA (Yang et al. 2018): each question needs two paragraphs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from localthought.answer import Answer
from localthought.evaluation.benchmark import Dataset, Item, Metric, Paragraph
from localthought.evaluation.data import Row, find_file, read_rows
from localthought.evaluation.metrics import compute_f1, tokenize_official
from localthought.evaluation.tasks.short_answers import EXACT_MATCH, F1, USAGE, ShortAnswerTask, build_corpus
from localthought.methods.core.question import Question
from localthought.text.normalize import clean_text

_NO_PARTIAL_CREDIT = (["yes"], ["no"], ["noanswer"])


class HotpotQA(ShortAnswerTask):
    metrics = (
        F1,
        EXACT_MATCH,
        Metric("both_gold", "Both gold %"),
        Metric("other_passages", "Other passages", high=None),
        *USAGE,
    )
    downloads: ClassVar[Mapping[str, str]] = {
        "validation.parquet": "https://huggingface.co/datasets/hotpotqa/hotpot_qa/resolve/main/"
        "distractor/validation-00000-of-00001.parquet"
    }

    def load(self, data: Path) -> Dataset:
        file = find_file(data, "questions.jsonl*", "hotpot_dev_distractor*.json*", "validation*.parquet")
        items = read_rows(file, _parse_item)
        corpus = build_corpus(items, file.parent)
        by_title = {passage.title: passage for passage in corpus}

        def add_gold_passages(item: Item) -> Item:
            gold = [by_title[title] for title in item.reference["gold_titles"] if title in by_title]
            return replace(item, passages=item.passages or gold)

        return Dataset([add_gold_passages(item) for item in items], corpus, [file])

    def compare_answer(self, item: Item, answer: Answer) -> dict[str, float]:
        predicted = [] if answer.abstained else tokenize_official(answer.text)
        gold = tokenize_official(item.reference["answers"][0])
        all_or_nothing = predicted in _NO_PARTIAL_CREDIT or gold in _NO_PARTIAL_CREDIT
        final = next((node for node in reversed(answer.trace) if node.kind == "answer"), answer.trace[-1])
        titles = [_normalize_title(hit.title) for hit in answer.passages if hit.id in final.evidence]
        gold_titles = _get_gold_titles(item)
        return {
            "f1": 100 * (predicted == gold if all_or_nothing else compute_f1(predicted, gold)),
            "exact_match": 100 * (predicted == gold and not answer.abstained),
            "both_gold": 100 * (gold_titles <= set(titles)),
            "other_passages": sum(title not in gold_titles for title in titles),
        }

    def split_passages(
        self, item: Item, passages: Sequence[Paragraph]
    ) -> tuple[list[Paragraph], list[Paragraph]]:
        gold_titles = _get_gold_titles(item)
        # Reversed, so that the item's paragraph overrides a retrieved fragment with the same title.
        by_title = {_normalize_title(passage.title): passage for passage in reversed(passages)}
        gold = [by_title[title] for title in sorted(gold_titles)] if gold_titles <= by_title.keys() else []
        return gold, [passage for passage in passages if _normalize_title(passage.title) not in gold_titles]


def _parse_item(number: int, row: Row) -> Item:
    titles = row.get("gold_titles") or [title for title, _ in _read_pairs(row["supporting_facts"], "sent_id")]
    context = _read_pairs(row.get("context", ()), "sentences")
    return Item(
        str(row.get("_id") or row.get("id") or number),
        Question(row["question"].strip()),
        {"answers": [row["answer"].strip()], "gold_titles": sorted({title.strip() for title in titles})},
        [Paragraph(title.strip(), "".join(sentences).strip()) for title, sentences in context],
    )


def _read_pairs(field: Any, value_key: str) -> list[Any]:
    """The JSON release has a list of pairs; the Hugging Face release has two parallel lists."""
    return list(zip(field["title"], field[value_key], strict=True) if isinstance(field, dict) else field)


def _get_gold_titles(item: Item) -> set[str]:
    return set(map(_normalize_title, item.reference["gold_titles"]))


def _normalize_title(title: str) -> str:
    """Normalize `title` as the library does."""
    return " ".join(clean_text(title).split())
