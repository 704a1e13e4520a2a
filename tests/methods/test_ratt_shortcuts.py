"""RATT's shortcuts, and the setting `without`."""

import re
from functools import partial

import pytest

from localthought.errors import UsageError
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


def test_search_stops_when_evidence_covers_question():
    library = ScriptedLibrary(lambda n: [create_passage(n, "The agent signs." if n else None)])
    inquiry, _ = run_method(ScriptedModel(), library)
    [integration] = get_nodes(inquiry, "integration")
    assert "covers the question" in integration.notes[-1]


def test_low_score_thought_still_retrieves_best_evidence():
    library = ScriptedLibrary(lambda n: [create_passage(1), create_passage(2)])
    library.search = lambda queries, *_: [
        [create_passage(50)] if "doubted" in query.thought else [create_passage(1), create_passage(2)]
        for query in queries
    ]
    model = ScriptedModel(think=[" plain.", " doubted."].__getitem__, look_ahead=[0.99, 0.0].__getitem__)
    assert run_method(model, library, branches=2, rounds=1, short=True)[1].evidence == [2, 50]


def test_branch_with_weak_evidence_is_pruned_before_correction():
    model = ScriptedModel()
    inquiry, _ = run_method(
        model, ScriptedLibrary(lambda n: [create_passage(number) for number in (9, 8, 1)]), branches=3
    )
    assert [node.shortcut for node in get_nodes(inquiry, "thought")] == [None, None, "pruned"]
    assert len(model.get_requests("correct")) == 2


def test_each_shortcut_skips_its_call_and_is_traced():
    thoughts = [" Fact number 0.", " fact number 0", " a poor idea.", " a good idea."]
    model = ScriptedModel(think=thoughts.__getitem__, look_ahead=[0.9, 0.1, 0.8].__getitem__)

    inquiry, _ = run_method(model, create_flat_library(lambda n: [create_passage(0)]))

    assert [node.shortcut for node in get_nodes(inquiry, "thought")] == [
        "supported",
        "merged",
        "pruned",
        None,
    ]
    [correction], [integration] = get_nodes(inquiry, "correction"), get_nodes(inquiry, "integration")
    assert (integration.shortcut, integration.parents) == ("settled", [1, correction.id])


def test_opposite_thoughts_are_not_merged():
    thoughts = [" we pay them.", " they pay we.", " them pay we.", " we do not pay them."]
    inquiry, _ = run_method(ScriptedModel(think=thoughts.__getitem__), None, rounds=1)
    assert [node.shortcut for node in get_nodes(inquiry, "thought")] == [None] * 4


@pytest.mark.parametrize(
    ("part", "is_observed"),
    [
        ("strategies", lambda inquiry, model, library: any(node.strategy for node in inquiry.trace.nodes)),
        ("lookahead", lambda inquiry, model, library: model.get_requests("look_ahead")),
        ("stages", lambda inquiry, model, library: library.searches[1][0].level == "broad"),
        ("hops", lambda inquiry, model, library: library.searches[1][0].text != QUESTION),
        ("correction", lambda inquiry, model, library: model.get_requests("correct")),
        *[
            (
                part,
                lambda inquiry, *_, shortcut=shortcut: (
                    shortcut in [node.shortcut for node in inquiry.trace.nodes]
                ),
            )
            for part, shortcut in [
                ("merging", "merged"),
                ("pruning", "pruned"),
                ("supported", "supported"),
                ("settling", "settled"),
            ]
        ],
    ],
)
def test_each_part_can_be_disabled(part, is_observed):
    def observe_run(**settings):
        thoughts, probabilities = (
            [" Fact number 0.", " a poor idea.", " a good idea.", " a good idea."],
            [0.9, 0.1, 0.8],
        )
        model = ScriptedModel(think=lambda n: thoughts[n % 4], look_ahead=lambda n: probabilities[n % 3])
        library = create_flat_library(lambda n: [create_passage(0)])
        return bool(is_observed(run_method(model, library, **settings)[0], model, library))

    assert (observe_run(), observe_run(without=part)) == (True, False)


def test_unknown_part_error_lists_valid_parts():
    with pytest.raises(UsageError, match="lookahead"):
        run_method(ScriptedModel(), None, without="lookahed")


@pytest.mark.parametrize(("without", "ending"), [("", "Dr. Lee signs."), ("brevity", "More follows here.")])
def test_thought_stops_after_first_sentence(without, ending):
    model = ScriptedModel(think=lambda n: " Dr. Lee signs. More follows here.")
    inquiry, _ = run_method(model, None, branches=1, rounds=1, without=without)
    assert get_nodes(inquiry, "thought")[0].text.endswith(ending)
    assert model.calls[1][1].messages[-2].content.endswith(ending)


@pytest.mark.parametrize(("without", "merges"), [("", 0), ("adopting", 1)])
def test_single_branch_is_adopted_without_call(without, merges):
    model = ScriptedModel(look_ahead=[0.1, 0.9].__getitem__)
    inquiry, _ = run_method(model, None, branches=2, rounds=1, without=without)
    survivor = get_nodes(inquiry, "thought")[1]
    assert len(model.get_requests("integrate")) == merges
    assert (survivor.text in model.get_requests("answer")[0]) == (not merges)


@pytest.mark.parametrize(("short", "order"), [(False, ["3", "1", "2"]), (True, ["3", "1"])])
def test_later_prompts_reuse_passage_order_of_thoughts(short, order):
    model = ScriptedModel()
    library = ScriptedLibrary(lambda n: [create_passage(1), create_passage(2), create_passage(3)])
    library.score_pairs = lambda pairs: [
        9.0 * bool(re.search(r"(?s)number 3.*number 1", text)) for _, text in pairs
    ]

    _, answer = run_method(model, library, rounds=1, short=short)

    assert answer.evidence[:2] == [3, 1]
    assert re.findall(r"number (\d)", model.get_requests("correct")[0]) == ["1", "3"]
    # The answer alone keeps the best chain first.
    assert re.findall(r"number (\d)", model.get_requests("answer")[0]) == order
