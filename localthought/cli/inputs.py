"""Reads batch files and pipes. A pipe may be unbounded, so every read has a size limit."""

import io
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import click

from localthought.cli.terminal import print_message
from localthought.errors import UsageError
lazy from localthought.library import read_pipe

STDIN, STDIN_NAME = Path("-"), "Standard input"
MAX_INPUT_BYTES = 100_000_000
MAX_BATCH_ENTRIES = 100_000

batch_option = click.option(
    "--batch",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path),
    help="A UTF-8 file with one entry a line, or - for standard input.",
)


def read_entries(argument: str | None, batch: Path | None, entry_name: str) -> list[str]:
    """Return `[argument]`, or the non-blank lines of `batch`. Exactly one of the two must be set."""
    if argument is not None and batch is None:
        return [argument]
    if argument is not None or batch is None:
        raise UsageError(f"Pass either a {entry_name} or --batch FILE.")
    name = STDIN_NAME if batch == STDIN else str(batch)
    with _open_input(batch) as stream:
        data = stream.read(MAX_INPUT_BYTES + 1)
    if len(data) > MAX_INPUT_BYTES:
        raise _make_size_error(name)
    entries = list(islice(read_lines(io.BytesIO(data), name), MAX_BATCH_ENTRIES + 1))
    if len(entries) > MAX_BATCH_ENTRIES:
        raise UsageError(f"{name} has over {MAX_BATCH_ENTRIES:,} lines, the limit of --batch. Split it.")
    if not entries:
        print_message(f"{name} contains no {entry_name}.", style="yellow")
    return entries


def resolve_context(path: Path | None) -> Path | bytes | None:
    """Read a pipe, which can be read only once. Return a file's path, whose suffix gives its format."""
    if not path or (path != STDIN and not path.is_fifo()):
        return path
    with _open_input(path) as pipe:
        return read_pipe(pipe)


def read_lines(stream: BinaryIO, name: str) -> Iterator[str]:
    """Yield the non-blank lines of `stream` incrementally. `name` identifies it in error messages."""
    encoding_error = UsageError(f"{name} is not UTF-8 text. Save it as UTF-8.")
    text = io.TextIOWrapper(stream, encoding="utf-8-sig")
    try:
        while line := text.readline(MAX_INPUT_BYTES + 1):
            if len(line) > MAX_INPUT_BYTES:
                raise _make_size_error(name)
            if "\0" in line:  # Detects UTF-16, much of which also decodes as UTF-8.
                raise encoding_error
            if line := line.strip():
                yield line
    except UnicodeDecodeError as error:
        raise encoding_error from error


def get_stdin() -> BinaryIO:
    if sys.stdin is None:
        raise UsageError("Standard input is closed, so there is nothing to read.")
    return sys.stdin.buffer


def _open_input(path: Path) -> AbstractContextManager[BinaryIO]:
    return nullcontext(get_stdin()) if path == STDIN else path.open("rb")


def _make_size_error(name: str) -> UsageError:
    return UsageError(f"{name} is over {MAX_INPUT_BYTES // 10**6} MB, the limit for input. Split it.")
