"""`localthought index`"""

from collections import Counter
from pathlib import Path

import click

from localthought.cli.terminal import TerminalReporter, print_json, print_message, print_result
lazy from localthought.library.types import IndexReport, Problem
lazy from localthought.pipeline.resources import open_library
lazy from localthought.settings import Settings

_MAX_FILES_PER_REASON = 10


@click.command("index")
@click.argument("paths", nargs=-1, type=click.Path(readable=False, path_type=Path))
@click.option("--library", metavar="NAME", help="The library to update or create.  [default: default]")
@click.option("--exclude", metavar="GLOB", multiple=True, help="Exclude matching files, in later runs too.")
@click.option("--reset-excludes", is_flag=True, help="Clear the stored excludes of these paths.")
@click.option("--embedder", metavar="NAME|PATH", help="The sentence-transformers model of a new library.")
@click.option("--rebuild", is_flag=True, help="Read and embed everything again, as when changing embedder.")
@click.option("--watch", is_flag=True, help="Keep indexing changes until interrupted.")
@click.option("--offline", is_flag=True, default=None, help="Never download a model.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each update.")
def command(
    paths: tuple[Path, ...],
    exclude: tuple[str, ...],
    reset_excludes: bool,
    rebuild: bool,
    watch: bool,
    as_json: bool,
    **settings: object,
) -> None:
    """Add files and directories to a library, or update it.

    With no PATHS, every source directory of the library is checked for changes.
    """
    with open_library(Settings.load(**settings), TerminalReporter(), create=True) as library:
        report = library.index(paths, exclude=exclude, reset_excludes=reset_excludes, rebuild=rebuild)
        _print_report(report, as_json)
        if watch:
            print_message("Watching for changes. Press Ctrl-C to stop.")
            for report in library.watch(paths):
                _print_report(report, as_json)


def _print_report(report: IndexReport, as_json: bool) -> None:
    if as_json:
        print_json(report.to_json())
        return
    _print_problems("Skipped", report.skipped)
    _print_problems("Read in part", report.warnings)
    print_result(
        f"Files: {report.added:,} added, {report.updated:,} updated, {report.removed:,} removed, "
        f"{report.unchanged:,} unchanged, {len(report.skipped):,} skipped. "
        f"Passages embedded: {report.embedded:,}."
    )


def _print_problems(label: str, problems: list[Problem]) -> None:
    reason_counts: Counter[str] = Counter()
    for problem in problems:
        reason_counts[problem.reason] += 1
        if reason_counts[problem.reason] <= _MAX_FILES_PER_REASON:
            print_result(f"{label}: {problem}", style="yellow")
    if omitted_count := sum(max(count - _MAX_FILES_PER_REASON, 0) for count in reason_counts.values()):
        text = f"{label}: {omitted_count:,} more like these; `localthought library show` lists them."
        print_result(text, style="yellow")
