import sys
from pathlib import Path

from click.testing import CliRunner

from localthought.cli import main

ROOT = Path(__file__).parents[2]
CONTRACTS_DIRECTORY = ROOT / "examples" / "contracts"
RENT_QUESTION = "How much is the rent for the Leeds office?"
MODEL_FLAGS = "--model", "smollm2-135m"
CLI_COMMAND = sys.executable, "-m", "localthought"


def run_cli(*arguments, exit_code=0, **options):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == exit_code, result.stderr
    return result


def parse_imported_modules(stderr):
    """Parse the module names from the output of PYTHONPROFILEIMPORTTIME."""
    return {line.rpartition("|")[2].strip() for line in stderr.splitlines() if line.startswith("import time")}
