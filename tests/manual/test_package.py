"""The sdist and the wheel that is built from it."""

import ast
import json
import os
import re
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from tests.manual.pages import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def run_python(*arguments, **options):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sdist")
    run_python("-m", "hatchling", "build", "--target", "sdist", "--directory", directory, cwd=ROOT)
    with tarfile.open(next(directory.glob("*.tar.gz"))) as archive:
        archive.extractall(directory, filter="data")
    return directory / f"localthought-{PROJECT['version']}"


@pytest.fixture(scope="module")
def wheel(sdist, tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run_python("-m", "hatchling", "build", "--target", "wheel", "--directory", directory, cwd=sdist)
    return next(directory.glob("*.whl"))


def test_wheel_contains_exactly_the_package_files(wheel):
    files = (path for path in (ROOT / "localthought").rglob("*") if path.is_file() and path.suffix != ".pyc")
    with zipfile.ZipFile(wheel) as archive:
        wheel_files = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert wheel_files == {file.relative_to(ROOT).as_posix() for file in files}


def test_sdist_contains_no_data_directory(sdist):
    directories = {path.name for path in sdist.iterdir() if path.is_dir()}
    assert directories == {"docs", "examples", "localthought", "scripts", "tests"}


def test_ratt_answers_from_wheel_outside_checkout(wheel, smollm2, tmp_path):
    site = tmp_path / "site"
    run_python("-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "--target", site, wheel)
    (tmp_path / "gate.txt").write_text("The gate code is 4711.")
    process_options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    question = "What is the gate code?", "--docs", "gate.txt", "--trace", "tree.html", "--json"
    options = "--model", smollm2, "--method", "ratt", "--branches", "2", "--rounds", "1", "--short"

    origin = run_python("-c", "import localthought; print(localthought.__file__)", **process_options)
    answer = json.loads(
        run_python(site / "bin" / "localthought", "ask", *question, *options, **process_options)
    )

    assert Path(origin).is_relative_to(site)
    assert "4711" in answer["answer"]
    assert "4711" in (tmp_path / "tree.html").read_text(encoding="utf-8")


def normalize_names(requirements):
    return {re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-") for requirement in requirements}


def find_imported_modules():
    for file in (ROOT / "localthought").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_declared_dependencies_match_imports_and_are_pinned():
    modules = set(find_imported_modules()) - sys.stdlib_module_names - {"localthought"}
    # pyseccomp is installed only on Linux.
    providers = {"pyseccomp": ["pyseccomp"]} | packages_distributions()
    declared = normalize_names(PROJECT["dependencies"] + PROJECT["optional-dependencies"]["serve"])
    pins = re.findall(r"(?m)^(\S+)==", (ROOT / "constraints.txt").read_text(encoding="utf-8"))

    assert normalize_names(providers[module][0] for module in modules) == declared
    assert declared <= normalize_names(pins)


def test_extra_all_includes_every_extra():
    extras = PROJECT["optional-dependencies"]
    assert extras["all"] == [f"localthought[{','.join(name for name in extras if name != 'all')}]"]
