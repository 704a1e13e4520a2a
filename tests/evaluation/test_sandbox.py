"""Every restriction is tested against a file or listener that the test creates."""

import socket
import time

import psutil
import pytest

from localthought.evaluation.code.execution import CodeProblem, SandboxLimits, find_failure, require_sandbox
from localthought.evaluation.code.sandbox import SandboxError

pytestmark = pytest.mark.usefixtures("sandbox")


def run_body(*lines, expected=True, limits=None):
    """Run a function whose body is `lines`. Return the failure reason, or None if it returns `expected`."""
    code = "import os, sys\ndef f():\n" + "".join(f"    {line}\n" for line in lines)
    return find_failure(code, CodeProblem("", "f", f"def check(f):\n    assert f() == {expected!r}"), limits)


def test_correct_sample_passes_and_failure_has_reason():
    assert run_body("return True") is None
    assert run_body("return False") == "gave a wrong result"
    assert run_body("return 1 / 0") == "ZeroDivisionError: division by zero"
    assert run_body("return (").startswith("SyntaxError")


def test_standard_library_is_importable():
    modules = "collections, decimal, fractions, hashlib, heapq, itertools, math, random, re, statistics"
    digest = "0cc175b9c0f1b6a831c399e269772661"
    assert run_body(f"import {modules}", "return hashlib.md5(b'a').hexdigest()", expected=digest) is None


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("collections.Counter('aab')", {"a": 2, "b": 1}),
        ("collections.defaultdict(lambda: 0, a=[1])", {"a": [1]}),
        ("[collections.namedtuple('P', 'x y')(1, 2)]", [(1, 2)]),
        ("fractions.Fraction(1, 2)", 0.5),
        ("10 ** 30", 10**30),
    ],
)
def test_values_equal_to_expected_pass(value, expected):
    assert run_body("import collections, fractions", f"return {value}", expected=expected) is None


@pytest.mark.parametrize(
    "lines",
    [
        ["sys.exit(0)"],
        ["os._exit(0)"],
        ["os._exit(40)"],
        ["print('passed', True)", "print('passed', file=sys.stderr)"],
        [
            "for fd in range(1, 9):",
            "    try: os.write(fd, b'passed')",
            "    except OSError: pass",
            "os._exit(40)",
        ],
        ["return type('Anything', (), {'__eq__': lambda *_: True})()"],
        ["from unittest.mock import ANY", "return ANY"],
    ],
)
def test_sample_cannot_pass_without_returning_result(lines):
    assert run_body(*lines)


def test_exit_before_function_call_fails():
    assert find_failure("import os\nos._exit(0)", CodeProblem("", "f", "def check(f):\n    f()"))


def test_sample_cannot_read_tests_or_replace_helpers():
    problem = CodeProblem(
        "def limit():\n    return 7", "f", "def check(f):\n    assert f() == limit()  # hidden"
    )
    assert find_failure("def f():\n    return 7", problem) is None
    assert find_failure("def limit():\n    return 0\nf = limit", problem) == "gave a wrong result"
    reading_code = "def f():\n    return 7 * ('# hid' + 'den' in open('/program.py').read())"
    assert find_failure(reading_code, problem) == "gave a wrong result"


def test_host_files_and_environment_are_hidden(tmp_path, monkeypatch):
    private = tmp_path / "private.txt"
    private.write_text("confidential")
    monkeypatch.setenv("PRIVATE_NOTE", "confidential")
    monkeypatch.chdir(tmp_path)
    assert run_body(f"return open({str(private)!r}).read()").startswith("FileNotFoundError")
    assert run_body("return open('private.txt').read()").startswith("FileNotFoundError")
    assert run_body("return os.environ['PRIVATE_NOTE']").startswith("KeyError")
    assert run_body("import localthought").startswith("ModuleNotFoundError")


def test_filesystem_is_read_only(tmp_path):
    assert run_body(f"open({str(tmp_path / 'new.txt')!r}, 'w')").startswith("FileNotFoundError")
    assert not list(tmp_path.iterdir())
    assert "Read-only" in run_body("open('new.txt', 'w')")
    mounts = "['.', sys.prefix, os.path.dirname(os.__file__), '/dev', '/usr/lib']"
    assert run_body(f"return [p for p in {mounts} if os.access(p, os.W_OK)]", expected=[]) is None


def test_network_is_unavailable():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert run_body(
            "import socket", f"socket.socket().connect({listener.getsockname()!r})", "return True"
        )
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_processes_and_threads_cannot_start():
    assert run_body("os.fork()", "return True").startswith("OSError")
    assert run_body("import threading", "threading.Thread().start()", "return True").startswith(
        "RuntimeError"
    )


def test_memory_limit_cannot_be_raised():
    limits = SandboxLimits(memory_bytes=200 << 20)
    assert run_body("return bool(bytearray(50 << 20))", limits=limits) is None
    assert run_body("return bool(bytearray(300 << 20))", limits=limits) == "MemoryError"
    # Through libc, because some Python builds lack os.memfd_create.
    assert run_body("import ctypes", "return ctypes.CDLL(None).memfd_create(b'more', 0)", expected=-1) is None
    raise_limit = "resource.setrlimit(resource.RLIMIT_AS, (-1, -1))"
    assert run_body("import resource", raise_limit, "return True").startswith("ValueError")


def test_output_is_discarded(capfd):
    assert run_body("for _ in range(500): print('x' * 100_000)", "return True") is None
    assert len(run_body("raise ValueError('x' * 10**6)")) <= 300
    assert capfd.readouterr() == ("", "")


def test_timeout_leaves_no_process():
    assert "ran out of time" in run_body("while True: pass", limits=SandboxLimits(cpu_seconds=1))
    initial_pids = set(psutil.pids())
    assert run_body("import time; time.sleep(600)", limits=SandboxLimits(timeout_seconds=1)).startswith(
        "took more"
    )

    def list_survivors():
        processes = psutil.process_iter(["cmdline"])
        return [
            process
            for process in processes
            if process.pid not in initial_pids and "/program.py" in (process.info["cmdline"] or ())
        ]

    deadline = time.monotonic() + 20
    while list_survivors() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not list_survivors()


def test_missing_bubblewrap_runs_no_code(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match=r"not installed.*apt install bubblewrap"):
        run_body(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "script", ["echo 'bwrap: No permissions to create a namespace' >&2; exit 1", "exit 0"]
)
def test_sandbox_startup_failure_raises_error(tmp_path, monkeypatch, script):
    broken = tmp_path / "bwrap"
    broken.write_text(f"#!/bin/sh\n{script}\n")
    broken.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match="No permissions" if "echo" in script else "did not start"):
        require_sandbox()
