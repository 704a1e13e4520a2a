"""The interface of an evaluation task: its items, corpus and scoring."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from localthought.answer import Answer
from localthought.engine import Model
from localthought.methods.core.question import Question


@dataclass(frozen=True)
class Paragraph:
    title: str
    text: str


@dataclass(frozen=True)
class Item:
    id: str
    """Unique within the dataset, and stable across runs."""
    question: Question
    reference: Any = None
    """JSON-serializable input of the scorer, stored with each answer."""
    passages: Sequence[Paragraph] = ()
    """The item's context, in order, for the position study."""


@dataclass(frozen=True)
class Dataset:
    items: Sequence[Item]
    """`--skip` and `--limit` slice this, so every prefix must be an unbiased sample: see `shuffle_items`."""
    corpus: Sequence[Paragraph] = ()
    """The passages to search, unless the user names a library."""
    answer_files: Sequence[Path] = field(default=(), compare=False)
    """The files that contain gold answers, which must not be searched."""
    settings: Mapping[str, object] = field(default_factory=dict)
    """Overrides of `Benchmark.settings` for this dataset."""


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    low: float = 0
    high: float | None = 100
    """None for a count. A failed item scores `low` on a bounded metric, and is excluded from a count."""
    judged: bool = False
    """Whether `Benchmark.judge` computes it. Reports label it model-judged."""


@dataclass(frozen=True)
class Scores:
    values: Mapping[str, float]
    """By metric name. Metrics that do not apply to the item are omitted."""
    details: Any = None
    """JSON that explains the values, such as why each sample failed."""


@dataclass(frozen=True)
class TaskOptions:
    run_code: bool = False
    samples: int | None = None
    """Answers per item, if the user set `--samples`."""


class Benchmark(ABC):
    """A task. `tasks.TASKS` maps each task name to a subclass."""

    metrics: Sequence[Metric]
    """The first is the primary score."""
    downloads: ClassVar[Mapping[str, str]] = {}
    """The publisher's URL by file name. Without `--data`, `load` receives the download directory."""
    settings: Mapping[str, object] = {}
    """Per-question settings for every method, such as `short`. The user's settings take precedence."""
    samples: int = 1
    """Answers per item. They differ only in their seed, so more than one requires a `temperature`."""
    uses_library: ClassVar[bool] = True
    """If false, nothing is searched, and `--library` and `--docs` are rejected."""
    searches_default_library: ClassVar[bool] = False
    """Whether to search the default library of `ask` if none is named."""

    def __init__(self, options: TaskOptions) -> None:  # noqa: B027
        """Raise UsageError if the task cannot run with `options`."""

    @abstractmethod
    def load(self, data: Path) -> Dataset:
        """Read the dataset from a file or directory."""

    async def prepare(self, model: Model, item: Item) -> Item:
        """Generate `question.text` and `reference` with the judge, once for all methods and models."""
        return item

    def score(self, item: Item, answers: Sequence[Answer]) -> Scores:
        """Compute the model-free metrics from one answer per sample. An exception aborts the run."""
        return Scores({})

    async def judge(self, model: Model, item: Item, answers: Sequence[str]) -> Scores:
        """Compute the judged metrics. Called concurrently, after all items are answered."""
        return Scores({})

    def split_passages(
        self, item: Item, passages: Sequence[Paragraph]
    ) -> tuple[list[Paragraph], list[Paragraph]]:
        """Return (gold passages, distractors) for the position study."""
        return [], []
