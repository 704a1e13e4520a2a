"""format_1/ is a run that version 0.2.0 wrote. Every later release must open it."""

import shutil
from pathlib import Path

import pytest

from localthought.errors import UsageError
from localthought.evaluation import open_report, write_report
from tests.confined import LOCALTHOUGHT_COMMAND, run_confined


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "run")


def test_format_1_run_opens_and_renders(directory, monkeypatch):
    monkeypatch.setattr("localthought.evaluation.report_view._render_figures", lambda report: {})

    report = open_report(directory)
    write_report(report)

    rows = [(row["method"], row["score"], row["cost"]["tokens"]) for row in report.to_json()["results"]]
    assert (rows, report.is_finished) == ([("io", 100, 65), ("thot", 100, 130)], True)
    assert "What is the capital of Peru?" in report.html_path.read_text(encoding="utf-8")
    assert "Fiji has many islands." in (directory / "traces.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("text", ['{"format": 1}', '{"format": 1, "configur', "[]"])
def test_corrupt_manifest_is_reported(directory, text):
    (directory / "run.json").write_text(text)
    with pytest.raises(UsageError, match=r"run\.json is corrupt"):
        open_report(directory)


@pytest.mark.parametrize("arguments", ["--report {}", "qa --data {}/items.jsonl", "popqa --offline"])
def test_inaccessible_path_is_not_reported_as_missing(directory, monkeypatch, arguments):
    monkeypatch.setenv("LOCALTHOUGHT_EVALUATIONS_DIR", str(directory))
    directory.parent.chmod(0)
    try:
        command = [*LOCALTHOUGHT_COMMAND, "eval", *(word.format(directory) for word in arguments.split())]
        process = run_confined(command)
    finally:
        directory.parent.chmod(0o700)
    assert process.returncode == 1
    assert "Permission denied" in process.stderr
