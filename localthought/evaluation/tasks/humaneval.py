"""HumanEval (Chen et al. 2021), with the solutions of MBPP (Austin et al. 2021) as the code library."""

import math
import re
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import ClassVar

from localthought.answer import Answer
from localthought.errors import UsageError
from localthought.evaluation.benchmark import Benchmark, Dataset, Item, Metric, Paragraph, Scores, TaskOptions
from localthought.evaluation.code.execution import CodeProblem, find_failure, require_sandbox
from localthought.evaluation.code.extraction import extract_program, parse_python
from localthought.evaluation.data import Row, find_file, read_rows, shuffle_items
from localthought.evaluation.tasks import load_prompts
from localthought.methods.core.question import Question, Task

_PROMPTS = load_prompts("humaneval")
_PASS_AT_K = (1, 5)
_TEMPERATURE = 0.4
_CODE_AT_END = re.compile(r"`([^`]+)`\W*$")


class HumanEval(Benchmark):
    downloads: ClassVar = {
        "HumanEval.jsonl.gz": "https://raw.githubusercontent.com/openai/human-eval/master/data/HumanEval.jsonl.gz",
        "mbpp.jsonl": "https://raw.githubusercontent.com/google-research/google-research/master/mbpp/mbpp.jsonl",
    }

    def __init__(self, options: TaskOptions) -> None:
        if not options.run_code:
            raise UsageError(
                "humaneval runs the code that the model writes, in a sandbox. Allow that with --run-code."
            )
        require_sandbox()
        self.samples = options.samples or max(_PASS_AT_K)
        self.metrics = [Metric(f"pass@{k}", f"pass@{k}") for k in _PASS_AT_K if k <= self.samples]
        self.settings = {"abstain": False, "temperature": _TEMPERATURE if self.samples > 1 else 0.0}

    def load(self, data: Path) -> Dataset:
        file = find_file(data, "HumanEval.jsonl*", "[Hh]uman*.json*")
        corpus_file = min(file.parent.glob("mbpp.jsonl*"), default=None)
        corpus = read_rows(corpus_file, _parse_solution) if corpus_file else ()
        return Dataset(shuffle_items(read_rows(file, _parse_item)), corpus, [file])

    def score(self, item: Item, answers: Sequence[Answer]) -> Scores:
        problem = CodeProblem(**item.reference)
        programs = [extract_program(answer.text, problem.prompt, problem.entry_point) for answer in answers]
        failures = {
            program: find_failure(program, problem) if program else "has no valid Python for the function"
            for program in set(programs)
        }
        passed = sum(failures[program] is None for program in programs)
        total = len(answers)
        values = {f"pass@{k}": 100 * compute_pass_at_k(total, passed, k) for k in _PASS_AT_K if k <= total}
        return Scores(values, [{"program": program, "fault": failures[program]} for program in programs])


def compute_pass_at_k(samples: int, passed: int, k: int) -> float:
    """Return the probability that `k` samples, drawn without replacement, include one that passed."""
    return 1 - math.comb(samples - passed, k) / math.comb(samples, k)


def check_steps(steps: Sequence[str]) -> float | None:
    """Return 0 if a step ends in invalid Python, else None: the model judges the plan's quality."""
    lines = (match[1].strip() for step in steps if (match := _CODE_AT_END.search(step)))
    return None if all(map(_is_valid_in_function, lines)) else 0


def _is_valid_in_function(line: str) -> bool:
    statement = f"{line} pass" if line.endswith(":") else line
    return parse_python(f"def f():\n for _ in ():\n  if _: pass\n  {statement}") is not None


def _parse_item(_: int, row: Row) -> Item:
    problem = CodeProblem(row["prompt"], row["entry_point"], row["test"])
    for code, function in (problem.prompt, problem.entry_point), (problem.test, "check"):
        if f"def {function}(" not in str(code) or not parse_python(code):
            raise ValueError(f"expected valid Python that defines {function}")
    prompt = problem.prompt.strip()
    task = Task(
        **_PROMPTS["task"],
        step=_PROMPTS["step"].format(function=problem.entry_point),
        answer_start=_PROMPTS["answer_start"].format(prompt=prompt),
        check=check_steps,
        canonical=partial(_canonicalize_reply, problem.prompt, problem.entry_point),
    )
    question = Question(_PROMPTS["question"].format(prompt=prompt), search=prompt, task=task)
    return Item(str(row["task_id"]), question, asdict(problem))


def _canonicalize_reply(prompt: str, entry_point: str, reply: str) -> str:
    return extract_program(reply, prompt, entry_point) or ""


def _parse_solution(_: int, row: Row) -> Paragraph:
    code = "\n".join(line.rstrip().expandtabs(4) for line in row["code"].splitlines())
    return Paragraph(f"MBPP {row['task_id']}", f"{row['text']}\n```python\n{code}\n```")
