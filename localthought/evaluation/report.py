"""The results of a run, computed from its directory alone."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from localthought.errors import UsageError
from localthought.evaluation.benchmark import Metric
from localthought.evaluation.metrics import Estimate, estimate_mean, estimate_paired_difference
from localthought.evaluation.run_directory import MANIFEST_FILE, REPORT_FILE, Record, RunDirectory
from localthought.evaluation.variants import Variant

_DEFAULT_BASELINE = "rag"


@dataclass(frozen=True)
class VariantResult:
    variant: Variant
    label: str
    """Distinguishes this result from the others in the report."""
    records: Mapping[str, Record]
    planned: int
    metrics: Mapping[str, Estimate]
    differences: Mapping[str, Estimate]
    """Paired differences from the baseline, over the items that both have."""

    @property
    def failures(self) -> list[Record]:
        return [record for record in self.records.values() if record["error"]]

    @property
    def cost(self) -> dict[str, float]:
        """Means per answered item. `tokens` excludes cached tokens."""
        costs = [record["cost"] for record in self.records.values() if record["cost"]]
        if not costs:
            return {}
        means = {name: fmean(cost[name] for cost in costs) for name in costs[0]}
        return means | {"tokens": means["prompt_tokens"] - means["cached_tokens"] + means["generated_tokens"]}


class EvaluationReport:
    def __init__(
        self,
        directory: RunDirectory,
        baseline: str | None = None,
        variants: Sequence[Variant] = (),
        items: Collection[str] = (),
    ) -> None:
        """`variants` and `items` filter the results. If empty, all are included."""
        self.directory, self.html_path = directory.path, directory.path / REPORT_FILE
        self.manifest = directory.manifest
        self.task: str = self.manifest["configuration"]["task"]
        self.metrics = [Metric(**metric) for metric in self.manifest["metrics"]]
        planned = {Variant.from_record(row): row["items"] for row in self.manifest["variants"]}
        self._records: dict[Variant, dict[str, Record]] = {variant: {} for variant in planned}
        for (variant, item), record in directory.records.items():
            if variant in planned and (not items or item in items):
                self._records[variant][item] = record
        self.baseline = choose_baseline(baseline or self.manifest["baseline"], list(planned))
        self.triggers = list(dict.fromkeys(variant.trigger for variant in planned if variant.trigger))
        self._selected = variants or list(planned)
        self.results = [self._summarize(row, len(items) or planned[row]) for row in self._selected]

    @property
    def judge(self) -> str | None:
        judge = self.manifest["configuration"]["judge"]
        return str(judge["name"]) if judge else None

    @property
    def is_finished(self) -> bool:
        records = [record for result in self.results for record in result.records.values()]
        if self.judge and not all(record["judged"] or record["error"] for record in records):
            return False
        return len(records) >= sum(result.planned for result in self.results)

    @property
    def failures(self) -> list[Record]:
        return [record for result in self.results for record in result.failures]

    def to_json(self) -> dict[str, Any]:
        return {
            "task": self.task,
            "metric": self.metrics[0].name,
            "baseline": self.baseline,
            "judge": self.judge,
            "finished": self.is_finished,
            "out": str(self.directory),
            "results": [self._serialize_result(result) for result in self.results],
        }

    def _serialize_result(self, result: VariantResult) -> dict[str, Any]:
        score = result.metrics.get(self.metrics[0].name)
        return asdict(result.variant) | {
            "n": score.n if score else 0,
            "score": score and score.mean,
            "interval": score and score.interval,
            "failed": len(result.failures),
            "planned": result.planned,
            "metrics": {name: asdict(value) for name, value in result.metrics.items()},
            "differences": {name: asdict(value) for name, value in result.differences.items()},
            "cost": result.cost,
        }

    def _summarize(self, variant: Variant, planned: int) -> VariantResult:
        baseline = self._find_baseline(variant)
        metrics, differences = {}, {}
        for metric in self.metrics:
            values, reference = self._get_values(variant, metric), self._get_values(baseline, metric)
            if values:
                metrics[metric.name] = estimate_mean(list(values.values()), metric.low, metric.high)
            pairs = [(value, reference[item]) for item, value in values.items() if item in reference]
            if pairs and metric.high is not None:
                differences[metric.name] = estimate_paired_difference(pairs, metric.low, metric.high)
        label = self._build_label(variant)
        return VariantResult(variant, label, self._records[variant], planned, metrics, differences)

    def _get_values(self, variant: Variant | None, metric: Metric) -> dict[str, float]:
        values = {}
        for item, record in self._records[variant].items() if variant else ():
            if metric.name in record["scores"]:
                values[item] = record["scores"][metric.name]
            elif record["error"] and metric.high is not None:
                values[item] = metric.low
        # A metric that applies to no answered item, such as one for an expected file, is not reported.
        answered = (
            [record for record in self._records[variant].values() if record["scores"]] if variant else []
        )
        is_unused = (
            answered and not metric.judged and all(metric.name not in record["scores"] for record in answered)
        )
        return {} if is_unused else values

    def _find_baseline(self, variant: Variant) -> Variant | None:
        """Match the model and position. A variant of the baseline method is compared with its first row."""
        rows = [row for row in self._records if row.method == self.baseline]
        matching = [
            row for row in rows if row.model == variant.model and row.position in (variant.position, None)
        ]
        if variant.method == self.baseline:
            return next((row for row in (matching[0], rows[0]) if row != variant), None)
        return next(iter(matching), None)

    def _build_label(self, variant: Variant) -> str:
        is_multi_model = len({row.model for row in self._selected}) > 1
        parts = [
            is_multi_model and variant.model,
            variant.method,
            variant.position,
            variant.trigger and f"trigger {self.triggers.index(variant.trigger) + 1}",
        ]
        return ", ".join(part for part in parts if part)


def choose_baseline(requested: str | None, variants: Sequence[Variant]) -> str:
    methods = list(dict.fromkeys(variant.method for variant in variants))
    if requested and requested not in methods:
        raise UsageError(f"--baseline {requested!r} is not among the run's methods: {', '.join(methods)}.")
    return requested or (_DEFAULT_BASELINE if _DEFAULT_BASELINE in methods else methods[0])


def open_report(directory: str | os.PathLike[str], baseline: str | None = None) -> EvaluationReport:
    """Read the results of a run, which may be incomplete or in progress. No model is loaded."""
    run = RunDirectory(Path(directory).expanduser().absolute())
    if not run.manifest:
        raise UsageError(f"{directory} is not a run directory: it has no {MANIFEST_FILE}.")
    return EvaluationReport(run, baseline)
