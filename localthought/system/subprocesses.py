"""Runs a function in a subprocess, which contains a crash and releases its memory on exit."""

import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from localthought.errors import LocalthoughtError, ModelError

# -P keeps the working directory, which may contain untrusted files, off sys.path.
_COMMAND = [sys.executable, "-P", "-c", f"from {__name__} import _run_child; _run_child()"]


class SubprocessFailedError(ModelError):
    """The subprocess crashed, timed out, or raised an exception that is not a LocalthoughtError."""


def run_in_subprocess[T](
    function: Callable[..., T], *arguments: object, name: str = "llama.cpp", timeout_seconds: int | None = 120
) -> T:
    """Return `function(*arguments)`. `name` identifies the component in a crash or timeout message."""
    call, environment = pickle.dumps((function, arguments)), build_child_environment()
    try:
        child = subprocess.run(
            _COMMAND, input=call, env=environment, capture_output=True, timeout=timeout_seconds
        )
    except subprocess.TimeoutExpired:
        raise SubprocessFailedError(f"{name} timed out after {timeout_seconds} seconds") from None
    if child.returncode < 0:
        raise SubprocessFailedError(f"{name} crashed ({signal.strsignal(-child.returncode)})")
    if child.returncode:
        last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2].removeprefix("Error: ")
        raise SubprocessFailedError(last_line or f"{name} crashed ({child.returncode:#x})")
    # GPU drivers also print to stdout, so only the last line is the result.
    result: T = pickle.loads(bytes.fromhex(child.stdout.splitlines()[-1].decode()))
    if isinstance(result, LocalthoughtError):
        raise result
    return result


def build_child_environment() -> dict[str, str]:
    """Export sys.path as PYTHONPATH, because this process may have modified it, as notebooks do."""
    directories = [*filter(os.path.isabs, sys.path), str(Path(__file__).parents[2])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(directories)}


def _run_child() -> None:
    function, arguments = pickle.load(sys.stdin.buffer)
    try:
        result = function(*arguments)
    except LocalthoughtError as error:
        result = error
    except Exception as error:
        result = SubprocessFailedError(traceback.format_exception_only(error)[0].partition("\n")[0])
    print(f"\n{pickle.dumps(result).hex()}")
