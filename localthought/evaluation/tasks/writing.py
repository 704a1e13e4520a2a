"""Creative writing (Yao et al. 2023): a coherent passage whose paragraphs end with given sentences."""

import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import ClassVar

from localthought.answer import Answer
from localthought.engine import Model
from localthought.errors import UsageError
from localthought.evaluation.benchmark import Benchmark, Dataset, Item, Metric, Scores
from localthought.evaluation.data import find_file, read_text
from localthought.evaluation.tasks import load_prompts
from localthought.evaluation.tasks.judge import grade_criteria
from localthought.methods.core.question import Question, Task
from localthought.text.normalize import clean_text

_PROMPTS = load_prompts("writing")
_CRITERIA: dict[str, str] = _PROMPTS["judge"]["criteria"]
_ENDING_SEPARATOR = re.compile(
    r"(?:(?<=[.!?])|(?<=[.!?][\"”’']))(?<!\bMr\.)(?<!\bMrs\.)(?<!\bDr\.)\s+(?![a-z])"
)
_MAX_SCORE = 10
# A label must be one token, and many tokenizers split 10 or 7.5, so grades range from 0 to 9.
_MAX_GRADE = 9


class Writing(Benchmark):
    metrics = (
        *(Metric(name, name.capitalize(), high=_MAX_SCORE, judged=True) for name in ["overall", *_CRITERIA]),
        Metric("endings", "Endings kept"),
    )
    downloads: ClassVar = {
        "data_100_random_text.txt": "https://raw.githubusercontent.com/princeton-nlp/tree-of-thought-llm/master/src/tot/data/text/data_100_random_text.txt"
    }
    settings = frozendict(abstain=False)

    def load(self, data: Path) -> Dataset:
        file = find_file(data, "data_100_random_text.txt", "*.txt")
        lines = [" ".join(line.split()) for line in clean_text(read_text(file)).splitlines() if line.strip()]
        if not lines:
            raise UsageError(f"{file} is empty. Each line must contain the last sentences of one passage.")
        return Dataset([_parse_item(number, line) for number, line in enumerate(lines, 1)])

    def score(self, item: Item, answers: Sequence[Answer]) -> Scores:
        [answer] = answers
        return Scores({"endings": _score_endings(answer.text, item.reference)})

    async def judge(self, model: Model, item: Item, answers: Sequence[str]) -> Scores:
        [answer] = answers
        scores = dict.fromkeys(_CRITERIA, 0.0)
        if answer.strip():
            context = _PROMPTS["judge"]["material"].format(assignment=item.question.text, answer=answer)
            for name, grade in (await grade_criteria(model, context, _CRITERIA, 0, _MAX_GRADE)).items():
                scores[name] = round(2 * grade * _MAX_SCORE / _MAX_GRADE) / 2
        return Scores({"overall": fmean(scores.values())} | scores)


def _parse_item(number: int, line: str) -> Item:
    endings = _ENDING_SEPARATOR.split(line)
    numbered = "\n".join(f"{index}. {ending}" for index, ending in enumerate(endings, 1))
    text = _PROMPTS["question"].format(count=len(endings), endings=numbered)
    task = Task(**_PROMPTS["task"], depth=len(endings))
    return Item(str(number), Question(text, search=line, task=task), endings)


def _score_endings(passage: str, endings: Sequence[str]) -> float:
    """Return the percentage of `endings` that end a longer paragraph. Copying the list scores 0."""
    paragraphs = [
        _normalize_text(re.sub(r"^\W*(?:paragraph )?\d+", "", line.lower())) for line in passage.splitlines()
    ]
    return 100 * fmean(
        any(text.endswith(f" {_normalize_text(ending)}") for text in paragraphs) for ending in endings
    )


def _normalize_text(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))
