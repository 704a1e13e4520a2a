"""Closed and full streams, unbounded input and SIGINT, in real processes."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.support import CLI_COMMAND, MODEL_FLAGS, run_cli

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a POSIX shell, signals and /dev/full")

LONG_ANSWER_COMMAND = *CLI_COMMAND, "ask", "Write a long story.", "--method", "io", *MODEL_FLAGS


def run_shell(script):
    """Run `script` with `lt` defined as localthought, with default output buffering."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    command = ["sh", "-c", f'lt() {{ "$0" -m localthought "$@"; }}; {script}', sys.executable]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    return result.returncode, result.stderr


@pytest.mark.parametrize(
    ("script", "expected_code", "message"),
    [
        ("lt models list > /dev/full", 1, "standard output: No space left"),
        ("lt models list --json > /dev/full", 1, "standard output: No space left"),
        ("lt --help > /dev/full", 1, "No space left"),
        ("lt models list >&-", 1, "standard output: it is closed"),
        ("lt search --batch - <&-", 2, "Standard input is closed"),
        ("ulimit -v 1000000; lt ask --batch /dev/zero", 2, "over 100 MB"),
        ("ulimit -v 2000000; lt ask Why --context - < /dev/zero", 2, "1,024 MiB"),
        ("ulimit -v 1000000; yes | head -n 9000000 | lt search --batch -", 2, "over 100,000 lines"),
        ("ulimit -v 100000; lt search --batch /dev/zero", 1, "not enough memory"),
    ],
)
def test_stream_error_prints_one_line_and_sets_exit_code(script, expected_code, message):
    exit_code, stderr = run_shell(script)
    assert (exit_code, len(stderr.splitlines())) == (expected_code, 1), stderr
    assert message in stderr


@pytest.mark.parametrize("redirection", ["2>&-", "2> /dev/full"])
def test_exit_code_is_preserved_when_stderr_is_unwritable(redirection):
    assert run_shell(f"lt search {redirection}") == (2, "")


def test_broken_pipe_aborts_answer(smollm2):
    with subprocess.Popen(LONG_ANSWER_COMMAND, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b"Error: Cannot write to standard output: Broken pipe.\n"
    assert process.returncode == 1


def test_sigint_during_answer_exits_with_130(smollm2):
    with subprocess.Popen(LONG_ANSWER_COMMAND, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate(timeout=60)
    assert (process.returncode, stderr.strip()) == (130, b"Interrupted.")


@pytest.mark.parametrize(
    ("module", "action"),
    [
        ("click", "raise_sigint()"),
        ("localthought.settings", "raise_sigint()"),
        ("numpy", "raise_sigint()"),
        ("numpy", "type('Dropped', (), {'__del__': raise_sigint})()"),
        ("numpy", "type('Wrapped', (), {'field': type('Field', (), {'__set_name__': raise_sigint})()})"),
    ],
)
def test_sigint_during_import_exits_with_130(module, action, tmp_path):
    program = f"""
import signal, sys
def raise_sigint(*_):
    signal.raise_signal(signal.SIGINT)
sys.addaudithook(lambda event, arguments: event == "import" and arguments[0] == {module!r} and {action})
from localthought.__main__ import main
main()
"""
    result = subprocess.run([sys.executable, "-c", program, "index", tmp_path], capture_output=True)
    assert (result.returncode, result.stderr) == (130, b"Interrupted.\n")


def test_unencodable_character_is_backslash_escaped(tmp_path):
    environment = os.environ | {"PYTHONIOENCODING": "ascii", "LOCALTHOUGHT_MODELS_DIR": str(tmp_path / "£")}
    assert (
        rb"\xa3"
        in subprocess.run([*CLI_COMMAND, "models", "list"], env=environment, capture_output=True).stdout
    )


def test_control_characters_and_markup_in_untrusted_text_print_literally(tmp_path):
    name = "[red]\x1b[31m\x1b]0;title\x07"
    directory = tmp_path / name
    directory.mkdir()
    (directory / f"{name}.md").write_text(
        f"# {name}\n\nThe code is [bold]4711[/bold]. {name}" + " Keep it safe." * 30
    )
    (directory / f"{name}.pdf").write_text("Not a PDF.")
    (directory / f"{name}.gguf").write_text("Not a model.")
    commands = [
        (0, "index", directory),
        (0, "search", "code"),
        (0, "library", "list"),
        (0, "library", "show", "--files"),
        (1, "ask", "Why?", "--model", directory / f"{name}.gguf"),
        (2, "search", "code", "--in", Path(name, "none"), name),
    ]
    for exit_code, *arguments in commands:
        output = run_cli(*arguments, exit_code=exit_code, color=True, env={"NO_COLOR": "1"}).output
        assert r"[red]\x1b[31m\x1b]0;title\x07" in output
        assert "\x1b" not in output
