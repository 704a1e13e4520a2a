"""Runs one sample against a problem's tests."""

import inspect
import subprocess
from dataclasses import dataclass
from subprocess import DEVNULL, PIPE

from localthought.evaluation.code import harness
from localthought.evaluation.code.sandbox import SandboxError, start_sandboxed_python


@dataclass(frozen=True)
class CodeProblem:
    prompt: str
    """The function's signature and docstring, after any imports and helpers."""
    entry_point: str
    test: str
    """Defines `check(candidate)`, which raises if the function is wrong."""


@dataclass(frozen=True)
class SandboxLimits:
    cpu_seconds: int = 3
    timeout_seconds: float = 30
    """Wall-clock limit for a blocked sample. It is long, so that system load does not fail a sample."""
    memory_bytes: int = 1 << 30


def find_failure(code: str, problem: CodeProblem, limits: SandboxLimits | None = None) -> str | None:
    """Return the reason why `code` fails the tests, or None if it passes."""
    limits = limits or SandboxLimits()
    rlimits = limits.cpu_seconds, limits.memory_bytes
    sample_program = _build_program("serve_function", code, problem.entry_point, *rlimits)
    test_program = _build_program("run_tests", problem.prompt, problem.test, problem.entry_point, *rlimits)
    with start_sandboxed_python(sample_program, PIPE, PIPE, DEVNULL) as sample:
        calls, replies = sample.stdin, sample.stdout
        assert calls and replies
        with start_sandboxed_python(test_program, replies, calls, PIPE) as tests:
            # Close this process's ends, so that each side gets EOF when the other exits.
            calls.close()
            replies.close()
            try:
                _, output = tests.communicate(timeout=limits.timeout_seconds)
            except subprocess.TimeoutExpired:
                return f"took more than {limits.timeout_seconds:g} seconds"
    reason = output.decode(errors="replace").strip()
    if tests.returncode == harness.PASSED:
        return None
    if tests.returncode == harness.FAILED:
        return reason
    if tests.returncode > 128:
        return "made the tests exceed their limits"
    raise SandboxError(reason.rpartition("\n")[2].rstrip(".") or "Python did not start in the sandbox")


def require_sandbox() -> None:
    """Run a correct program, so that a broken sandbox is never reported as a model's failure."""
    problem = CodeProblem("", "double", "def check(candidate):\n    assert candidate(2) == 4")
    if reason := find_failure("def double(x):\n    return 2 * x", problem):
        raise SandboxError(f"a test program {reason}")


def _build_program(function: str, *arguments: str | int) -> str:
    return f"{inspect.getsource(harness)}\n{function}(*{arguments!a})\n"
