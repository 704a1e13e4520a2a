"""Shell completion, through click's API and in real shells."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from click.shell_completion import ShellComplete

from localthought.cli import main
from localthought.library.registry import LibraryRegistry
from localthought.progress import Reporter

SHELLS = {
    "bash": (["--norc"], 'eval "$(_LOCALTHOUGHT_COMPLETE=bash_source localthought)"'),
    "zsh": (
        ["-f"],
        'autoload compinit; compinit -D -u; eval "$(_LOCALTHOUGHT_COMPLETE=zsh_source localthought)"',
    ),
    "fish": (["--no-config"], "_LOCALTHOUGHT_COMPLETE=fish_source localthought | source"),
}


@pytest.fixture(autouse=True)
def libraries(home):
    for name in "contracts", "mail":
        LibraryRegistry(home / "indexes").get_database(name).create(Reporter())


def get_completions(line):
    *arguments, incomplete = line.split(" ")
    items = ShellComplete(main, {}, "localthought", "").get_completions(arguments, incomplete)
    return ["FILE" if item.type == "file" else item.value for item in items]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ask --method ra", ["ratt", "rag", "rat"]),
        ("chat --method ./custom", ["FILE"]),
        ("eval qa --methods rag,th", ["rag,thot"]),
        ("serve --model smol", ["smollm3-3b", "smollm2-360m", "smollm2-135m"]),
        ("models pull llama2-1", ["llama2-13b"]),
        ("search --library ", ["contracts", "mail"]),
        ("library show m", ["mail"]),
        ("library forget --library c", ["contracts"]),
        ("ask --library x", []),
        ("ask --docs ", ["FILE"]),
    ],
)
def test_completes_method_model_and_library_names(line, expected):
    assert get_completions(line) == expected


def test_invalid_settings_yield_no_completions(home):
    (home / "localthought.toml").write_text("[")
    assert get_completions("ask --library ") == []


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_in_real_shell(shell, tmp_path):
    if sys.platform != "linux" or not shutil.which(shell):
        pytest.skip(f"needs {shell} on Linux")
    import pexpect

    # A stub that delegates completion to localthought, and otherwise prints its arguments.
    program = tmp_path / "localthought"
    program.write_text(
        f"#!{sys.executable}\nimport os, sys\nfrom localthought.__main__ import main\n"
        "main() if '_LOCALTHOUGHT_COMPLETE' in os.environ else "
        "print('ran', *sys.argv[1:], sep='|', end='|end')\n"
    )
    program.chmod(0o700)
    options, setup_command = SHELLS[shell]
    paths = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHONPATH": str(Path(__file__).parents[2])}
    environment = os.environ | paths | {"HOME": str(tmp_path), "TERM": "dumb"}
    with pexpect.spawn(shell, options, env=environment, encoding="utf-8", timeout=120) as session:
        session.sendline(f"{setup_command}; localthought")
        session.expect_exact("ran|end")
        session.sendline("localthought as\t --method th\t --model smollm2-1\t --library con\t")
        session.expect(r"ran\|(.*)\|end")
        assert session.match[1] == "ask|--method|thot|--model|smollm2-135m|--library|contracts"
