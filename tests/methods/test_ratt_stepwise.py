"""RATT on a task that goes in checked steps."""

from functools import partial

from localthought.methods.core.question import Question, Task
from tests.methods import scripted
from tests.methods.scripted import ScriptedModel, get_nodes

run_method = partial(scripted.run_method, abstain=False)


def create_sum_question(**task):
    """Reach 9 in steps of 1 to 3."""

    def check(steps):
        numbers = [int(step) for step in steps]
        return 0 if max(numbers) > 3 else 1 if sum(numbers) == 9 else 0 if len(numbers) == 3 else None

    return Question("Reach 9.", task=Task(step="Write a number.", depth=3, check=check, **task))


def create_step_model(proposals, merged=lambda n: "7"):
    def reply(n):
        is_merging = "Proposals" in model.prompt.messages[-1].content
        return merged(n) if is_merging else next(proposals, "The end.")

    model = ScriptedModel(answer=reply)
    return model


def test_task_takes_one_valid_step_per_round_until_solved():
    model = create_step_model(iter(["5", "3"] * 3))
    inquiry, _ = run_method(model, None, create_sum_question(), branches=2, rounds=5)

    assert [node.shortcut for node in get_nodes(inquiry, "thought")] == ["pruned", None] * 3
    assert "Notes so far: 3\n3\n3\n" in model.get_requests("answer")[-1]


def test_dead_end_backtracks_to_alternative_path():
    model = create_step_model(iter(["3", "3", "1", "3", "2", "3", "2", "3"]))
    inquiry, _ = run_method(model, None, create_sum_question(), branches=2, rounds=5)

    assert get_nodes(inquiry, "integration")[2].text == "3\n3"
    assert "Notes so far: 3\n3\n3\n" in model.get_requests("answer")[-1]
