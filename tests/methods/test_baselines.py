"""The control flow of compress, cot, cot-sc, tot and rat, against a scripted model."""

import pytest

from localthought import Question, Task
from tests.methods.scripted import (
    ScriptedLibrary,
    ScriptedModel,
    create_passage,
    get_nodes,
    get_prompt_text,
    run_method,
)


def run_baseline(model, method, library=None, task=None, **settings):
    question = Question("Who signs?", task=task or Task())
    return run_method(model, library, question, method=method, abstain=False, **settings)


def get_step_names(model):
    return [step for step, _ in model.calls]


def test_compress_extracts_concurrently_and_answers_from_verbatim_sentences():
    hits = [
        create_passage(0, "Rain fell. Northgate signs every lease. Tea is dear."),
        create_passage(1),
        create_passage(2),
    ]
    replies = ["Northgate signs every single lease.", "None", "The moon signs."]
    model = ScriptedModel(extract=replies.__getitem__)

    inquiry, answer = run_baseline(model, "compress", ScriptedLibrary(lambda n: hits))

    assert model.max_concurrency["extract"] == 3
    [prompt] = model.get_requests("answer")
    assert "Northgate signs every lease." in prompt
    assert not any(text in prompt for text in ("Rain", "Tea", "moon", "single", "Fact number"))
    assert answer.evidence == [0]
    assert list(inquiry.recorder.passages.values()) == hits


def test_compress_falls_back_to_whole_passages():
    model = ScriptedModel()
    inquiry, _ = run_baseline(model, "compress", ScriptedLibrary())
    assert "Fact number 0." in model.get_requests("answer")[0]
    assert "whole" in get_nodes(inquiry, "combination")[0].notes[0]


@pytest.mark.parametrize("has_library", [True, False])
def test_cot_passes_chain_without_truncated_sentence(has_library):
    model = ScriptedModel(
        chain=lambda n: " It is the agent. It ends in" + "".join(f" {n}" for n in range(300))
    )
    _, answer = run_baseline(model, "cot", ScriptedLibrary() if has_library else None)

    (_, first), (_, second) = model.calls
    assert "Notes so far: It is the agent.\n" in get_prompt_text(second)
    assert ("Fact number 0." in get_prompt_text(first), answer.evidence) == (has_library, [0] * has_library)


def test_cot_sc_samples_from_one_prompt_and_takes_majority():
    model = ScriptedModel(answer=["Leeds", "The Agent.", "York", "agent", "-5"].__getitem__)

    inquiry, answer = run_baseline(model, "cot-sc", branches=5, short=True)

    assert get_step_names(model) == ["chain"] * 5 + ["answer"] * 5
    assert model.max_concurrency == {"chain": 5, "answer": 5}
    assert len(set(model.get_requests("chain"))) == 1
    assert len({sampling.seed for sampling in model.samplings[:5] if sampling.temperature > 0}) == 5
    assert [vote.score for vote in get_nodes(inquiry, "vote")] == [0.2, 0.4, 0.2, 0.4, 0.2]
    assert (answer.kind, answer.text, answer.parents) == ("answer", "The Agent.", [7, 9])


def test_cot_sc_votes_on_short_answers_and_generates_long_answer_from_winner():
    model = ScriptedModel(answer=["5", "-5", "-5", "It is minus five."].__getitem__)
    _, answer = run_baseline(model, "cot-sc", branches=3)
    assert (answer.text, answer.parents) == ("It is minus five.", [5])
    assert "first 1." in get_prompt_text(model.calls[-1][1])


def test_cot_sc_uses_task_check_and_canonical():
    task = Task(
        step="a op b",
        check=lambda steps: 0 if "0" in steps[0] else None,
        answer="Give the sum.",
        canonical=lambda text: "".join(sorted(text)) if "+" in text else "",
    )
    model = ScriptedModel(answer=["none", "none", "none", "1+3", "1+2", "2+1"].__getitem__)
    inquiry, answer = run_baseline(model, "cot-sc", task=task, branches=7)
    assert [chain.shortcut for chain in get_nodes(inquiry, "chain")] == ["pruned"] + [None] * 6
    assert answer.text == "1+2"


def test_tot_keeps_best_b_at_each_depth():
    values = [0.2, 0.9, 0.5, 0.1, 0.3, 0.2, 0.1, 0.8, 0.4]
    model = ScriptedModel(value=values.__getitem__)

    inquiry, answer = run_baseline(model, "tot", ScriptedLibrary(), branches=3, rounds=2, beam=2)

    assert get_step_names(model) == ["propose"] * 3 + ["value"] * 3 + ["propose"] * 6 + ["value"] * 6 + [
        "answer"
    ]
    assert (model.max_concurrency["propose"], model.max_concurrency["value"]) == (6, 6)
    thoughts = get_nodes(inquiry, "thought")
    assert [node.parents for node in thoughts] == [[0]] * 3 + [[2]] * 3 + [[3]] * 3
    assert [node.id for node in thoughts if not node.shortcut] == [2, 3, 8, 9]
    assert answer.parents == [8]
    assert "Step 2.\nStep 7." in model.get_requests("answer")[0]


def test_tot_scores_with_task_check_and_stops_when_solved():
    values = {("> a",): 0.5, ("> b",): 0, ("> a", "> c"): 0.5, ("> a", "> d"): 1}
    replies = iter([" a", " b", " a", " c", " d", " c", "Done."])
    task = Task(step="Write {x}.", step_start=">", step_stop=[";"], depth=5, check=values.__getitem__)
    model = ScriptedModel(answer=lambda n: next(replies))

    inquiry, answer = run_baseline(model, "tot", task=task, branches=3)

    shortcuts = [node.shortcut for node in get_nodes(inquiry, "thought")]
    assert shortcuts == [None, "pruned", "merged", None, None, "merged"]
    assert (answer.text, answer.parents) == ("Done.", [5])
    assert model.get_requests("answer")[0].endswith("Write {x}.")
    assert model.samplings[0].stop == [";"]


def test_tot_stops_when_steps_repeat_their_path():
    model = ScriptedModel(propose=lambda n: "The agent signs.")
    run_baseline(model, "tot", branches=2, rounds=9)
    assert get_step_names(model) == ["propose", "propose", "value", "propose", "propose", "answer"]


def test_tot_does_not_extend_invalid_steps():
    model = ScriptedModel()
    _, answer = run_baseline(model, "tot", task=Task(check=lambda steps: 0))
    assert (get_step_names(model), answer.parents) == (["propose"] * 4 + ["answer"], [0])


def test_rat_retrieves_for_and_revises_each_step():
    model, library = ScriptedModel(), ScriptedLibrary()

    inquiry, answer = run_baseline(model, "rat", library)

    assert get_step_names(model) == ["chain", "revise", "revise", "answer"]
    thoughts = [query.thought for [query] in library.searches]
    assert thoughts == ["", "first 0.", "Revised 0.\nStep 2: second 0."]
    assert all(text in model.get_requests("revise")[1] for text in ("number 2", "Revised 0.", "second 0."))
    assert "Revised 0.\nRevised 1." in model.get_requests("answer")[0]
    assert [node.parents for node in inquiry.trace.nodes] == [[], [0], [1], [2], [3], [4], [5]]
    assert answer.evidence == [0, 1, 2]


def test_rat_joins_long_draft_into_one_step_per_round():
    model = ScriptedModel(chain=lambda n: " a\nb\nc\nd\ne")
    inquiry, _ = run_baseline(model, "rat", rounds=2)
    assert [node.text for node in get_nodes(inquiry, "thought")] == ["a\nb\nc", "d\ne"]


def test_rat_revises_only_steps_that_task_check_rejects():
    model = ScriptedModel()
    task = Task(depth=2, check=lambda steps: 0 if "second" in steps[-1] else 0.5)
    run_baseline(model, "rat", task=task)
    assert "first 0.\nRevised 0." in model.get_requests("answer")[0]
