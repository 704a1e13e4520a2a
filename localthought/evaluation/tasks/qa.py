"""User-supplied questions and answers, evaluated on the user's library."""

import ast
import json
import re
from pathlib import Path
from typing import Any

from localthought.answer import Answer
from localthought.evaluation.benchmark import Dataset, Item, Metric
from localthought.evaluation.data import Row, find_file, read_rows
from localthought.evaluation.metrics import tokenize_answer
from localthought.evaluation.tasks.short_answers import ACCURACY, EXACT_MATCH, F1, USAGE, ShortAnswerTask
from localthought.methods.core.question import Question
from localthought.text.normalize import clean_text

_QUESTION_KEYS = ("question", "questions", "query", "q")
_ANSWER_KEYS = ("answer", "answers", "expected answer", "expected", "ground truth", "reference", "gold", "a")
_FILE_KEYS = ("file", "files", "expected file")
_PAGE_KEYS = ("page", "pages", "expected page")
_PAGE_RANGE = re.compile(r"(\d{1,5})(?:\s*[-–]\s*(\d{1,5}))?")
_SOURCE_METRICS = (
    Metric("evidence_file", "Evidence from file"),
    Metric("evidence_page", "Evidence from page"),
    Metric("citation_file", "Citations from file"),
    Metric("citation_page", "Citations from page"),
)
# Articles are not counted.
_MIN_SENTENCE_WORDS, _MAX_PHRASE_WORDS = 4, 8


class UserQuestions(ShortAnswerTask):
    metrics = (F1, ACCURACY, EXACT_MATCH, *_SOURCE_METRICS, *USAGE)
    searches_default_library = True

    def load(self, data: Path) -> Dataset:
        file = find_file(data, "questions.*", "qa.*")
        items = read_rows(file, _parse_item, *_QUESTION_KEYS)
        # A correct phrase has a low F1 against a gold sentence.
        gold_answers = [answer for item in items for answer in item.reference["answers"][:1]]
        mostly_sentences = 2 * sum(map(_is_sentence, gold_answers)) > len(gold_answers)
        return Dataset(items, answer_files=[file], settings={"short": not mostly_sentences})

    def compare_answer(self, item: Item, answer: Answer) -> dict[str, float]:
        """One passage from the expected source counts as evidence. Citations must all be from there."""
        values = super().compare_answer(item, answer)
        if not (files := item.reference.get("files")):
            return values
        evidence = [hit for hit in answer.passages if hit.id in answer.trace[-1].evidence]
        pages = item.reference["pages"]
        for name, combine, sources in (
            ("evidence", any, [(hit.path, hit.page) for hit in evidence]),
            ("citation", all, [(citation.path, citation.page) for citation in answer.citations]),
        ):
            in_file = (_matches_file(path, files) for path, _ in sources)
            values[f"{name}_file"] = 100 * (bool(sources) and combine(in_file))
            if pages:
                on_page = (_matches_file(path, files) and page in pages for path, page in sources)
                values[f"{name}_page"] = 100 * (bool(sources) and combine(on_page))
        return values


def _matches_file(path: Path, files: list[str]) -> bool:
    """Each of `files` is the end of a path, with or without its extension."""
    endings = tuple("/" + file.replace("\\", "/").removeprefix("./").lstrip("/").casefold() for file in files)
    return any(f"/{form.as_posix()}".casefold().endswith(endings) for form in (path, path.with_suffix("")))


def _is_sentence(answer: str) -> bool:
    count = len(tokenize_answer(answer))
    return count > _MAX_PHRASE_WORDS or (count >= _MIN_SENTENCE_WORDS and answer.endswith((".", "。")))


def _parse_item(number: int, row: Row) -> Item:
    question = _to_text(_get_field(row, _QUESTION_KEYS))
    if not question:
        raise ValueError("its question is empty")
    answers = _parse_answers(_get_field(row, _ANSWER_KEYS), question)
    files, page_texts = (_parse_optional_list(row, keys) for keys in (_FILE_KEYS, _PAGE_KEYS))
    ranges = _PAGE_RANGE.findall(",".join(page_texts))
    pages = [page for first, last in ranges for page in range(int(first), int(last or first) + 1)]
    sources = {"files": files, "pages": pages} if files else {}
    return Item(str(number), Question(question), {"answers": answers} | sources)


def _parse_optional_list(row: Row, names: tuple[str, ...]) -> list[str]:
    value = next((value for name, value in row.items() if name.replace("_", " ") in names), None)
    values = (
        _parse_list(value.strip())
        if isinstance(value, str)
        else value
        if isinstance(value, list)
        else [value]
    )
    return [text for text in map(_to_text, values) if text]


def _get_field(row: Row, names: tuple[str, ...]) -> Any:
    fields = {name.replace("_", " "): value for name, value in row.items()}
    for name in names:
        if name in fields:
            return fields[name]
    raise ValueError(f"it has no {names[0]}, only {', '.join(map(repr, row))}")


def _parse_answers(value: Any, question: str) -> list[str]:
    if isinstance(value, str):
        value = _parse_list(value.strip())
    if value == []:
        return []
    if answers := [text for text in map(_to_text, value if isinstance(value, list) else [value]) if text]:
        return answers
    raise ValueError(f"{question[:60]!r} has no answer; use [] for an unanswerable question")


def _parse_list(cell: str) -> list[Any]:
    """Parse a JSON or Python list, or values separated by "|"."""
    if cell.startswith("[") and cell.endswith("]"):
        for parse in (json.loads, ast.literal_eval):
            try:
                return list(parse(cell))
            except SyntaxError, ValueError:
                continue
    return cell.split("|")


def _to_text(value: Any) -> str:
    if isinstance(value, dict | list):
        raise TypeError(f"expected a string, got {json.dumps(value)[:60]}")
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else clean_text(str(value)).strip()
