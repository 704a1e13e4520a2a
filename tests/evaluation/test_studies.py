import re
from dataclasses import replace

import pytest

from localthought.engine import Message, Prompt, SamplingParams
from localthought.errors import ModelError, UsageError
from localthought.evaluation import report_view
from localthought.evaluation.benchmark import Metric, Scores
from localthought.evaluation.tasks.qa import UserQuestions
from tests.evaluation.fakes import RecordingReporter, make_capital_questions, read_jsonl, write_jsonl


def test_models_are_loaded_one_at_a_time(run_capitals, lookup_model):
    run_capitals(model="small", limit=2)
    report = run_capitals(model=["small", "large"], limit=2)
    assert (lookup_model.loaded, lookup_model.max_loaded) == (["small", "large"], 1)
    assert [result.label for result in report.results] == ["small, io", "large, io"]
    assert [bool(result.differences) for result in report.results] == [False, True]


def test_triggers_add_variants_only_to_methods_that_use_them(run_capitals, lookup_model, tmp_path):
    file = tmp_path / "triggers.txt"
    file.write_bytes("\ufeffGo slowly, part by part.\r\n\r\nRead it {twice}.\r\n".encode())
    report = run_capitals(methods="io,thot", triggers=file, limit=1)
    assert [result.label for result in report.results] == ["io", "thot, trigger 1", "thot, trigger 2"]
    for trigger in ("Go slowly, part by part.", "Read it {twice}."):
        assert any(trigger in prompt for prompt in lookup_model.prompts)
    assert "Trigger 2: Read it {twice}." in report_view.build_notes(report)
    with pytest.raises(UsageError, match="requires thot"):
        run_capitals(triggers=file)


def test_position_study_moves_only_gold_passage(run_capitals, lookup_model, tmp_path, monkeypatch):
    monkeypatch.setattr("localthought.evaluation.corpus.prepare_library", pytest.fail)
    france, peru, *_ = make_capital_questions()
    distractors = [{"title": "Note", "text": f"Filler {number}."} for number in range(6)]
    gold = [{"title": "Note", "text": text} for text in ("Gold 1: Paris.", "Gold 2: Paris too.")]
    data = write_jsonl(
        tmp_path / "ctxs.jsonl", [france | {"ctxs": gold + distractors}, peru | {"ctxs": distractors}]
    )
    reporter = RecordingReporter()

    report = run_capitals(
        "popqa",
        data=data,
        methods="io,rag",
        positions="first,middle,last",
        context_passages=5,
        reporter=reporter,
    )

    assert [result.label for result in report.results] == ["io", "rag, first", "rag, middle", "rag, last"]
    orders = [" ".join(re.findall(r"(?:Gold|Filler) \d", prompt)) for prompt in lookup_model.prompts]
    assert orders == [
        "",
        "Gold 1 Filler 0 Filler 1 Filler 2 Filler 3",
        "Filler 0 Filler 1 Gold 1 Filler 2 Filler 3",
        "Filler 0 Filler 1 Filler 2 Filler 3 Gold 1",
    ]
    assert "Skipping 1 of 2 items" in reporter.text


class JudgedTask(UserQuestions):
    """Rewrites its questions, takes two samples, and rates an answer by its length."""

    metrics = (Metric("rating", "Rating", 1, 10, judged=True),)
    samples = 2
    failing_answers = ()

    async def prepare(self, model, item):
        reply = await model.generate(Prompt([Message("user", "Write a greeting.")]), SamplingParams(4))
        return replace(item, question=replace(item.question, text=f"{reply.text}! {item.question.text}"))

    def score(self, item, answers):
        return Scores({})

    async def judge(self, model, item, answers):
        if answers[0] in self.failing_answers:
            raise ModelError("Too long.")
        return Scores({"rating": len(answers[0])}, details=list(answers))


@pytest.fixture
def judged_task(monkeypatch):
    monkeypatch.setattr("localthought.evaluation.tasks.qa.UserQuestions", JudgedTask)


def test_judge_prepares_once_and_judges_after_answering(run_capitals, lookup_model, judged_task):
    report = run_capitals(judge="wise", limit=2, methods="io,io:seed=5")

    assert (lookup_model.loaded, lookup_model.max_loaded) == (["wise", "table", "wise"], 1)
    assert sum("greeting" in prompt for prompt in lookup_model.prompts) == 2
    assert [sampling.seed >> 32 for text, sampling in lookup_model.calls if "France" in text] == [0, 1, 5, 6]
    record = read_jsonl(report.directory / "items.jsonl")[0]
    assert record["question"].startswith("Atlantis! What")
    assert record["judge_details"] == ["Paris", "Paris"]
    assert report.results[0].metrics["rating"].mean == 4.5
    assert "Rating (model-judged)" in report_view.build_score_table(report).header
    with pytest.raises(UsageError, match="judge > name was wise"):
        run_capitals(limit=2)


def test_failed_judgement_is_counted_and_retried_alone(run_capitals, lookup_model, judged_task, monkeypatch):
    monkeypatch.setattr(JudgedTask, "failing_answers", ["Lima"])
    [result] = run_capitals(limit=2).results
    assert (result.metrics["rating"].mean, len(result.failures)) == (3, 1)

    monkeypatch.setattr(JudgedTask, "failing_answers", [])
    lookup_model.calls.clear()
    [result] = run_capitals(limit=2).results
    assert (result.metrics["rating"].mean, result.failures, lookup_model.calls) == (4.5, [], [])
