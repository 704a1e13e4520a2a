import itertools
import operator
import re
from fractions import Fraction
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from localthought.errors import UsageError
from localthought.evaluation.benchmark import TaskOptions
from localthought.evaluation.tasks import load_prompts
from localthought.evaluation.tasks.game24 import (
    Game24,
    canonicalize_reply,
    check_steps,
    find_expression,
    find_violation,
)

OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
GAMES = st.lists(st.integers(1, 13), min_size=4, max_size=4)


def enumerate_plays(remaining, steps=()):
    """Yield (value, expression, steps) for every way to combine the (value, expression) pairs."""
    if len(remaining) == 1:
        yield *remaining[0], steps
    for i, j in itertools.permutations(range(len(remaining)), 2):
        (a, first), (b, second) = remaining[i], remaining[j]
        rest = [entry for index, entry in enumerate(remaining) if index not in (i, j)]
        for symbol, operation in OPERATIONS.items():
            if b or symbol != "/":
                value = operation(a, b)
                step = f"Step: {a} {symbol} {b} = {value} (left: {' '.join(str(v) for v, _ in rest)} {value})"
                yield from enumerate_plays([*rest, (value, f"({first} {symbol} {second})")], (*steps, step))


def enumerate_game_plays(numbers):
    return enumerate_plays([(Fraction(number), str(number)) for number in numbers])


def is_solution(reply, numbers):
    return find_violation(find_expression(reply), numbers) is None


@settings(max_examples=25)
@given(GAMES, st.randoms(use_true_random=True))
def test_scorer_and_checker_agree_with_brute_force(numbers, random):
    all_plays = list(enumerate_game_plays(numbers))
    solutions = [play for play in all_plays if play[0] == 24]
    for value, expression, steps in solutions[:20] + random.sample(all_plays, 40):
        assert is_solution(f"{expression} = 24", numbers) == (value == 24)
        assert not is_solution(expression, [numbers[0] + 1, *numbers[1:]])
        assert check_steps(numbers, steps) == (value == 24)
        # The model judges whether 24 is still reachable.
        assert check_steps(numbers, steps[:1]) is check_steps(numbers, steps[:2]) is None
        assert is_solution(canonicalize_reply(expression), numbers) == (value == 24)


def test_fractions_are_exact():
    assert 8 / (3 - 8 / 3) != 24
    assert is_solution("8 / (3 - 8 / 3)", [3, 3, 8, 8])
    assert check_steps([3, 3, 8, 8], ["8 / 3 = 8/3", "3 - 8/3 = 1/3", "8 / (1/3) = 24"]) == 1
    assert check_steps([3, 3, 8, 8], ["8 / 3 = 2.67"]) == 0


@pytest.mark.parametrize(
    "reply",
    [
        "(10 - 4) * 5 - 6",
        "Answer: (10-4)*5-6 = 24.",
        "24 = (10 − 4) × 5 − 6",
        "**(10 - 4) x 5 - 6** = 24",
        "Answer: **(10 - 4) * 5 - 6 = 24**",
        r"$\left(10 - 4\right) \times 5 - 6$",
        "`5[10 - 4] - 6` (which is 24)",
        "With 4, 5, 6 and 10: (10 - 4) * 5 - 6 = 30 - 6 = 24",
        "Numbers: 4 5 6 10\nAnswer: (10 - 4) * 5 - 6",
    ],
)
def test_expression_is_extracted_from_common_notations(reply):
    assert is_solution(reply, [4, 5, 6, 10])


@pytest.mark.parametrize(
    ("reply", "violation"),
    [
        ("24", "each number once"),
        ("4 * 6 = 24", "each number once"),
        ("1 * 2 * 3 * 4 * 1", "each number once"),
        ("12 * (4 - 3) * 2", "each number once"),
        ("1 + 2 + 3 + 4 = 24", "makes 10"),
        ("1 + 2 + 3 + 4 or 1 * 2 * 3 * 4", "makes 10"),
        ("4 / (3 - 2 - 1)", "zero"),
        ("2 ** 3 * (4 - 1)", "not an expression"),
        ("2 ^ 3 * (4 - 1)", "not an expression"),
        ("2 * 3 * 4 // 1", "not an expression"),
        ("1.0 * 2 * 3 * 4", "not an expression"),
        ("", "not an expression"),
        ("9**9**9**9", "not an expression"),
        ("(" * 100_000 + "1*2*3*4" + ")" * 100_000, "not an expression"),
        ("9" * 100_000, "not an expression"),
        ("1+" * 100_000 + "1", "not an expression"),
    ],
    ids=lambda text: text[:30],
)
def test_invalid_expression_reports_its_violation(reply, violation):
    assert violation in find_violation(find_expression(reply), [1, 2, 3, 4])
    assert len(canonicalize_reply(reply)) <= len(reply) + 10
    assert check_steps([1, 2, 3, 4], [reply]) == 0


@given(st.text("0123456789+-*/()=. x\n") | st.text())
def test_arbitrary_text_raises_no_error(text):
    assert not is_solution(text, [1, 1, 1, 1])
    assert check_steps([1, 1, 1, 1], [text]) in (0, None)
    assert isinstance(canonicalize_reply(text), str)


@pytest.mark.parametrize(
    "steps",
    [
        ["4 + 5 = 10"],
        ["4 + 4 = 8"],
        ["4 + 5 = 9 (left: 6 10)"],
        ["4 + 5 = 9 (left: 6 10 9/0)"],
        ["4 + 7 = 11"],
        ["4 + 5 = 9", "4 + 6 = 10"],
        ["4 + 5 + 6 = 11"],
        ["4 + 5 = 9", "Now we are done."],
        ["10 - 4 = 6", "6 - 6 = 0", "5 / 0 = 24"],
        ["10 - 4 = 6", "6 * 5 = 30", "30 - 6 = 24", "24 * 1 = 24"],
    ],
)
def test_invalid_step_scores_zero(steps):
    assert check_steps([4, 5, 6, 10], steps) == 0


def test_one_step_may_contain_several_operations():
    assert check_steps([4, 5, 6, 10], ["10 - 4 = 6\n- 6 × 5 = 30, so 30-6=24."]) == 1


def test_canonical_form_ignores_spacing_and_operand_order():
    assert (
        canonicalize_reply("(10-4)*5-6")
        == canonicalize_reply("(5 × (10 - 4)) - 6 = 24")
        != canonicalize_reply("6 - (10-4)*5")
    )


def parse_prompt_examples():
    for block in load_prompts("game24")["task"]["instructions"].split("Numbers:")[1:]:
        numbers, *steps, answer = block.strip().splitlines()
        yield [int(number) for number in re.findall(r"\d+", numbers)], steps, answer


def test_prompt_examples_are_valid():
    assert [
        (check_steps(numbers, steps), is_solution(answer, numbers))
        for numbers, steps, answer in parse_prompt_examples()
    ] == [(1, True)] * 3


def test_published_test_split_excludes_prompt_examples(test_data):
    items = Game24(TaskOptions()).load(test_data / "game24").items
    assert sorted(int(item.id) for item in items) == list(range(901, 1001))
    assert not [
        numbers for numbers, *_ in parse_prompt_examples() if numbers in [item.reference for item in items]
    ]
    for item in items[:10]:
        solution = next(
            expression for value, expression, _ in enumerate_game_plays(item.reference) if value == 24
        )
        for text, score in (solution, 100), ("24", 0):
            assert Game24(TaskOptions()).score(item, [SimpleNamespace(text=text)]).values == {"solved": score}


def test_custom_games_load_and_invalid_record_is_reported(tmp_path):
    file = tmp_path / "mine.csv"
    file.write_text("Puzzles\n1 2 3 4\n3 3 8 8\n")
    assert sorted(item.reference for item in Game24(TaskOptions()).load(file).items) == [
        [1, 2, 3, 4],
        [3, 3, 8, 8],
    ]
    file.write_text("Rank;Puzzles\n901.0;1 2 3 4\n1,000;3 3 8 8\n")
    assert {item.id for item in Game24(TaskOptions()).load(file).items} == {"901", "1000"}
    file.write_text("Puzzles\n1 2 3 4\n3 3 8\n")
    with pytest.raises(UsageError, match=r"Record 2 .* four numbers"):
        Game24(TaskOptions()).load(file)
