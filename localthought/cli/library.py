"""`localthought library`"""

from collections.abc import Sequence
from pathlib import Path

import click
lazy from rich import filesize

from localthought.cli.terminal import TerminalReporter, print_json, print_message, print_result
lazy from localthought.library import registry
lazy from localthought.pipeline.resources import open_library
lazy from localthought.settings import Settings

_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_library_option = click.option("--library", metavar="NAME", help="The library.  [default: default]")


@click.group("library")
def command() -> None:
    """List, inspect and erase libraries."""


@command.command("list")
@_json_option
def list_libraries(as_json: bool) -> None:
    """List the libraries."""
    libraries = registry.LibraryRegistry(Settings.load().indexes_dir)
    if as_json:
        print_json(libraries.to_json())
    elif not (summaries := libraries.list_summaries()):
        print_message("There are no libraries. `localthought index DIRECTORY` creates one.")
    else:
        for summary in summaries:
            _print_summary(summary)


@command.command("show")
@click.argument("name", required=False)
@_library_option
@click.option("--files", is_flag=True, help="Also list every indexed file.")
@_json_option
def show_library(name: str | None, library: str | None, files: bool, as_json: bool) -> None:
    """Show a library's contents, and which files it skipped and why."""
    settings = Settings.load(library=name or library)
    database = registry.LibraryRegistry(settings.indexes_dir).get_database(settings.library)
    if as_json:
        print_json(registry.describe_library(database))
        return
    summary, details = registry.get_library_summary(database), registry.get_library_details(database)
    _print_summary(summary)
    print_result(f"Stored in {details.folder}\nEmbedder: {summary.embedder or 'none yet'}")
    sections: dict[str, Sequence[object]] = {
        "Excluded": [f"{source}: {', '.join(globs)}" for source, globs in details.excludes.items()],
        "Unavailable": details.unreachable,
        "Forgotten": details.forgotten,
        "Skipped": details.skipped,
        "Read in part": details.warnings,
        "Files": details.indexed if files else [],
    }
    for heading, lines in sections.items():
        if lines:
            print_result(f"{heading}:", style="bold")
            print_result("\n".join(f"  {line}" for line in lines))


@command.command("remove")
@click.argument("name")
@_json_option
def remove_library(name: str, as_json: bool) -> None:
    """Erase a library. The documents themselves are not modified."""
    database = registry.LibraryRegistry(Settings.load().indexes_dir).get_database(name)
    registry.remove_library(database, TerminalReporter())
    if as_json:
        print_json({"removed": name})
    else:
        print_result(f"Removed the library {name!r}.")


@command.command("forget")
@click.argument("paths", nargs=-1, required=True, type=click.Path(readable=False, path_type=Path))
@_library_option
@_json_option
def forget_paths(paths: tuple[Path, ...], library: str | None, as_json: bool) -> None:
    """Erase files or directories from a library, and exclude them from later indexing."""
    with open_library(Settings.load(library=library), TerminalReporter()) as target_library:
        file_count = target_library.forget(paths)
    if as_json:
        print_json({"forgotten": file_count})
    else:
        print_result(f"Files erased from the library {target_library.name!r}: {file_count:,}.")


def _print_summary(summary: registry.Summary) -> None:
    print_result(summary.name, style="bold", end=": ")
    counts = f"{summary.files:,} files, {summary.passages:,} passages, {filesize.decimal(summary.bytes)}"
    print_result(summary.error or counts)
    for source in summary.sources:
        print_result(f"  {source}")
