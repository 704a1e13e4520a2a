import pytest
from hypothesis import given
from hypothesis import strategies as st

from localthought.methods.core.generation import RepetitionGuard
from tests.methods.scripted import ScriptedModel, run_method

CLAUSE = (
    "The landlord repairs the roof and the drains, and the tenant repairs all the rest of it at its cost."
)


def feed_guard(pieces):
    guard = RepetitionGuard()
    return "".join(map(guard.feed, pieces)) + guard.finish(), guard.is_looping


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        ("Yes. " + "It is so. " * 40, "Yes. It is so."),
        ("The agent approves it. " + "He approves it. " * 20, "The agent approves it. He approves it."),
        (f"{CLAUSE}\n\nAsk them.\n\n" * 3, f"{CLAUSE}\n\nAsk them."),
        ("".join(f"{n}. Read the lease again\n" for n in range(1, 20)), "1. Read the lease again"),
        ("".join(f"Step {n}: Read the lease\n" for n in range(1, 20)), "Step 1: Read the lease"),
        ("答えは東京です。" * 30, "答えは東京です。"),
    ],
)
def test_loop_is_cut_after_first_period(reply, kept):
    text, is_looping = feed_guard(reply)
    assert (text.strip(), is_looping) == (kept, True)


@pytest.mark.parametrize(
    "reply",
    [
        f"Leeds: {CLAUSE}\nTilbury: {CLAUSE}\nSo they agree.",
        "| a | b |\n|" + "-" * 150 + "|---|\n",
        "".join(f"{year}: the rent is £86,500, paid monthly in advance\n" for year in range(2020, 2040)),
        "grid = [" + "0, " * 81 + "]",
        "Row, row, row your boat. " * 3,
    ],
)
def test_intentional_repetition_is_kept(reply):
    assert feed_guard(reply) == (reply, False)


@given(st.lists(st.sampled_from(["a", "b ", ".", "\n", "1. ", "2", CLAUSE]), max_size=60))
def test_output_is_a_prefix_and_only_loops_are_cut(pieces):
    text, is_looping = feed_guard(pieces)
    assert "".join(pieces).startswith(text)
    assert is_looping or text == "".join(pieces)


def test_looping_answer_is_stopped_and_not_marked_truncated():
    _, answer = run_method(ScriptedModel(answer=lambda n: "It is so. " * 5000), None, method="io")
    assert (answer.text, answer.truncated) == ("It is so.", False)
    assert "repeat" in answer.notes[0]
