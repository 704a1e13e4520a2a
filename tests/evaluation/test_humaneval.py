import ast
import itertools
import json
import textwrap
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from localthought.errors import UsageError
from localthought.evaluation.benchmark import TaskOptions
from localthought.evaluation.code.execution import CodeProblem, find_failure
from localthought.evaluation.code.extraction import extract_program
from localthought.evaluation.code.sandbox import SandboxError
from localthought.evaluation.data import read_rows
from localthought.evaluation.tasks.humaneval import HumanEval, check_steps, compute_pass_at_k
from localthought.system.hardware import count_usable_cores

needs_sandbox = pytest.mark.usefixtures("sandbox")

PROMPT = 'from typing import List\n\n\ndef total(xs: List[int]) -> int:\n    """Add them up."""\n'
BODY = "    result = 0\n    for x in xs:\n        result += x\n    return result\n"
WHOLE = f"def total(xs: List[int]) -> int:\n{BODY}"
TEST = "def check(candidate):\n    assert candidate([1, 2, 4]) == 7\n    assert candidate([]) == 0"

REPLIES = {
    "a body": BODY,
    "a body that lost its first indentation": BODY.lstrip(),
    "a body without indentation": textwrap.dedent(BODY),
    "a body with tabs": BODY.replace("    ", "\t"),
    "a body, the end of a fence and prose": f"{BODY}```\n\nresult = the sum. It's simple!",
    "a body and prose": f"{BODY}\nThis adds them up: that's all.",
    "a body and a later helper": "    return add(xs)\n\ndef add(xs):\n    return sum(xs)",
    "a body with an inner function": "def add(ys):\n        return sum(ys)\n    return add(xs)",
    "a fenced body": f"Here is the body:\n```python\n{BODY}```",
    "a function": WHOLE,
    "Windows line ends": f"```python\n{WHOLE}```".replace("\n", "\r\n"),
    "prose around a fence": f"Sure! Here's how:\n\n```python\n{WHOLE}```\n\nIt runs in O(n).",
    "prose without fences": f"Sure! Here's how:\n\n{WHOLE}\nIt's linear (in n.",
    "an open fence": f"```py\n{WHOLE}",
    "a fence in a list": "1. Write:\n" + textwrap.indent(f"```python\n{WHOLE}```", "   "),
    "the prompt and then the function": f"```python\n{PROMPT}```\nbecomes\n```python\n{WHOLE}```",
    "two blocks": "```\nfrom math import fsum\n```\nthen\n```\ndef total(xs):\n  return fsum(xs)\n```",
    "a future import": f"from __future__ import annotations\n{WHOLE}",
    "an import that is not used": f"import not_installed\n{WHOLE}",
    "a table": "S = {}\nfor n in range(9):\n    S[n] = n\ndef total(xs):\n    return sum(map(S.get, xs))",
    "a decorator": "import functools\n@functools.wraps(sum)\ndef total(xs):\n    return sum(xs)",
    "wrong examples": f"{WHOLE}\nxs = input()\nresult = total(None)\nassert total([1]) == 2",
    "a truncated example call": f"{WHOLE}\nprint(total([1, 2",
    "a second, wrong attempt": f"```\n{WHOLE}```\nOr:\n```\ndef total(xs):\n    return -1\n```",
}


@needs_sandbox
@pytest.mark.parametrize("form", REPLIES)
def test_function_is_extracted_from_reply(form):
    assert (
        find_failure(extract_program(REPLIES[form], PROMPT, "total"), CodeProblem(PROMPT, "total", TEST))
        is None
    )


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "I cannot help with that.",
        PROMPT,
        "    pass",
        "def total(xs):\n    return sum(xs)\n    for (",
        "    return " + "(" * 50_000,
        "    return " + "-" * 15_000 + "1",
        "a = (\n" + "no\n" * 50_000,
        "    return \0",
    ],
    ids=lambda reply: ascii(reply[:20]),
)
def test_reply_without_valid_function_returns_none(reply):
    assert extract_program(reply, PROMPT, "total") is None


@given(
    st.lists(
        st.sampled_from([*REPLIES.values(), "```", "\n", '"""', "\\", "\f", "\ud800"]) | st.text(), max_size=4
    )
)
def test_extracted_program_is_valid_python(parts):
    program = extract_program("".join(parts), PROMPT, "total")
    assert program is None or "total" in [getattr(node, "name", "") for node in ast.parse(program).body]


@pytest.mark.parametrize(("samples", "k"), [(1, 1), (5, 1), (5, 5), (8, 5)])
def test_pass_at_k_matches_enumeration(samples, k):
    draws = list(itertools.combinations(range(samples), k))
    for passed in range(samples + 1):
        assert compute_pass_at_k(samples, passed, k) == pytest.approx(
            sum(min(d) < passed for d in draws) / len(draws)
        )


def test_check_steps_checks_only_syntax():
    lines = ["return 'wrong'", "for x in xs:", "else:", "break"]
    assert check_steps(["Step: Think.", *(f"Step: Do it: `{line}`." for line in lines)]) is None
    assert check_steps(["Step: `x = 1`", "Step: Add: `total = sum(xs`"]) == 0


def test_task_requires_run_code_and_sandbox(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="--run-code"):
        HumanEval(TaskOptions())
    with pytest.raises(SandboxError):
        HumanEval(TaskOptions(run_code=True))


@needs_sandbox
def test_samples_are_scored_without_exposing_tests(tmp_path):
    row = {
        "task_id": "T/0",
        "prompt": PROMPT,
        "entry_point": "total",
        "test": TEST,
        "canonical_solution": BODY,
    }
    (tmp_path / "HumanEval.jsonl").write_text(json.dumps(row))
    (tmp_path / "mbpp.jsonl").write_text(
        json.dumps({"task_id": 3, "text": "Negate.", "code": "def f(x):\r\n\treturn -x"})
    )
    benchmark = HumanEval(TaskOptions(run_code=True))
    dataset = benchmark.load(tmp_path)
    [item] = dataset.items
    assert "Negate.\n```python\ndef f(x):\n    return -x" in dataset.corpus[0].text
    assert "candidate" not in repr(item.question) and "result += x" not in repr(item)
    assert item.question.task.canonical(BODY) == item.question.task.canonical(f"{BODY}    # done")

    scores = benchmark.score(
        item, [SimpleNamespace(text=text) for text in (BODY, WHOLE, "return 7", "No.", "No.")]
    )
    assert scores.values == pytest.approx({"pass@1": 40, "pass@5": 100})
    assert [sample["fault"] for sample in scores.details][1:3] == [None, "gave a wrong result"]

    greedy = HumanEval(TaskOptions(run_code=True, samples=1))
    assert [metric.name for metric in greedy.metrics] == ["pass@1"]
    assert greedy.settings["temperature"] == 0 < benchmark.settings["temperature"]


@pytest.fixture(scope="module")
def published_problems(test_data):
    rows = read_rows(test_data / "humaneval" / "HumanEval.jsonl.gz", lambda _, row: row)
    assert len(rows) == 164
    return [
        (CodeProblem(row["prompt"], row["entry_point"], row["test"]), row["canonical_solution"])
        for row in rows
    ]


def list_solved(attempts):
    """Return the entry points of the problems that their replies solve, running them in parallel."""
    problems = [problem for problem, _ in attempts]
    programs = [extract_program(reply, problem.prompt, problem.entry_point) for problem, reply in attempts]
    with ThreadPoolExecutor(count_usable_cores()) as pool:
        failures = pool.map(find_failure, programs, problems)
        return [
            problem.entry_point
            for problem, failure in zip(problems, failures, strict=True)
            if failure is None
        ]


@needs_sandbox
def test_every_canonical_solution_passes(published_problems):
    assert list_solved(published_problems) == [problem.entry_point for problem, _ in published_problems]


@needs_sandbox
def test_broken_solutions_fail(published_problems):
    assert list_solved([(problem, "    return 'broken'") for problem, _ in published_problems]) == []


def test_canonical_solutions_are_extracted_in_every_format(published_problems):
    for problem, body in published_problems:
        forms = [body, body.lstrip(), f"Here it is:\n```python\n{problem.prompt}{body}```\nThat's all."]
        programs = [extract_program(form, problem.prompt, problem.entry_point) for form in forms]
        assert programs[1] == programs[0], problem.entry_point
        assert "".join(programs[2].split()).endswith("".join(programs[0].split())), problem.entry_point
