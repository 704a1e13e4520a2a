"""The program in both sandboxes: one serves a sample's function, and the other calls it from the tests.

Only built-in values cross the pipes, so a sample can neither read the tests nor alter the verdict.
This file is passed as source text, and can import only the standard library.
"""

import builtins
import numbers
import os
import pickle
import random
import sys
from contextlib import suppress
from typing import Any, BinaryIO, NoReturn
lazy import resource

PASSED = 40
FAILED = 41
NOT_STARTED = 42

_MAX_REASON_CHARS = 300
_MAX_OPEN_FILES = 32


class SampleError(BaseException):
    """Derives from BaseException, so that a test's `except Exception` cannot catch it."""


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module, name) in [("builtins", "complex"), ("builtins", "range")]:
            builtin_type: type = getattr(builtins, name)
            return builtin_type
        raise SampleError(f"returned a {name}, which is not a built-in type")


def serve_function(code: str, entry_point: str, cpu_seconds: int, memory_bytes: int) -> None:
    calls, replies = _restrict_process(cpu_seconds, memory_bytes)
    _send_value(replies, "ready")
    try:
        namespace: dict[str, Any] = {"__name__": "sample"}
        exec(code, namespace)
        while True:
            arguments, keywords = pickle.load(calls)
            _send_value(replies, (True, _to_builtin(namespace[entry_point](*arguments, **keywords))))
    except BaseException as error:
        _send_value(replies, (False, _format_error(error)))


def run_tests(preamble: str, tests: str, entry_point: str, cpu_seconds: int, memory_bytes: int) -> NoReturn:
    verdict_fd = os.dup(2)
    replies, calls = _restrict_process(cpu_seconds, memory_bytes)

    def exit_with(status: int, reason: str = "") -> NoReturn:
        os.write(verdict_fd, reason[:_MAX_REASON_CHARS].encode(errors="replace"))
        os._exit(status)

    def candidate(*arguments: object, **keywords: object) -> object:
        # A sample that has exited may have sent its error first.
        with suppress(BrokenPipeError):
            _send_value(calls, (arguments, keywords))
        try:
            returned, value = _RestrictedUnpickler(replies).load()
        except EOFError, pickle.UnpicklingError:
            raise SampleError("ended without returning: it exited, crashed or ran out of time") from None
        if not returned:
            raise SampleError(str(value))
        return value

    if not replies.peek(1):
        exit_with(NOT_STARTED)
    _RestrictedUnpickler(replies).load()
    try:
        namespace: dict[str, Any] = {"__name__": "tests"}
        exec(preamble, namespace)
        namespace[entry_point] = candidate
        exec(tests, namespace)
        namespace["check"](candidate)
    except SampleError as error:
        exit_with(FAILED, str(error))
    except AssertionError:
        exit_with(FAILED, "gave a wrong result")
    except BaseException as error:
        exit_with(FAILED, f"made the tests raise {_format_error(error)}")
    exit_with(PASSED)


def _restrict_process(cpu_seconds: int, memory_bytes: int) -> tuple[Any, BinaryIO]:
    """Set hard resource limits, and detach the pipes from `print` and `input`."""
    if sys.platform == "linux":
        for resource_id, limit in [
            (resource.RLIMIT_CPU, cpu_seconds),
            (resource.RLIMIT_AS, memory_bytes),
            (resource.RLIMIT_NOFILE, _MAX_OPEN_FILES),
            (resource.RLIMIT_CORE, 0),
        ]:
            resource.setrlimit(resource_id, (limit, limit))
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    null_fd = os.open(os.devnull, os.O_RDWR)
    for fd in range(3):
        os.dup2(null_fd, fd)
    # Some HumanEval tests use random inputs.
    random.seed(0)
    return pipes


def _send_value(pipe: BinaryIO, value: object) -> None:
    pipe.write(pickle.dumps(value))
    pipe.flush()


def _to_builtin(value: object) -> object:
    """Convert a Counter, named tuple or Fraction to the equal built-in value."""
    if isinstance(value, dict):
        return {_to_builtin(key): _to_builtin(item) for key, item in value.items()}
    for builtin_type in list, tuple, set, frozenset:
        if isinstance(value, builtin_type):
            return builtin_type(map(_to_builtin, value))
    if isinstance(value, numbers.Number) and not isinstance(value, int | float | complex):
        return float(value)  # type: ignore[arg-type]
    return value


def _format_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:_MAX_REASON_CHARS].removesuffix(": ")
