"""The Game of 24, in exact fractions, on the 4nums.com games that Yao et al. (2023) published."""

import ast
import operator
import re
from collections import Counter
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import ClassVar

from localthought.answer import Answer
from localthought.evaluation.benchmark import Benchmark, Dataset, Item, Metric, Scores
from localthought.evaluation.code.extraction import parse_python
from localthought.evaluation.data import Row, find_file, read_rows, shuffle_items
from localthought.evaluation.tasks import load_prompts
from localthought.methods.core.question import Question, Task

_PROMPTS = load_prompts("game24")
# The hard games on which Tree of Thoughts was tested.
_TEST_RANKS = {str(rank) for rank in range(901, 1001)}
_TARGET = 24
_MAX_EXPRESSION_CHARS = 200
_MAX_TEXT_CHARS = 20_000
_OPERATIONS: dict[str, Callable[[Fraction, Fraction], Fraction]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}
_SYMBOLS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_NOTATION_REPLACEMENTS = [
    # LaTeX and Markdown markup. "**" between operands is exponentiation, and is kept.
    (r"\\(?:left|right|[()\[\]])|[$`]|(?<![\d)])(?<![\d)] )\*\*|\*\*(?! ?[\d(-])", ""),
    (r"\\frac\{([^{}]*)\}\{([^{}]*)\}", r"((\1)/(\2))"),
    (r"\\times|\\cdot|[×·⋅]|(?<=[\d) ])[xX](?=[\d( ])", "*"),
    (r"\\div|÷", "/"),
    (r"[−–]", "-"),
    (r"\[", "("),
    (r"\]", ")"),
]
_EXPRESSION = re.compile(r"(?:-?[(0-9])(?:[-+*/^()0-9 ]|\.(?=[0-9]))*")
_IMPLIED_PRODUCT = re.compile(r"(?<=[0-9)]) ?(?=\()|(?<=\))(?=[0-9])")
_NUMBER = r"\(?(-?[0-9]{1,9}(?:[./][0-9]{1,9})?)\)?"
_REMAINDER = re.compile(r"left:([^)\n]*)\)[^=]*\Z")
# The tail of a longer expression, such as 1 + 2 + 3 = 5, is not a step.
_STEP = re.compile(
    rf"(?<![-+*/0-9.()])(?<![0-9)] [-+*/] ){_NUMBER} *([-+*/]) *{_NUMBER} *= *{_NUMBER}(?![0-9])"
)


class Game24(Benchmark):
    metrics = (Metric("solved", "Solved"),)
    downloads: ClassVar = {
        "24.csv": "https://raw.githubusercontent.com/princeton-nlp/tree-of-thought-llm/master/src/tot/data/24/24.csv"
    }
    settings = frozendict(abstain=False)
    uses_library = False

    def load(self, data: Path) -> Dataset:
        games = read_rows(find_file(data, "24.csv", "*.csv"), _parse_game, "puzzles")
        if {game.id for game in games} >= _TEST_RANKS:
            games = [game for game in games if game.id in _TEST_RANKS]
        return Dataset(shuffle_items(games))

    def score(self, item: Item, answers: Sequence[Answer]) -> Scores:
        [answer] = answers
        expression = find_expression(answer.text)
        violation = find_violation(expression, item.reference)
        return Scores({"solved": 0 if violation else 100}, {"expression": expression, "fault": violation})


def _parse_game(number: int, row: Row) -> Item:
    numbers = [int(word) for word in row["puzzles"].split()]
    if len(numbers) != 4 or not all(0 <= number < 1000 for number in numbers):
        raise ValueError(f"a game has four numbers from 0 to 999, got {row['puzzles'][:60]!r}")
    task = Task(**_PROMPTS["task"], check=partial(check_steps, numbers), canonical=canonicalize_reply)
    text = _PROMPTS["question"].format(numbers=" ".join(map(str, numbers)))
    # A spreadsheet may have saved the rank as 1,000 or 901.0.
    rank = re.sub(r"[.,]0$|\D", "", str(row.get("rank", ""))) or str(number)
    return Item(rank, Question(text, task=task), numbers)


def find_expression(reply: str) -> str:
    """Return the expression with the most operators. The first wins a tie, so a second guess is ignored."""
    candidates = (match[0].rstrip(" (") for match in _EXPRESSION.finditer(_normalize_notation(reply)))
    best = max(candidates, key=lambda candidate: len(re.findall(r"[0-9)] *[-+*/^(]", candidate)), default="")
    return _IMPLIED_PRODUCT.sub("*", best)


def find_violation(expression: str, numbers: Sequence[int]) -> str | None:
    """Return the violated rule, or None if `expression` uses each number once and equals 24."""
    used: list[int] = []
    try:
        value = _evaluate_node(_parse_expression(expression), used)
    except ValueError:
        return "is not an expression of whole numbers and + - * /"
    except ZeroDivisionError:
        return "divides by zero"
    if sorted(used) != sorted(numbers):
        return "does not use each number once"
    return None if value == _TARGET else f"makes {value}"


def canonicalize_reply(reply: str) -> str:
    """Normalize spacing, redundant brackets and the order of commutative operands."""
    expression = find_expression(reply)
    try:
        return _unparse_sorted(_parse_expression(expression))
    except ValueError:
        return expression


def check_steps(numbers: Sequence[int], steps: Sequence[str]) -> float | None:
    """Return 1 if `steps` end at 24, 0 if one is invalid or they end at another value, None if incomplete."""
    remaining = Counter(map(Fraction, numbers))
    for step in steps:
        operations = _STEP.findall(_normalize_notation(step))
        if not operations:
            return 0
        for first, symbol, second, result in operations:
            try:
                operands = Fraction(first), Fraction(second)
                if _OPERATIONS[symbol](*operands) != Fraction(result) or not Counter(operands) <= remaining:
                    return 0
            except ZeroDivisionError:
                return 0
            remaining = remaining - Counter(operands) + Counter([Fraction(result)])
    if remaining.total() == 1:
        return float(_TARGET in remaining)
    return 0 if steps and _has_wrong_remainder(steps[-1], remaining) else None


def _has_wrong_remainder(step: str, remaining: Counter[Fraction]) -> bool:
    """Whether `step` lists numbers other than `remaining`, which would mislead the next step."""
    listed = _REMAINDER.findall(_normalize_notation(step))
    try:
        return bool(listed) and Counter(map(Fraction, re.findall(_NUMBER, listed[-1]))) != remaining
    except ZeroDivisionError:
        return True


def _normalize_notation(text: str) -> str:
    text = text[:_MAX_TEXT_CHARS]
    for pattern, replacement in _NOTATION_REPLACEMENTS:
        text = re.sub(pattern, replacement, text)
    return text


def _parse_expression(expression: str) -> ast.expr:
    match parse_python(expression) if len(expression) <= _MAX_EXPRESSION_CHARS else None:
        case ast.Module(body=[ast.Expr(value=tree)]):
            return tree
    raise ValueError(expression)


def _evaluate_node(node: ast.expr, used: list[int]) -> Fraction:
    match node:
        case ast.Constant(value=number) if type(number) is int:
            used.append(number)
            return Fraction(number)
        case ast.UnaryOp(op=ast.USub()):
            return -_evaluate_node(node.operand, used)
        case ast.BinOp() if type(node.op) in _SYMBOLS:
            operation = _OPERATIONS[_SYMBOLS[type(node.op)]]
            return operation(_evaluate_node(node.left, used), _evaluate_node(node.right, used))
    raise ValueError(node)


def _unparse_sorted(node: ast.expr) -> str:
    if not isinstance(node, ast.BinOp) or type(node.op) not in _SYMBOLS:
        return ast.unparse(node)
    symbol, operands = _SYMBOLS[type(node.op)], [_unparse_sorted(node.left), _unparse_sorted(node.right)]
    return f"({symbol.join(sorted(operands) if symbol in '+*' else operands)})"
