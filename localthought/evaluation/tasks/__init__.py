"""The evaluation tasks, and the lookup of tasks and their prompts by name."""

import pkgutil
import tomllib
from importlib import resources
from typing import Any

from localthought.errors import UsageError
lazy from localthought.evaluation.benchmark import Benchmark

# Imported on demand, because some tasks load large scoring libraries.
TASKS = {
    "hotpotqa": "hotpotqa:HotpotQA",
    "popqa": "short_answers:PopQA",
    "entityq": "short_answers:EntityQuestions",
    "qa": "qa:UserQuestions",
    "humaneval": "humaneval:HumanEval",
    "game24": "game24:Game24",
    "truthfulqa": "truthfulqa:TruthfulQA",
    "writing": "writing:Writing",
    "mtcr": "mtcr:MultiTurnResponse",
}


def find_task(name: str) -> type[Benchmark]:
    if name not in TASKS:
        raise UsageError(f"Unknown task {name!r}. The tasks are: {', '.join(TASKS)}.")
    benchmark: type[Benchmark] = pkgutil.resolve_name(f"{__name__}.{TASKS[name]}")
    return benchmark


def load_prompts(name: str) -> dict[str, Any]:
    file = resources.files(__name__) / "prompts" / f"{name}.toml"
    return tomllib.loads(file.read_text(encoding="utf-8"))
