"""`localthought eval`"""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource
lazy from rich import box
lazy from rich.console import Console
lazy from rich.table import Column, Table

from localthought.cli import options, terminal
from localthought.cli.terminal import escape_control_characters, print_json, print_message, print_result
from localthought.errors import LocalthoughtError, UsageError
lazy from localthought import evaluation
lazy from localthought.evaluation import EvaluationReport, report_view

_PATH_TYPE = click.Path(path_type=Path)


@click.command("eval", cls=options.VariadicDocsCommand)
@click.argument("task", required=False)
@click.option("--data", type=_PATH_TYPE, help="The data set's file or directory.  [default: download it]")
@options.library_options
@click.option("--methods", default="", metavar="A,B", help="Each may have settings: rag:top_k=8.")
@click.option("--baseline", metavar="METHOD", help="The method to compare the others with.  [default: rag]")
@click.option("--model", multiple=True, metavar="NAME|PATH", help="Repeat it to compare models.")
@click.option("--limit", type=int, metavar="N", help="Run N items.")
@click.option("--skip", type=int, default=0, metavar="N", help="Skip the first N items.")
@click.option("--out", type=_PATH_TYPE, metavar="DIR", help="The run directory. An existing run resumes.")
@click.option(
    "--report", type=_PATH_TYPE, metavar="DIR", help="Only show the results so far of the run in DIR."
)
@click.option("--json", "as_json", is_flag=True, help="Print the results as one JSON object.")
@click.option("--run-code", is_flag=True, help="Let humaneval run the model's code, in a sandbox.")
@click.option("--samples", type=int, metavar="N", help="Answers to each humaneval problem.")
@click.option("--judge", metavar="NAME|PATH", help="The model that judges.  [default: the first --model]")
@click.option("--positions", default="", metavar="first,middle,last", help="Vary the answer's position.")
@click.option("--context-passages", default=10, metavar="N", help="Passages per context.  [default: 10]")
@click.option(
    "--triggers", type=_PATH_TYPE, metavar="FILE", help="Compare Thread of Thought's triggers, one a line."
)
@options.reasoning_options
@options.runtime_options
@click.pass_context
def command(
    context: click.Context, /, task: str | None, report: Path | None, as_json: bool, **params: Any
) -> None:
    """Compare methods on a data set, or on your own questions.

    TASK is hotpotqa, popqa, entityq, humaneval, game24, truthfulqa, writing, mtcr, or qa for a CSV or
    JSON Lines file of your own.
    """
    passed = {name for name in params if context.get_parameter_source(name) is ParameterSource.COMMANDLINE}
    if report and passed <= {"baseline"}:
        results = evaluation.open_report(report, params["baseline"])
        evaluation.write_report(results)
    elif task and not report:
        results = evaluation.evaluate(task, reporter=terminal.TerminalReporter(), **params)
    else:
        raise UsageError("Pass either TASK, or --report DIR with no options but --baseline and --json.")

    if as_json:
        print_json(results.to_json())
    else:
        _print_report(results)
    print_message(f"Report: {results.html_path}")
    if results.failures and not report:
        failure, answer_count = results.failures[0], sum(len(result.records) for result in results.results)
        raise LocalthoughtError(
            f"{len(results.failures):,} of {answer_count:,} answers failed; the same command retries them. "
            f"The first, {failure['method']} on item {failure['item']}: {failure['error']}"
        )


def _print_report(report: EvaluationReport) -> None:
    print_result(report_view.format_heading(report), style="bold", end="\n\n")
    secondary_table = report_view.build_secondary_table(report, show_intervals=False)
    for table in filter(None, [report_view.build_score_table(report), secondary_table]):
        _print_table(table)
        print_result("")
    for note in report_view.build_notes(report):
        print_result(note, style="dim")


def _print_table(table: report_view.TextTable) -> None:
    label_header, *value_headers = map(escape_control_characters, table.header)
    columns = [Column(label_header, overflow="fold")]
    columns += [Column(name, justify="right", overflow="fold") for name in value_headers]
    rich_table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for row in table.rows:
        rich_table.add_row(*map(escape_control_characters, row))
    console = Console(markup=False, highlight=False, emoji=False)
    # Do not wrap the table when stdout is a file or a pipe.
    render_options = console.options.update_width(console.width if console.is_terminal else 1000)
    for line in console.render_lines(rich_table, render_options, pad=False):
        print_result("".join(segment.text for segment in line).rstrip())
