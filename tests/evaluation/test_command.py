import json
import re
import subprocess
import sys
import time

import matplotlib
import pytest
from click.testing import CliRunner

from localthought.cli import main
from tests.evaluation.fakes import make_capital_questions, read_jsonl, write_jsonl

PARAGRAPHS = {
    "Orla Venn": "Orla Venn is a painter who was born in Kessock.",
    "Kessock": "Kessock is a village on the river Arn.",
    "Piet Daal": "Piet Daal is a cyclist who rides for Team Oriel.",
    "Team Oriel": "Team Oriel was founded in 1987.",
    "Tea": "Tea is a drink made from leaves.",
}
QUESTIONS = [
    ("Which river flows past Orla Venn's birthplace?", "Arn", ["Orla Venn", "Kessock"]),
    ("When was Piet Daal's team founded?", "1987", ["Piet Daal", "Team Oriel"]),
]


def invoke(*arguments):
    return CliRunner().invoke(main, ["eval", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def two_hop_dataset(tmp_path):
    (directory := tmp_path / "data").mkdir()
    write_jsonl(
        directory / "corpus.jsonl", [{"title": title, "text": text} for title, text in PARAGRAPHS.items()]
    )
    rows = [dict(zip(("question", "answer", "gold_titles"), row, strict=True)) for row in QUESTIONS]
    write_jsonl(directory / "questions.jsonl", rows)
    return directory


def test_real_model_run_indexes_its_corpus_once(smollm2, two_hop_dataset, tmp_path, home):
    command = ["hotpotqa", "--data", two_hop_dataset, "--model", smollm2, "--no-abstain", "--json"]
    start = time.perf_counter()
    first = invoke(*command, "--methods", "io,rag,rag:top_k=1", "--out", tmp_path / "run")
    elapsed = time.perf_counter() - start

    assert first.exit_code == 0, first.stderr
    io, rag, top_1 = results = json.loads(first.stdout)["results"]
    assert [(row["method"], row["n"]) for row in results] == [("io", 2), ("rag", 2), ("rag:top_k=1", 2)]
    assert [row["metrics"]["both_gold"]["mean"] for row in results] == [0, 100, 0]
    assert top_1["metrics"]["passages_read"]["mean"] == 1
    assert io["cost"]["prompt_tokens"] < rag["cost"]["prompt_tokens"]
    # Busy time is divided among concurrent items, so its sum cannot exceed the elapsed time.
    assert 0 < sum(row["cost"]["seconds"] * row["n"] for row in results) < elapsed
    assert "Keeping the text" in first.stderr

    second = invoke(
        *command, "--methods", "rag", "--positions", "last", "--context-passages", 3, "--limit", 1
    )
    assert "Keeping the text" not in second.stderr
    [directory] = (home / "evaluations" / "runs").iterdir()
    [record] = read_jsonl(directory / "items.jsonl")
    assert [passage["title"] for passage in record["samples"][0]["passages"]][1:] == ["Kessock", "Orla Venn"]


def test_run_resumes_after_sigkill(smollm2, tmp_path):
    data = write_jsonl(tmp_path / "qa.jsonl", make_capital_questions() * 40)
    command = ["qa", "--data", data, "--model", smollm2, "--methods", "io", "--out", tmp_path / "run"]
    file = tmp_path / "run" / "items.jsonl"
    with subprocess.Popen([sys.executable, "-m", "localthought", "eval", *command]) as process:
        while process.poll() is None and not (file.exists() and b"\n" in file.read_bytes()):
            time.sleep(0.02)
        process.kill()
    complete_lines = file.read_bytes().rpartition(b"\n")[0]
    record_count = complete_lines.count(b"\n") + 1

    assert re.search(r"io +\d+ of 200", invoke("--report", file.parent).stdout)
    resumed = invoke(*command, "--limit", record_count + 2, "--json")
    assert json.loads(resumed.stdout)["results"][0]["n"] == record_count + 2
    assert file.read_bytes().startswith(complete_lines)


def test_report_shows_failures_and_escapes_markup(lookup_model, capitals, tmp_path):
    lookup_model.failing = {"Peru"}
    lookup_model.capitals["Fiji"] = "<script>alert(1)</script>"
    markup_label = r"io:trigger=<b>[red]$\frac$"
    with matplotlib.rc_context({"text.usetex": True}):
        result = invoke(
            "qa", "--data", capitals, "--methods", f"io,{markup_label}", "--out", tmp_path / "run"
        )

    assert result.exit_code == 1
    assert "2 of 10 answers failed" in result.stderr
    assert re.search(re.escape(markup_label) + r" +5 +1 +60.0 \[23.1, 88.2\] +\+0.0 \[", result.stdout)
    page = (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    assert page.count("<svg") == 3
    assert "Lookup failed for Peru." in page
    assert "&lt;script&gt;alert" in page
    assert not re.search(r"<script|<b>|src=|href=\"http", page)
    assert re.findall(r'href="traces.html#(\d+)"', page) == [str(number) for number in range(8)]
    assert "Kathmandu" in (tmp_path / "run" / "traces.html").read_text(encoding="utf-8")


def test_report_accepts_another_baseline(run_capitals):
    directory = run_capitals(methods="io,io:seed=1").directory
    output = json.loads(invoke("--report", directory, "--baseline", "io:seed=1", "--json").stdout)
    assert [bool(row["differences"]) for row in output["results"]] == [True, False]


@pytest.mark.parametrize("arguments", [[], ["--report", "nowhere"], ["--report", ".", "--limit", 3]])
def test_invalid_usage_exits_with_status_2(arguments):
    result = invoke(*arguments)
    assert (result.exit_code, result.stderr[:6]) == (2, "Error:")


def test_cli_module_does_not_import_heavy_libraries():
    check = "import sys, localthought.cli.eval; print({'numpy', 'scipy', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"


def test_sandbox_and_reports_defer_heavy_libraries():
    modules = "localthought.evaluation.code.sandbox, localthought.evaluation.report_view"
    check = f"import sys, {modules}; print({{'scipy', 'matplotlib', 'pyarrow'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"
