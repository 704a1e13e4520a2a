"""Terminal output: results on stdout, messages and progress on stderr, and errors with their exit codes.

All commands print through this module, which escapes control characters in untrusted text. Messages share
one rich console with the live displays, so that they do not overwrite each other.
"""

import errno
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NoReturn
lazy import json
lazy from datetime import timedelta

import click
lazy from rich import filesize
lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, ProgressColumn, Task, TextColumn
lazy from rich.text import Text

from localthought.errors import LocalthoughtError, UsageError
from localthought.progress import ProgressContext, Reporter

# Control characters, bidirectional overrides, and the surrogates that encode undecodable bytes in file names.
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_TEXT_ATTRIBUTES = ("bold", "dim", "underline")
_PROGRESS_LOG_INTERVAL_SECONDS = 10


class OutputError(OSError):
    """A write to stdout failed. This is fatal, because no further result could be printed."""

    def __str__(self) -> str:
        return f"Cannot write to standard output: {self.strerror}."


def escape_control_characters(text: object) -> str:
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], str(text))


def print_result(text: object, style: str | None = None, end: str = "\n") -> None:
    """Print to stdout. `style` lists text attributes and a colour, such as "bold red"."""
    encoding = sys.stdout.encoding or "utf-8"
    output = escape_control_characters(text).encode(encoding, "backslashreplace").decode(encoding)
    if style and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        style_options: dict[str, Any] = dict(
            (name, True) if name in _TEXT_ATTRIBUTES else ("fg", name) for name in style.split()
        )
        output = click.style(output, **style_options)
    try:
        click.echo(output + end, nl=False)
    except OSError as error:
        raise OutputError(error.errno, error.strerror) from error


def print_json(value: object) -> None:
    """Print one line of JSON to stdout. It is ASCII, so it does not depend on the locale's encoding."""
    print_result(json.dumps(value, default=str))


def print_message(text: object, style: str | None = None) -> None:
    """Print to stderr."""
    get_console().print(escape_control_characters(text), style=style)


@cache
def get_console() -> Console:
    """Create the stderr console on first use: importing rich adds a fifth to the run time of a listing."""

    class StderrConsole(Console):
        def on_broken_pipe(self) -> None:
            # rich would raise SystemExit, which stops the event loop if the engine thread is printing.
            raise BrokenPipeError(errno.EPIPE, "Broken pipe")

    return StderrConsole(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class TerminalReporter(Reporter):
    def report_message(self, text: str) -> None:
        print_message(text, style="yellow")

    def track_progress(self, label: str, total: int | None, unit: str) -> ProgressContext:
        return show_progress_bar(get_console(), escape_control_characters(label), total, unit)


@contextmanager
def show_progress_bar(
    console: Console, label: str, total: int | None, unit: str
) -> Iterator[Callable[[int], None]]:
    """Show the count, rate and remaining time: as a bar in a terminal, otherwise as periodic log lines."""

    class StatisticsColumn(ProgressColumn):  # Local, because subclassing resolves the lazy import.
        def render(self, task: Task) -> Text:
            return Text(_format_progress(task, unit))

    columns = TextColumn("{task.description}", markup=False), BarColumn(bar_width=24), StatisticsColumn()
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    ) as progress:
        task_id = progress.add_task(label, total=total)
        last_log_time = time.monotonic()

        def advance(amount: int) -> None:
            nonlocal last_log_time
            progress.advance(task_id, amount)
            if not console.is_terminal and time.monotonic() - last_log_time > _PROGRESS_LOG_INTERVAL_SECONDS:
                last_log_time = time.monotonic()
                console.print(f"{label}: {_format_progress(progress.tasks[0], unit)}")

        yield advance


def _format_progress(task: Task, unit: str) -> str:
    format_amount = filesize.decimal if unit == "bytes" else lambda count: f"{count:,} {unit}"
    parts = [format_amount(int(task.completed))]
    if task.total:
        parts[0] = f"{parts[0].removesuffix(f' {unit}')} of {format_amount(int(task.total))}"
    if speed := task.speed:
        parts.append(f"{format_amount(int(speed))}/s" if speed >= 10 else f"{speed:.1f} {unit}/s")
    if task.time_remaining:
        parts.append(f"{timedelta(seconds=int(task.time_remaining))} left")
    return ", ".join(parts)


@contextmanager
def handle_cli_errors() -> Iterator[None]:
    """Convert an expected exception to a one-line message and an exit code."""
    try:
        if sys.stdout is None:
            raise OutputError(0, "it is closed")
        yield
    except BaseException as error:
        if _is_caused_by_interrupt(error):
            _exit_on_interrupt()
        if isinstance(error, click.ClickException):
            # The message may quote an untrusted file name from a shell glob.
            vars(error)["message"] = escape_control_characters(error.message)
        elif isinstance(error, MemoryError):
            _exit_with_error("There is not enough memory. Close other programs, or reduce the input size.", 1)
        elif isinstance(error, LocalthoughtError | OSError):
            _exit_with_error(error, 2 if isinstance(error, UsageError) else 1)
        raise


def install_unraisable_hook() -> None:
    """Exit on a KeyboardInterrupt in a finalizer or a llama.cpp callback, which Python would only log."""

    def handle_unraisable(unraisable: sys.UnraisableHookArgs) -> None:
        if isinstance(unraisable.exc_value, KeyboardInterrupt):
            _exit_on_interrupt()
        sys.__unraisablehook__(unraisable)

    sys.unraisablehook = handle_unraisable


def _is_caused_by_interrupt(error: BaseException | None) -> bool:
    """An interrupted import or class definition may wrap KeyboardInterrupt in another exception."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None


def _exit_on_interrupt() -> NoReturn:
    try:
        if sys.stderr:
            print("Interrupted.", file=sys.stderr, flush=True)
    finally:
        # A normal exit would free llama.cpp's state while another thread may still be decoding.
        os._exit(130)


def _exit_with_error(cause: object, exit_code: int) -> NoReturn:
    with suppress(OSError):
        print_message(f"Error: {cause}", style="red")
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python would retry the flush at exit, print a warning and change the exit code.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    raise click.exceptions.Exit(exit_code)
