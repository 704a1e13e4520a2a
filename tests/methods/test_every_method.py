"""Properties that all methods share."""

import itertools
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from localthought import Question, Task
from localthought.engine import Message
from localthought.errors import ContextError, UsageError
from localthought.methods import METHODS
from localthought.methods.core import answering
from tests.methods.scripted import (
    QUESTION,
    STEPS,
    ScriptedLibrary,
    ScriptedModel,
    create_passage,
    get_prompt_text,
    run_method,
)

RETRIEVAL_METHODS = [name for name in METHODS if name != "io"]
BASELINES = [name for name in RETRIEVAL_METHODS if name != "ratt"]


def test_manual_lists_every_method():
    manual = (Path(__file__).parents[2] / "docs" / "methods.md").read_text(encoding="utf-8")
    assert set(METHODS) <= set(re.findall(r"^\| `([\w-]+)` \|", manual, re.MULTILINE))


@pytest.mark.parametrize("method", METHODS)
def test_task_formats_answer_and_braces_stay_literal(method):
    task = Task(
        instructions="Rules {x}.", answer="Write {question}.", answer_start="def f():\n", answer_tokens=77,
        answer_stop=["\nprint"],
    )  # fmt: skip
    model = ScriptedModel(answer=lambda n: "    return {}")
    library = None if method == "io" else ScriptedLibrary()

    inquiry, answer = run_method(
        model, library, Question("Is {request}?", task=task), method=method, abstain=False, temperature=0.8
    )

    last, sampling = model.calls[-1][1], model.samplings[-1]
    assert last.messages[0].content == "Rules {x}."
    assert "Is {request}?\n\nWrite {question}." in last.messages[-1].content
    assert (last.reply_start, answer.text) == ("def f():\n", "    return {}")
    assert (sampling.max_tokens, sampling.stop, sampling.temperature) == (77, ["\nprint"], 0.8)
    assert [node for node in inquiry.trace.nodes if node.kind == "answer"] == [answer]
    assert all(node.parents and max(node.parents) < node.id for node in inquiry.trace.nodes[1:])


@pytest.mark.parametrize("method", BASELINES)
@pytest.mark.parametrize("holds_answer", [True, False])
def test_abstention_is_checked_once_after_last_search_and_before_generation(
    method, holds_answer, monkeypatch
):
    model, library, search_counts = ScriptedModel(), ScriptedLibrary(), []

    def should_abstain(question, passages, score_pairs):
        search_counts.append(len(library.searches))
        return not holds_answer

    monkeypatch.setattr(answering, "should_abstain", should_abstain)
    inquiry, answer = run_method(model, library, method=method)

    assert search_counts == [len(library.searches)]
    assert (bool(inquiry.recorder.abstention_ids), bool(answer.evidence)) == (not holds_answer, holds_answer)
    assert bool(model.calls) == (holds_answer or method == "rat")


@pytest.mark.parametrize("method", BASELINES)
def test_context_replaces_library_and_keeps_its_order(method):
    order = [5, 1, 9, 3, 7, 0, 8, 2, 6, 4]
    model, library = ScriptedModel(), ScriptedLibrary()
    _, answer = run_method(
        model, library, Question(QUESTION, context=list(map(create_passage, order))), method=method
    )
    assert re.findall(r"Fact number (\d)", get_prompt_text(model.calls[-1][1])) == list(map(str, order))
    assert (answer.evidence, library.searches) == (order, [])


@pytest.mark.parametrize("method", [name for name in METHODS if name != "thot"])
def test_oversized_context_error_names_method(method):
    context = [create_passage(number, "text " * 100) for number in range(30)]
    with pytest.raises((ContextError, UsageError), match=rf"^{method} .*thot"):
        run_method(ScriptedModel(2048), None, Question(QUESTION, context=context), method=method)


@pytest.mark.parametrize("method", [name for name in RETRIEVAL_METHODS if name not in ("thot", "compress")])
def test_context_without_answer_budget_is_rejected_before_any_call(method):
    model, context = ScriptedModel(2048), [create_passage(number, "text " * 100) for number in range(16)]
    with pytest.raises(ContextError, match="thot"):
        run_method(model, None, Question(QUESTION, context=context), method=method)
    assert not model.calls


@pytest.mark.parametrize("method", ["rag", "ratt", "cot"])
def test_history_is_truncated_to_fit_context(method):
    turns = [Message(("user", "assistant")[n % 2], f"turn{n} " + "talk " * 89) for n in range(8)]
    context = [create_passage(number, "text " * 100) for number in range(10)]
    question = Question(QUESTION, context=context, history=turns)
    model = ScriptedModel(2048)
    _, answer = run_method(model, None, question, method=method)
    assert (answer.evidence, list(model.prompt.messages[1:-1])) == (list(range(10)), turns[4:])


@pytest.mark.parametrize("method", [name for name in METHODS if name != "thot"])
def test_long_history_keeps_latest_turns_and_adds_trace_note(method):
    turns = [Message(("user", "assistant")[n % 2], f"turn{n} " + "talk " * 90) for n in range(40)]
    model = ScriptedModel(2048)
    inquiry, _ = run_method(
        model, ScriptedLibrary(), Question(QUESTION, history=turns), method=method, abstain=False
    )
    assert list(model.calls[-1][1].messages[1:11]) == turns[30:]
    assert "the 30 oldest turns" in inquiry.root.notes[0]


def test_history_truncation_bisects_and_starts_with_user_message():
    first_roles = []

    class RoleRecordingModel(ScriptedModel):
        def count_tokens(self, prompt):
            first_roles.append(prompt.messages[1].role)
            return super().count_tokens(prompt)

    turns = [Message(("user", "assistant")[n % 2], "talk " * 90) for n in range(400)]
    model = RoleRecordingModel(2048)
    run_method(model, None, Question(QUESTION, history=turns), method="io")
    assert len(model.prompt.messages[1:-1]) == 10
    assert set(first_roles) == {"user"}
    assert len(first_roles) < 20


@pytest.mark.parametrize(("reply", "kept"), [("In 1931[4].[12][3] [1, 2]", "In 1931."), ("x[1]", "x[1]")])
def test_short_answer_has_no_citation_marks(reply, kept):
    assert run_method(ScriptedModel(answer=lambda n: reply), None, method="io", short=True)[1].text == kept


def test_duplicate_context_ids_are_rejected():
    with pytest.raises(UsageError, match="unique id"):
        run_method(
            ScriptedModel(),
            None,
            Question(QUESTION, context=[create_passage(0), create_passage(0, "Other.")]),
        )


@settings(max_examples=150)
@given(
    method=st.sampled_from([*METHODS, "all"]),
    context_size=st.integers(256, 2048),
    question_words=st.integers(1, 60) | st.integers(1, 600),
    passage_words=st.integers(1, 900),
    turns=st.integers(0, 3),
    is_context=st.booleans(),
    short=st.booleans(),
    rounds=st.integers(1, 5),
)
def test_every_prompt_fits_or_raises_context_error(
    method, context_size, question_words, passage_words, turns, is_context, short, rounds
):
    """The scripted model fails on a prompt that does not fit. Here each reply runs to its limit."""
    counter = itertools.count()

    def generate_to_limit(n):
        return "".join(f" w{next(counter)}" for _ in range(min(model.sampling.max_tokens + 1, 520)))

    generating_steps = set(STEPS) - {"look_ahead", "check", "value", "bears"}
    model = ScriptedModel(context_size, **dict.fromkeys(generating_steps, generate_to_limit))
    hits = [create_passage(number, "text " * passage_words) for number in range(3)]
    history = [Message("user", "talk " * 100), Message("assistant", "talk " * 100)] * turns
    context = hits if is_context and method != "io" else ()
    question = Question("why " * question_words, context=context, history=history)
    choice = {"all": True} if method == "all" else {"method": method}
    library = ScriptedLibrary(lambda n: hits, files=[hits])
    try:
        _, answer = run_method(
            model, library, question, short=short, rounds=rounds, branches=2, abstain=False, **choice
        )
    except ContextError:
        assert question_words > context_size // 4 - 96 or (context and method not in ("thot", "all"))
    else:
        assert answer.text
        assert not answer.truncated
        assert answer.evidence or method == "io"
        if context:
            assert answer.evidence == [0, 1, 2]
