"""Renders a report: text tables for the terminal, and a self-contained HTML page with SVG figures."""

import io
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import resources
from typing import Any

lazy import jinja2
lazy from matplotlib import style
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from localthought.evaluation.benchmark import Metric
from localthought.evaluation.metrics import Estimate
from localthought.evaluation.report import EvaluationReport, VariantResult
from localthought.evaluation.run_directory import TRACES_FILE, Record
from localthought.pages import trace_page
from localthought.system.files import write_private_file

_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
}
_WIDTH_INCHES = 9
_MARKERS = "osD^v"
_MAX_LABEL_CHARS = 48
_COST_LABELS = {"tokens": "Tokens computed", "seconds": "Seconds"}


@dataclass(frozen=True)
class TextTable:
    header: list[str]
    rows: list[list[str]]


def format_heading(report: EvaluationReport) -> str:
    models = dict.fromkeys(result.variant.model for result in report.results)
    return f"{report.task} with {', '.join(models)}"


def _format_label(metric: Metric) -> str:
    return f"{metric.label} (model-judged)" if metric.judged else metric.label


def build_score_table(report: EvaluationReport) -> TextTable:
    metric, results = report.metrics[0], report.results
    scores = [_format_estimate(result.metrics.get(metric.name), metric) for result in results]
    differences = [_format_estimate(result.differences.get(metric.name), metric, "+") for result in results]
    columns = {
        "Method": [result.label for result in results],
        "n": [_format_count(result) for result in results],
        "Failed": [str(len(result.failures) or "") for result in results],
        _format_label(metric): scores,
        f"Against {report.baseline}": differences,
        "Tokens": [f"{result.cost['tokens']:,.0f}" if result.cost else "" for result in results],
        "Seconds": [f"{result.cost['seconds']:,.2f}" if result.cost else "" for result in results],
    }
    return _build_table(columns)


def build_secondary_table(report: EvaluationReport, *, show_intervals: bool) -> TextTable | None:
    return _tabulate_metrics(report, [result.metrics for result in report.results], "", show_intervals)


def _build_difference_table(report: EvaluationReport) -> TextTable | None:
    table = _tabulate_metrics(report, [result.differences for result in report.results], "+", True)
    return table and TextTable(table.header, [row for row in table.rows if any(row[1:])])


def build_notes(report: EvaluationReport) -> list[str]:
    lines = ["Brackets show 95% intervals; differences are paired. Tokens and seconds are per item."]
    lines += [f"Trigger {number}: {trigger}" for number, trigger in enumerate(report.triggers, 1)]
    if report.judge:
        lines.append(f"The judge is a model, {report.judge}.")
    if report.failures:
        lines.append("A failed item has the lowest score.")
    if not report.is_finished:
        lines.append("The run is incomplete. Repeat its command to resume it.")
    return lines


def _tabulate_metrics(
    report: EvaluationReport, rows: list[Mapping[str, Estimate]], sign: str, intervals: bool
) -> TextTable | None:
    columns = {"Method": [result.label for result in report.results]}
    for metric in report.metrics[1:]:
        cells = [_format_estimate(row.get(metric.name), metric, sign, interval=intervals) for row in rows]
        columns[_format_label(metric)] = cells
    table = _build_table(columns)
    return table if table.header[1:] else None


def _build_table(columns: dict[str, list[str]]) -> TextTable:
    nonempty = {name: cells for name, cells in columns.items() if any(cells)}
    return TextTable(list(nonempty), [list(row) for row in zip(*nonempty.values(), strict=True)])


def _format_count(result: VariantResult) -> str:
    completed = len(result.records)
    return f"{completed:,}" if completed >= result.planned else f"{completed:,} of {result.planned:,}"


def _format_estimate(value: Estimate | None, metric: Metric, sign: str = "", *, interval: bool = True) -> str:
    if value is None:
        return ""
    format_spec = f"{sign}z.{1 if (metric.high or 100) > 10 else 2}f"
    if not (interval and value.interval):
        return f"{value.mean:{format_spec}}"
    low, high = value.interval
    return f"{value.mean:{format_spec}} [{low:{format_spec}}, {high:{format_spec}}]"


def _plot_intervals(
    rows: Sequence[tuple[str, Estimate | None]], axis_title: str, *, mark_zero: bool = False
) -> str:
    """Plot one row per estimate. A row has the same colour and marker in every figure."""
    series = [(index, label, value) for index, (label, value) in enumerate(rows) if value]
    with _create_figure(0.8 + 0.34 * len(series)) as figure:
        axes = figure.subplots()
        for y_position, (index, _, value) in enumerate(series):
            axes.errorbar(value.mean, y_position, xerr=_compute_error_bars(value), **_get_series_style(index))  # type: ignore[arg-type]
        axes.set_yticks(range(len(series)), [_truncate_label(label) for _, label, _ in series])
        axes.set(ylim=(len(series) - 0.5, -0.5), xlabel=axis_title)
        axes.grid(axis="y", visible=False)
        if mark_zero:
            axes.axvline(0, color="#444", linewidth=1)
        return _render_svg(figure)


def _plot_score_by_cost(
    rows: Sequence[tuple[str, Estimate | None, Mapping[str, float]]], axis_title: str
) -> str:
    with _create_figure(3.4 + 0.12 * len(rows)) as figure:
        panels: list[Axes] = list(figure.subplots(1, 2, sharey=True))
        for axes, (unit, name) in zip(panels, _COST_LABELS.items(), strict=True):
            for index, (label, value, cost) in enumerate(rows):
                if value and cost:
                    series_style = _get_series_style(index) | {"label": _truncate_label(label)}
                    axes.errorbar(cost[unit], value.mean, yerr=_compute_error_bars(value), **series_style)  # type: ignore[arg-type]
            axes.set(xlabel=f"{name} per item", xlim=(0, axes.get_xlim()[1] * 1.05))
        panels[0].set_ylabel(axis_title)
        handles, labels = panels[0].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside lower center", ncols=2, frameon=False)
        return _render_svg(figure)


@contextmanager
def _create_figure(height_inches: float) -> Iterator[Figure]:
    # Reset the style: the user's matplotlibrc may require LaTeX or use white text.
    with style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        # The browser renders the text with its fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure(figsize=(_WIDTH_INCHES, height_inches), layout="constrained")


def _get_series_style(index: int) -> dict[str, object]:
    return {"color": f"C{index % 10}", "fmt": _MARKERS[index // 10 % len(_MARKERS)], "capsize": 3}


def _compute_error_bars(value: Estimate) -> list[list[float]] | None:
    if not value.interval:
        return None
    low, high = value.interval
    return [[max(0, value.mean - low)], [max(0, high - value.mean)]]


def _truncate_label(label: str) -> str:
    return label if len(label) <= _MAX_LABEL_CHARS else f"{label[:20]}…{label[21 - _MAX_LABEL_CHARS :]}"


def _render_svg(figure: Figure) -> str:
    stream = io.StringIO()
    figure.savefig(stream, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return stream.getvalue()[stream.getvalue().index("<svg") :]


def write_report(report: EvaluationReport) -> None:
    items, answers, labels = _group_records(report)
    source = (resources.files(__package__) / "report.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    provenance = {key: report.manifest[key] for key in ("configuration", "sittings")}
    page = template.render(
        report=report,
        heading=format_heading(report),
        score_label=_format_label(report.metrics[0]),
        score_table=build_score_table(report),
        secondary_table=build_secondary_table(report, show_intervals=True),
        difference_table=_build_difference_table(report),
        notes=build_notes(report),
        figures=_render_figures(report),
        items=items,
        traces=TRACES_FILE,
        configuration=json.dumps(provenance, indent=2),
    )
    if answers:
        write_private_file(report.directory / TRACES_FILE, trace_page(answers, labels))
    write_private_file(report.html_path, page)


def _render_figures(report: EvaluationReport) -> dict[str, str]:
    name, axis_title = report.metrics[0].name, _format_label(report.metrics[0])
    score_rows = [(result.label, result.metrics.get(name)) for result in report.results]
    differences = [(result.label, result.differences.get(name)) for result in report.results]
    costs = [(result.label, result.metrics.get(name), result.cost) for result in report.results]
    figures = {}
    if any(value for _, value in score_rows):
        figures["Score, with 95% intervals"] = _plot_intervals(score_rows, axis_title)
    if any(value for _, value in differences):
        caption = f"Paired difference from {report.baseline}"
        figures[caption] = _plot_intervals(differences, f"Difference in {axis_title}", mark_zero=True)
    if any(value and cost for _, value, cost in costs):
        figures["Score against cost"] = _plot_score_by_cost(costs, axis_title)
    return figures


def _group_records(report: EvaluationReport) -> tuple[list[list[Record]], list[dict[str, Any]], list[str]]:
    """Return the records by item, all answers, and their labels. `first_trace` indexes the answers."""
    answers: list[dict[str, Any]] = []
    items, labels = [], []
    for item in dict.fromkeys(item for result in report.results for item in result.records):
        rows = []
        for result in report.results:
            if record := result.records.get(item):
                rows.append(record | {"label": result.label, "first_trace": len(answers)})
                answers += record["samples"]
                labels += [f"{item}: {result.label}"] * len(record["samples"])
        items.append(rows)
    return items, answers, labels
