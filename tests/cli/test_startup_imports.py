"""Start-up time depends on avoiding heavy imports. scripts/benchmarks/startup.py measures it."""

import os
import subprocess

import pytest

from tests.cli.support import CLI_COMMAND, parse_imported_modules

HEAVY_MODULES = {
    "numpy",
    "llama_cpp",
    "torch",
    "tokenizers",
    "httpx2",
    "fastapi",
    "asyncio",
    "jinja2",
    "filelock",
}


@pytest.mark.parametrize(
    ("command", "extra_forbidden"),
    [
        ("--help", {"rich", "localthought.settings"}),
        ("ask --help", {"rich", "localthought.settings"}),
        ("chat --help", {"rich", "prompt_toolkit", "localthought.settings"}),
        ("models list", {"rich.console"}),
        ("library list", set()),
    ],
)
def test_help_and_listings_import_no_heavy_modules(command, extra_forbidden, smollm2):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    result = subprocess.run([*CLI_COMMAND, *command.split()], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "click" in parse_imported_modules(result.stderr)
    assert not parse_imported_modules(result.stderr) & (HEAVY_MODULES | extra_forbidden)
