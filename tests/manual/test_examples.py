"""Runs the manual's examples with the real CLI, engine and encoders."""

import csv
import gzip
import json
import os
import re
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import click
import pytest
from click.testing import CliRunner
from reportlab.pdfgen.canvas import Canvas

from localthought.cli import main
from scripts.benchmarks.random_gguf import RandomModelSpec, build_word_vocabulary, write_model
from tests.manual.pages import PAGES, ROOT, get_code_blocks, get_commands

# These commands do not terminate, or need a download, an external server or a user's directory.
_PARSE_ONLY_PATTERN = re.compile(
    r"^serve|^eval (?!qa )|^models (?:remove|pull \w)|--(?:watch|server|model (?!smollm2))| /| wikipedia"
)
_QUESTION = "When does the Leeds lease end?\n"


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    """A model with random weights, for speed. The tests that use it do not check the answer text."""
    file = tmp_path_factory.mktemp("model") / "random.gguf"
    return str(write_model(file, RandomModelSpec(context=8192), build_word_vocabulary(1000)))


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """A working directory, also used as HOME, with the files that the examples name."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for directory in "Archive", "Documents", "contracts":
        shutil.copytree(ROOT / "examples/contracts", tmp_path / directory)
    (tmp_path / "questions.txt").write_text(_QUESTION)
    with gzip.open(tmp_path / "psgs_w100.tsv.gz", "wt", newline="") as stream:
        csv.writer(stream, delimiter="\t").writerows([["id", "text", "title"], [1, "A city.", "Leeds"]])
    pdf = Canvas(str(tmp_path / "contracts/annual.pdf"))
    pdf.drawString(72, 720, "Sales rose by a tenth.")
    pdf.save()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def fast_settings(working_directory, tiny_model, monkeypatch):
    settings = {"model": tiny_model, "template": "chatml", "branches": "2", "rounds": "1", "short": "1"}
    for name, value in settings.items():
        monkeypatch.setenv(f"LOCALTHOUGHT_{name.upper()}", value)


def run_example(arguments, model):
    expanded = [os.path.expanduser(value).replace("smollm2-360m", model) for value in arguments]  # noqa: PTH111
    result = CliRunner().invoke(main, expanded, input=_QUESTION, catch_exceptions=False)
    assert result.exit_code == 0, f"{arguments}: {result.stderr}"
    return result


def parse_arguments(arguments):
    """Raise UsageError for an invalid command, flag or value, without running the command."""
    context = main.make_context("localthought", [], resilient_parsing=True)
    command = main
    while isinstance(command, click.Group) and not arguments[0].startswith("-"):
        _, command, arguments = command.resolve_command(click.Context(command, context), arguments)
    command.make_context(command.name, list(arguments), context)


def get_runnable_commands(page):
    return [
        arguments for arguments in get_commands(page) if not _PARSE_ONLY_PATTERN.search(" ".join(arguments))
    ]


@pytest.mark.parametrize("page", [page for page in PAGES if any(get_commands(page))])
def test_shell_examples_parse(page, working_directory):
    for arguments in get_commands(page):
        parse_arguments(arguments)


@pytest.mark.parametrize("invalid_arguments", [["asc"], ["ask", "--librari", "a"], ["library", "remove"]])
def test_invalid_example_fails_to_parse(invalid_arguments):
    with pytest.raises(click.UsageError):
        parse_arguments(invalid_arguments)


@pytest.mark.parametrize("page", [page for page in PAGES if get_runnable_commands(page)])
def test_shell_examples_run(page, fast_settings, tiny_model):
    for arguments in get_runnable_commands(page):
        if arguments[0] != "index" and "--library" in arguments:
            run_example(
                ["index", "contracts", "--library", arguments[arguments.index("--library") + 1]], tiny_model
            )
        run_example(arguments, tiny_model)


def test_first_readme_command_prints_tree_answer_and_sources(working_directory, smollm2):
    result = run_example(next(get_commands("README.md")), str(smollm2))

    assert re.search(r"Round 1, broad search\n├─ key fact.*integrated", result.stderr, re.DOTALL)
    assert "Round 1" not in result.stdout
    assert re.search(r"\w.*\n\nSources\n.* examples/contracts/", result.stdout, re.DOTALL)


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("sh")), reason="it needs curl and a shell")
def test_curl_example_gets_answer_from_example_server(fast_settings, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("LOCALTHOUGHT_TOKEN", "a-token-that-is-long-enough")
    serve = sys.executable, "-m", "localthought", *next(get_commands("docs/serving.md")), "--port", "0"
    [curl] = (block for block in get_code_blocks("docs/serving.md", "sh") if block.startswith("curl"))
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = urlsplit(server.stdout.readline()).port
            reply = subprocess.run(curl.replace(":8765", f":{port}"), shell=True, capture_output=True)
        finally:
            server.terminate()
    assert json.loads(reply.stdout)["usage"]["completion_tokens"] > 0


# The examples in extending.md are fragments, which the methods' tests run.
@pytest.mark.parametrize(
    "page", [page for page in PAGES if get_code_blocks(page, "python") and "extend" not in page]
)
def test_python_examples_run(page, fast_settings, tiny_model, capsys):
    for example in get_code_blocks(page, "python"):
        exec(example.replace("smollm2-360m", tiny_model), {})
        assert bool(capsys.readouterr().out.strip()) == ("print(" in example)
