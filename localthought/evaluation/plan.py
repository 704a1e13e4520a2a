"""The validated options of a run. Validation precedes any model load or indexing."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from localthought.errors import LibraryError, UsageError
from localthought.evaluation.benchmark import Benchmark, TaskOptions
from localthought.evaluation.data import fetch_dataset, path_exists
from localthought.evaluation.tasks import find_task
from localthought.evaluation.variants import POSITIONS, MethodSpec
from localthought.library.registry import LibraryRegistry
from localthought.pipeline.resources import has_library
from localthought.progress import Reporter
from localthought.settings import Settings, drop_none_values

_MAX_SAMPLES = 1000


class RunPlan:
    def __init__(
        self, task: str, options: TaskOptions, overrides: Mapping[str, object], reporter: Reporter
    ) -> None:
        if options.samples is not None and not 1 <= options.samples <= _MAX_SAMPLES:
            raise UsageError(f"--samples must be from 1 to {_MAX_SAMPLES:,}, got {options.samples}.")
        if overrides.get("method"):
            raise UsageError("evaluate() takes `methods`, not `method`.")
        self.task, self.reporter = task, reporter
        self.benchmark = find_task(task)(options)
        if options.samples not in (None, self.benchmark.samples):
            raise UsageError(f"{task} takes one answer per item. Remove --samples {options.samples}.")
        self._user_settings = drop_none_values(overrides)
        self._load_settings(self.benchmark.settings)
        self.is_judged = any(metric.judged for metric in self.benchmark.metrics)

    def _load_settings(self, task_settings: Mapping[str, object]) -> None:
        self.overrides = {**task_settings, **self._user_settings}
        self.settings = Settings.load(**self.overrides)

    def choose_studies(self, positions: Sequence[str], passage_count: int, triggers: Sequence[str]) -> None:
        if unknown := [position for position in positions if position not in POSITIONS]:
            raise UsageError(f"--positions takes {', '.join(POSITIONS)}, got {unknown[0]!r}.")
        if positions and type(self.benchmark).split_passages is Benchmark.split_passages:
            raise UsageError(f"--positions requires hotpotqa, popqa, entityq or qa, got {self.task}.")
        if not 3 <= passage_count <= 300:
            raise UsageError(f"--context-passages must be from 3 to 300, got {passage_count}.")
        self.positions, self.context_passages, self.triggers = positions, passage_count, triggers

    def choose_items(self, data: Path | None, skip: int, limit: int | None) -> None:
        for flag, value, minimum in ("--skip", skip, 0), ("--limit", limit, 1):
            if value is not None and value < minimum:
                raise UsageError(f"{flag} must be at least {minimum}, got {value}.")
        if data and not path_exists(data):
            raise UsageError(f"--data {data} does not exist.")
        self.data = data or fetch_dataset(self.task, self.benchmark.downloads, self.settings, self.reporter)
        self.dataset = self.benchmark.load(self.data)
        was_short = self.settings.short
        self._load_settings({**self.benchmark.settings, **self.dataset.settings})
        if was_short and not self.settings.short:
            self.reporter.report_message("Most gold answers are sentences, so full answers are requested.")
        for item_id, count in Counter(item.id for item in self.dataset.items).items():
            if count > 1:
                raise UsageError(f"{self.data} has {count} items with id {item_id!r}. Ids must be unique.")
        self.skip, self.items = skip, self.dataset.items[skip:][:limit]
        if not self.items:
            raise UsageError(f"{self.data} has {len(self.dataset.items):,} items, and --skip is {skip:,}.")

    def choose_library(self, library: str | None, docs: Sequence[Path]) -> None:
        if library and docs:
            raise UsageError("Pass either --library or --docs, not both.")
        if (library or docs) and not self.benchmark.uses_library:
            raise UsageError(f"{self.task} searches no documents. Remove --library and --docs.")
        # A public dataset must not search the library in the user's configuration.
        if library or not self.benchmark.searches_default_library:
            self.settings = replace(self.settings, library=library)
        self.library, self.docs = self.settings.library, docs
        if self.library and not docs:
            LibraryRegistry(self.settings.indexes_dir).get_database(self.library).check_exists()
        uses_default = self.benchmark.searches_default_library and has_library(self.settings)
        self.searches_corpus = bool(self.dataset.corpus) and not (self.library or docs or uses_default)
        self.has_library = bool(self.library or docs or uses_default or self.searches_corpus)

    def choose_methods(self, labels: Sequence[str]) -> None:
        has_passages = self.has_library or all(item.question.context for item in self.items)
        labels = labels or self._get_default_methods()
        self.specs = {label: MethodSpec.parse(label, self.settings) for label in labels}
        requiring_library = [label for label, spec in self.specs.items() if spec.library == "required"]
        if requiring_library and not has_passages:
            remedy = "Pass --library or --docs, or remove" if self.benchmark.uses_library else "Remove"
            raise LibraryError(
                f"{' and '.join(requiring_library)} cannot run without documents, and {self.task} has none. "
                f"{remedy} {'them' if requiring_library[1:] else 'it'} from --methods."
            )
        if self.triggers and not any(spec.uses_trigger for spec in self.specs.values()):
            raise UsageError("--triggers requires thot or ratt:reading=thot in --methods.")
        if self.benchmark.uses_library and not has_passages and self.will_search:
            self.reporter.report_message("There are no passages to search: every method answers closed-book.")

    @property
    def will_search(self) -> bool:
        return any(spec.library != "unused" for spec in self.specs.values())

    def _get_default_methods(self) -> list[str]:
        if self.positions or self.triggers:
            return ["rag", "thot"]
        return ["io", "rag", "ratt"] if self.has_library else ["io", "ratt"]
