"""RATT's control flow, against a scripted model."""

import re
from dataclasses import replace
from functools import partial

import hypothesis
import pytest
from hypothesis import given
from hypothesis import strategies as st

from localthought.errors import ContextError
from localthought.methods.core.question import Question
from localthought.methods.core.templates import DEFAULT_PROMPTS
from tests.methods import scripted
from tests.methods.scripted import (
    QUESTION,
    ScriptedLibrary,
    ScriptedModel,
    create_flat_library,
    create_passage,
    get_nodes,
)

run_method = partial(scripted.run_method, abstain=False)


def get_noted_passage_ids(inquiry, reason):
    notes = " ".join(note for node in inquiry.trace.nodes for note in node.notes if reason in note)
    return set(map(int, re.findall(r"passage (\d+) of", notes)))


def test_exhaustive_runs_every_step_for_all_branches_concurrently():
    # Equal thoughts, weak scores and an unchanging search would each trigger a shortcut.
    model = ScriptedModel(think=lambda n: " Fact number 0.", look_ahead=lambda n: 0.9 if n % 4 else 0.01)
    library = ScriptedLibrary(lambda n: [create_passage(0)])

    inquiry, answer = run_method(model, library, exhaustive=True)

    one_round = ["think"] * 4 + ["look_ahead"] * 4 + ["correct"] * 4 + ["integrate"]
    assert [step for step, _ in model.calls if step != "check"] == [*one_round * 3, "answer"]
    assert [model.max_concurrency[step] for step in ("think", "look_ahead", "correct")] == [4, 4, 4]
    assert not any(node.shortcut for node in inquiry.trace.nodes)
    assert answer.text == "The agent."


def test_integration_is_parent_of_next_round():
    inquiry, _ = run_method(ScriptedModel(), ScriptedLibrary(), branches=2, rounds=2, exhaustive=True)

    assert [(node.kind, node.parents, node.round) for node in inquiry.trace.nodes] == [
        ("question", [], 0),
        *[("thought", [0], 1)] * 2,
        ("correction", [1], 1),
        ("correction", [2], 1),
        ("integration", [3, 4], 1),
        *[("thought", [5], 2)] * 2,
        ("correction", [6], 2),
        ("correction", [7], 2),
        ("integration", [8, 9], 2),
        ("answer", [10], 2),
    ]
    assert [(node.strategy, node.score) for node in get_nodes(inquiry, "thought")[:2]] == [
        ("key fact", 0.9),
        ("decompose", 0.9),
    ]


def test_siblings_have_distinct_strategies_and_are_independent():
    model = ScriptedModel()
    run_method(model, ScriptedLibrary(), branches=8, rounds=1, exhaustive=True)
    assert len(set(model.get_requests("think"))) == 8
    assert not any("idea" in prompt for prompt in model.get_requests("think"))
    assert [prompt.count("idea") for prompt in model.get_requests("correct")] == [1] * 8


@pytest.mark.parametrize(
    ("settings", "levels"),
    [
        ({"rounds": 1}, "t"),
        ({"rounds": 3}, "btd"),
        ({"rounds": 5}, "bbtdd"),
        ({"rounds": 4, "broad_rounds": 0, "detailed_rounds": 3}, "tddd"),
    ],
)
def test_retrieval_uses_question_and_thought_from_broad_to_detailed(settings, levels):
    library = ScriptedLibrary()
    run_method(ScriptedModel(), library, branches=2, exhaustive=True, **settings)

    assert "".join(queries[0].level[0] for queries in library.searches[1:]) == levels
    assert [(query.text, "idea" in query.thought) for query in library.searches[1]] == [("signs?", True)] * 2


def test_branches_share_passages_and_differ_in_starting_passage():
    model = ScriptedModel()
    run_method(model, ScriptedLibrary(lambda n: [create_passage(number) for number in range(3)]), rounds=1)

    assert [prompt[-6:-1] for prompt in model.get_requests("think")] == ["file0", "file1", "file2", "file0"]
    assert len({prompt.partition("Think one step")[0] for prompt in model.get_requests("think")}) == 1


def test_best_chain_and_notes_are_carried_without_distractors():
    library = ScriptedLibrary(
        lambda n: [create_passage(50)] if n else [create_passage(number) for number in (9, 2, 1, 0)]
    )
    model = ScriptedModel()
    _, answer = run_method(model, library, rounds=2, exhaustive=True, short=True)

    assert answer.evidence == [9, 50]
    for prompt in model.get_requests("think")[-1], model.get_requests("answer")[0]:
        assert all(text in prompt for text in ("number 9", "number 50", "Summary"))
        assert "number 2" not in prompt


@pytest.mark.parametrize(
    ("question", "short", "kept"),
    [
        ("Who signs for Halcyon?", True, {20, 19}),
        ("Who signs for Halcyon?", False, {20, 19, 17, 2}),
        ("Summarise the Halcyon lease.", False, {20, 19, 17, 3, 2}),
    ],
)
def test_long_answer_keeps_more_passages_and_summary_keeps_all(question, short, kept):
    hits = [*map(create_passage, (20, 19, 17, 3)), replace(create_passage(2), path=create_passage(20).path)]
    inquiry, answer = run_method(
        ScriptedModel(), ScriptedLibrary(lambda n: hits), question, short=short, top_k=5
    )

    assert set(answer.evidence) == kept
    assert get_noted_passage_ids(inquiry, "as less relevant") == {20, 19, 17, 3, 2} - kept


@pytest.mark.parametrize("short", [True, False])
@pytest.mark.parametrize(("top_k", "branches"), [(1, 1), (1, 64), (8, 4), (100, 1)])
def test_trace_accounts_for_every_passage_in_small_context(top_k, branches, short):
    library = create_flat_library(
        lambda n: [create_passage(number, "text " * 200) for number in range(top_k)]
    )
    inquiry, answer = run_method(
        ScriptedModel(1024), library, top_k=top_k, branches=branches, short=short, rounds=1
    )

    omitted_ids = get_noted_passage_ids(inquiry, "Left out")
    assert answer.evidence
    assert set(inquiry.root.evidence) | get_noted_passage_ids(inquiry, "lack of context") == set(range(top_k))
    assert set(answer.evidence) | omitted_ids == set(range(top_k))
    assert sum("passage" in note for note in inquiry.root.notes) == (top_k > 1)


def test_findings_are_dropped_to_fit_context():
    model = ScriptedModel(2048, correct=lambda n: "".join(f" w{n}.{word}" for word in range(50)))
    question = Question(QUESTION, context=[create_passage(number, "text " * 100) for number in range(10)])
    inquiry, answer = run_method(model, None, question, branches=32, rounds=1)

    assert answer.evidence == list(range(10))
    assert "Left out, for lack of context: node" in get_nodes(inquiry, "integration")[0].notes[0]


def test_later_round_adds_third_hop():
    library = ScriptedLibrary(lambda n: [create_passage(10 * min(n, 2) + 10)])
    inquiry, answer = run_method(ScriptedModel(), library, rounds=5, short=True)
    assert answer.evidence == [10, 20, 30]
    assert [node.shortcut for node in get_nodes(inquiry, "integration")] == [None, None, "settled"]


@pytest.mark.parametrize(("probability", "is_carried"), [(0.8, False), (0.99, True)])
def test_unsupported_note_needs_high_probability(probability, is_carried):
    model = ScriptedModel(
        integrate=lambda n: "Fact number 0. So the moon signs.", check=lambda n: probability
    )
    inquiry, _ = run_method(model, ScriptedLibrary(), rounds=1)

    assert "Notes so far: Fact number 0." in model.get_requests("answer")[0]
    assert ("moon" in model.get_requests("answer")[0]) == is_carried
    assert any("moon" in note for note in get_nodes(inquiry, "integration")[0].notes) != is_carried


@pytest.mark.parametrize(("probability", "is_carried"), [(0.8, False), (0.99, True)])
def test_short_answer_note_always_needs_high_probability(probability, is_carried):
    model = ScriptedModel(integrate=lambda n: "Fact number 0.", check=lambda n: probability)
    run_method(model, ScriptedLibrary(), rounds=1, short=True)
    assert ("Notes so far" in model.get_requests("answer")[0]) == is_carried


def test_reading_thot_analyzes_final_passages():
    model = ScriptedModel()
    inquiry, answer = run_method(model, ScriptedLibrary(), rounds=1, reading="thot")
    assert answer.parents == [get_nodes(inquiry, "analysis")[0].id]
    assert all(text in model.get_requests("answer")[0] for text in ("number 1", "Summary 0", "Analysis 0"))


def test_truncated_analysis_sentence_is_dropped():
    rest = "".join(f" w{word}" for word in range(900))
    model = ScriptedModel(analyse=lambda n: f"The agent signs. It was{rest}")
    run_method(model, ScriptedLibrary(), rounds=1, reading="thot")
    assert "The agent signs.\n" in model.get_requests("answer")[0]


def test_tree_search_runs_without_library():
    model = ScriptedModel(think=lambda n: [" 6 * 4", " 6 + 4", " 4 + 6", " 6 * 4"][n % 4])
    inquiry, _ = run_method(model, None)

    assert {step for step, _ in model.calls} == {"think", "look_ahead", "integrate", "answer"}
    assert [node.shortcut for node in get_nodes(inquiry, "thought")] == [None, None, None, "merged"] * 3
    assert "Summary 2" in model.get_requests("answer")[0]


def test_io_and_rag_make_one_call():
    library = ScriptedLibrary(lambda n: [create_passage(number) for number in range(9)])
    io, rag = ScriptedModel(), ScriptedModel()
    run_method(io, None, method="io")
    _, answer = run_method(rag, library, method="rag", top_k=2)

    assert io.get_requests("answer") == [QUESTION]
    assert (len(rag.calls), answer.evidence) == (1, [0, 1])


@pytest.mark.parametrize("method", ["rag", "ratt"])
def test_empty_search_abstains_without_model_call(method):
    model = ScriptedModel()
    _, answer = run_method(model, ScriptedLibrary(lambda n: []), method=method, abstain=True)
    assert (model.calls, answer.text) == ([], DEFAULT_PROMPTS["answer"]["abstained"])


def test_braces_in_question_and_passage_stay_literal():
    model = ScriptedModel(think=lambda n: " {question} {0}")
    run_method(
        model, ScriptedLibrary(lambda n: [create_passage(0, "{notes} {{x}}")]), "What is {thought}?", rounds=1
    )
    assert all(
        text in model.get_requests("correct")[0] for text in ("{question} {0}", "{notes} {{x}}", "{thought}?")
    )


@hypothesis.settings(max_examples=25)
@given(st.integers(256, 2048), st.integers(1, 400), st.integers(1, 600), st.integers(1, 40), st.booleans())
def test_every_prompt_fits_or_raises_context_error(context, question_words, passage_words, branches, short):
    def reply(length):
        return lambda n: f" {n}" + " word" * (length - 1)

    step = min(64, context // 16)
    model = ScriptedModel(context, think=reply(step), correct=reply(step), integrate=reply(step * 3 // 2))
    library = ScriptedLibrary(
        lambda n: [create_passage(4 * n + i, "text " * passage_words) for i in range(4)]
    )
    try:
        _, answer = run_method(
            model, library, "why " * question_words, branches=branches, short=short, rounds=2
        )
    except ContextError:
        assert question_words > context // 2 - 128
    else:
        assert answer.evidence
