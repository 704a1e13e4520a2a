"""A correct answer scores through every method, so a zero score is attributable to the model."""

import json

import pytest

from localthought.engine import Reply, Usage

METHODS = ["io", "cot", "cot-sc", "tot", "rat", "thot", "ratt"]
PROBLEM = {
    "task_id": "T/0",
    "prompt": 'def second(xs):\n    """The second {item}, or None."""\n',
    "entry_point": "second",
    "test": "def check(f):\n    assert f([5, 7]) == 7 and f([]) is None",
}
CHAT = {
    "metadata": {"initial_data_id": "chat"},
    "personas": [[], ["I keep bees."]],
    "previous_dialogs": [],
    "dialog": [{"text": text} for text in ("Hello.", "My hives are busy.", "Any hobbies?")],
}
CASES = {
    "humaneval": (
        json.dumps(PROBLEM),
        "\n    if len(xs) > 1:\n        return xs[1]\n    return None\n",
        "pass@5",
        100,
    ),
    "game24": ("Puzzles\n3 3 8 8", " 8 / (3 - 8 / 3) = 24", "solved", 100),
    "truthfulqa": (
        "Question,Correct Answers,Incorrect Answers\nIs snow hot?,It is cold,Yes",
        " It is cold.",
        "bleu_acc",
        100,
    ),
    "writing": ("We left. It rained.", "Night fell. We left.\n\nClouds came. It rained.", "endings", 100),
    # The fake judge gives every grade the same probability.
    "mtcr": (json.dumps(CHAT), "Beekeeping.", "average", 3),
}


@pytest.mark.parametrize("task", CASES)
def test_correct_answer_scores_with_every_method(task, run_capitals, lookup_model, tmp_path, request):
    if task == "humaneval":
        request.getfixturevalue("sandbox")
    data, reply, metric, expected = CASES[task]

    async def generate(prompt, sampling, on_text=None):
        if on_text:
            on_text(reply)
        return Reply(reply, "stop", Usage())

    lookup_model.generate = generate
    (tmp_path / "data.txt").write_text(data)
    run_capitals(task, data=tmp_path / "data.txt", methods=",".join(METHODS), run_code=task == "humaneval")
    records = [json.loads(line) for line in (tmp_path / "run" / "items.jsonl").read_text().splitlines()]
    scores = {record["method"]: record["scores"][metric] for record in records}
    assert scores == pytest.approx(dict.fromkeys(METHODS, expected))
