import hashlib
import json
import os
import stat

import pytest

from localthought.errors import LocalthoughtError, UsageError
from localthought.evaluation import open_report
from localthought.evaluation.run_directory import RunDirectory
from localthought.pipeline.resources import open_library
from localthought.settings import Settings
from tests.evaluation.fakes import RecordingReporter, make_capital_questions, read_jsonl, write_jsonl


def get_results(report):
    return {row["method"]: row for row in report.to_json()["results"]}


def test_run_scores_items_and_records_provenance(run_capitals, lookup_model, tmp_path):
    del lookup_model.capitals["Peru"]
    report = run_capitals(seed=7)

    row = get_results(report)["io"]
    assert (row["n"], row["score"], row["failed"]) == (5, 80, 0)
    assert row["cost"]["tokens"] == 65
    assert row["cost"]["seconds"] == pytest.approx(2, abs=0.5)
    peru = read_jsonl(report.directory / "items.jsonl")[1]
    assert (peru["answer"], peru["reference"], peru["scores"]["f1"]) == ("Atlantis", {"answers": ["Lima"]}, 0)
    assert peru["samples"][0]["trace"]["nodes"][-1]["kind"] == "answer"
    manifest = json.loads((report.directory / "run.json").read_text())
    configuration = manifest["configuration"]
    assert manifest["format"] == 1
    assert configuration["models"] == {"table": hashlib.sha256(b"table").hexdigest()}
    assert (configuration["settings"]["seed"], configuration["settings"]["short"]) == (7, True)
    assert configuration["versions"]["llama-cpp-python"]


def test_variants_share_batches_and_rotate_order(run_capitals, lookup_model):
    run_capitals(methods="io:seed=1,io:seed=2", limit=3)
    assert lookup_model.max_concurrency == 6
    assert [sampling.seed >> 32 for _, sampling in lookup_model.calls] == [1, 2, 2, 1, 1, 2]


def test_higher_limit_or_new_method_extends_run(run_capitals, lookup_model):
    run_capitals(limit=2)
    assert get_results(run_capitals(limit=3))["io"]["n"] == 3
    assert len(lookup_model.calls) == 3
    report = run_capitals(limit=3, methods="io:temperature=1")
    assert len(lookup_model.calls) == 6
    assert get_results(report)["io:temperature=1"]["differences"]["f1"]["n"] == 3
    assert list(get_results(open_report(report.directory))) == ["io", "io:temperature=1"]


def test_finished_run_loads_no_model_and_respects_lower_limit(run_capitals, lookup_model):
    run_capitals()
    assert get_results(run_capitals(limit=2))["io"]["n"] == 2
    assert lookup_model.loaded == ["table"]


def test_truncated_records_resume_only_missing_items(run_capitals, lookup_model):
    file = run_capitals().directory / "items.jsonl"
    content, answers = file.read_bytes(), [record["answer"] for record in read_jsonl(file)]
    line_end = content.index(b"\n")
    for offset in (0, 1, line_end - 1, line_end, line_end + 1, len(content) // 2, len(content) - 2):
        file.write_bytes(content[:offset])
        record_count = content[: offset + 1].count(b"\n")
        lookup_model.calls.clear()
        assert not open_report(file.parent).is_finished
        assert run_capitals().is_finished
        assert len(lookup_model.calls) == 5 - record_count
        assert [record["answer"] for record in read_jsonl(file)] == answers


def test_corrupt_record_is_reported_and_not_overwritten(run_capitals):
    file = run_capitals().directory / "items.jsonl"
    corrupt = file.read_bytes().replace(b'{"item": "2"', b"garbage")
    file.write_bytes(corrupt)
    with pytest.raises(LocalthoughtError, match="Line 2 of"):
        run_capitals()
    assert file.read_bytes() == corrupt


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 3}, "seed was 0, and is now 3"),
        ({"top_k": 2}, "top_k was not set, and is now 2"),
        ({"skip": 1}, "skip was 0, and is now 1"),
        ({"model": "other"}, "model was table, and is now other"),
        ({"task": "popqa"}, "task was qa, and is now popqa"),
    ],
)
def test_changed_configuration_is_rejected_by_name(run_capitals, change, message):
    directory = run_capitals(limit=2).directory
    before = {file: file.read_bytes() for file in directory.iterdir()}
    with pytest.raises(UsageError, match=message):
        run_capitals(**change)
    assert {file: file.read_bytes() for file in directory.iterdir()} == before


def test_changed_weights_data_and_prompts_are_rejected(run_capitals, capitals, tmp_path):
    prompts = tmp_path / "prompts.toml"
    prompts.write_text('[layout]\nsystem = "Be brief."')
    methods = ["io", f"io:prompts={prompts}"]
    run_capitals(methods=methods)
    for file, old, new, message in [
        (tmp_path / "table.gguf", "table", "other", "models > table"),
        (capitals, "Lima", "Cusco", "data was"),
        (prompts, "brief", "kind", "prompts file"),
    ]:
        file.write_text(file.read_text().replace(old, new))
        with pytest.raises(UsageError, match=message):
            run_capitals(methods=methods)
        file.write_text(file.read_text().replace(new, old))
    assert run_capitals(methods=methods, threads=1).is_finished


def test_default_output_directory_depends_on_configuration(run_capitals, monkeypatch, home):
    monkeypatch.setattr("localthought.evaluation.provenance.hash_source", lambda: "one working copy")
    notes = RecordingReporter()
    first = run_capitals(out=None, limit=1)
    assert run_capitals(out=None, limit=2, reporter=notes).directory == first.directory
    assert "Resuming with 1 of 2 answers" in notes.text
    assert run_capitals(out=None, limit=1, seed=1).directory != first.directory
    assert first.directory.is_relative_to(home)


def test_locked_run_rejects_writer_and_allows_reader(run_capitals):
    directory = run_capitals(limit=1).directory
    with RunDirectory.open_for_writing(directory):
        with pytest.raises(LocalthoughtError, match="Another run is writing"):
            run_capitals()
        assert get_results(open_report(directory))["io"]["n"] == 1


def test_failed_item_is_counted_and_retried(run_capitals, lookup_model):
    lookup_model.failing = {"Kenya"}
    report = run_capitals()
    row = get_results(report)["io"]
    assert (row["n"], row["score"], row["failed"]) == (5, 80, 1)
    assert read_jsonl(report.directory / "items.jsonl")[2]["error"] == "Lookup failed for Kenya."

    lookup_model.failing = set()
    row = get_results(run_capitals())["io"]
    assert (row["score"], row["failed"], len(lookup_model.calls)) == (100, 0, 6)
    assert len(read_jsonl(report.directory / "items.jsonl")) == 5


@pytest.mark.skipif(os.name != "posix", reason="file modes")
def test_run_files_are_owner_only(run_capitals, tmp_path):
    (tmp_path / "run").mkdir(mode=0o755)
    directory = run_capitals().directory
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (directory, *directory.iterdir())} == {0}


def test_unrelated_files_are_not_overwritten(run_capitals, tmp_path):
    for name in ("report.html", "run.json"):
        (directory := tmp_path / name[:3]).mkdir()
        (directory / name).write_text("mine")
        with pytest.raises(UsageError, match=name):
            run_capitals(out=directory)
        assert (directory / name).read_text() == "mine"


def test_newer_format_is_rejected(run_capitals):
    file = run_capitals(limit=1).directory / "run.json"
    file.write_text(file.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(UsageError, match="newer localthought"):
        open_report(file.parent)


def test_minimal_format_1_run_opens(tmp_path):
    variant = {"model": "m", "method": "rag", "position": None, "trigger": None}
    manifest = {
        "format": 1,
        "configuration": {"task": "a task that is gone", "judge": None},
        "metrics": [{"name": "f1", "label": "F1", "low": 0, "high": 100, "judged": False}],
        "variants": [variant | {"items": 3}],
        "baseline": None,
    }
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    record = variant | {"item": "1", "error": None, "scores": {"f1": 50}, "judged": False, "cost": None}
    write_jsonl(tmp_path / "items.jsonl", [record, record | {"item": "2", "error": "No.", "scores": {}}])
    row = get_results(open_report(tmp_path))["rag"]
    assert (row["score"], row["n"], row["planned"], row["failed"]) == (25, 2, 3, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"methods": "io,rag,rag:top_k=8"}, "rag and rag:top_k=8 cannot run without documents"),
        ({"methods": "io,magic"}, "magic"),
        ({"methods": "io:top_k=many"}, "top_k must be a whole number"),
        ({"methods": "io:threads=2"}, "threads cannot be set"),
        ({"methods": "io:exhaustive"}, "NAME=VALUE"),
        ({"methods": "ratt:without=lookahead+luck"}, "no part 'luck'"),
        ({"methods": "ratt:reading=fast"}, "plain or thot"),
        ({"methods": "rag:all=true"}, "thot:all=true"),
        ({"baseline": "cot"}, "'cot' is not among"),
        ({"limit": 0}, "at least 1"),
        ({"skip": 5}, "has 5 items"),
        ({"samples": 3}, "Remove --samples 3"),
        ({"judge": "big"}, "Remove --judge big"),
        ({"positions": "top"}, "first, middle, last"),
        ({"task": "trivia"}, "The tasks are"),
        ({"data": None}, "Pass its file to --data"),
        ({"library": "missing"}, "missing"),
    ],
)
def test_invalid_arguments_are_rejected_before_model_load(
    run_capitals, lookup_model, tmp_path, arguments, message
):
    with pytest.raises(LocalthoughtError, match=message):
        run_capitals(**arguments)
    assert not lookup_model.loaded
    assert not (tmp_path / "run" / "run.json").exists()


def test_answer_file_inside_docs_is_rejected(run_capitals, tmp_path):
    (docs := tmp_path / "docs").mkdir()
    file = write_jsonl(docs / "qa.jsonl", make_capital_questions())
    for arguments in {"data": file}, {"out": docs / "run"}, {"data": docs, "docs": file}:
        with pytest.raises(UsageError, match="contains the gold answers"):
            run_capitals(**{"docs": docs} | arguments)


def test_library_is_rejected_only_if_it_contains_answers(run_capitals, tmp_path):
    (directory := tmp_path / "set").mkdir()
    file, notes = write_jsonl(directory / "qa.jsonl", make_capital_questions()), directory / "notes.txt"
    notes.write_text("Lima is the capital of Peru.")

    def index_library(name, path):
        with open_library(Settings.load(library=name), RecordingReporter(), create=True) as library:
            library.index([path])
        return name

    def assert_rejected(message, **arguments):
        with pytest.raises(UsageError, match=f"{message} contains the gold answers"):
            run_capitals(**arguments)

    run = run_capitals(data=directory, library=index_library("notes", notes), limit=1).directory
    assert_rejected("items.jsonl", library=index_library("run", run))
    assert_rejected("qa.jsonl", data=directory, library=index_library("all", directory))
    moved = file.rename(tmp_path / "moved.jsonl")
    assert_rejected("qa.jsonl", data=moved, library="all")
    assert_rejected("qa.jsonl", data=write_jsonl(file, make_capital_questions()[1:]), library="all")


@pytest.mark.parametrize(
    ("answers", "overrides", "short"),
    [
        (["Paris", "Hale, Finch and Partners Ltd.", []], {}, True),
        (["Paris", "The capital of Peru is Lima.", "Its capital is called Nairobi.", []], {}, False),
        (["it is Paris, which has been its seat of government for centuries"], {}, False),
        (["The capital of France is Paris."], {"short": True}, True),
    ],
)
def test_short_setting_follows_gold_answer_length(
    run_capitals, lookup_model, tmp_path, answers, overrides, short
):
    rows = [row | {"answers": answer} for row, answer in zip(make_capital_questions(), answers, strict=False)]
    notes = RecordingReporter()
    run_capitals(data=write_jsonl(tmp_path / "questions.jsonl", rows), reporter=notes, **overrides)
    assert {"Short answer:" in prompt for prompt in lookup_model.prompts} == {short}
    assert ("full answers" in notes.text) is not short
