"""With the models installed, nothing accesses the network, including worker processes and native code.

Each program runs in a network namespace that has only loopback, while strace lists the addresses that it and
its children pass to system calls.
"""

import os
import re
import shutil
import subprocess
import sys

import pytest

from localthought.pipeline.resources import fetch_encoders
from localthought.progress import Reporter
from tests.manual.pages import ROOT

_BWRAP_COMMAND = "bwrap", "--dev-bind", "/", "/", "--unshare-net", "--unshare-pid", "--proc", "/proc"
_STRACE_COMMAND = (
    "strace",
    "-f",
    "-s200",
    "--seccomp-bpf",
    "-e",
    "trace=execve,connect,sendto,sendmsg,sendmmsg",
)
_ADDRESS_PATTERN = re.compile(r'sa_family=AF_INET6?, sin6?_port=htons\((\d+)\).*?"(.*?)"')

_CHILD_CONNECTION_SCRIPT = """
import socket, subprocess, sys
with socket.create_server(("127.0.0.1", 0)) as listener:
    address = listener.getsockname()
    subprocess.run([sys.executable, "-c", f"import socket; socket.create_connection({address})"], check=True)
print(address[1])
"""
_LIST_INTERFACES_SCRIPT = (
    "import psutil; print(*(name for name, stats in psutil.net_if_stats().items() if stats.isup))"
)


@pytest.fixture
def tracer(tmp_path):
    """A function that runs Python under strace, and returns its stdout, the addresses and the strace log."""
    if not (shutil.which("bwrap") and shutil.which("strace")):
        pytest.skip("it needs Linux with bubblewrap and strace")
    if (
        probe := subprocess.run([*_BWRAP_COMMAND, *_STRACE_COMMAND, "true"], capture_output=True, text=True)
    ).returncode:
        pytest.skip(f"it needs namespaces and ptrace: {probe.stderr.strip()}")

    def run_traced(*arguments, **variables):
        log = tmp_path / "calls.log"
        command = (
            *_BWRAP_COMMAND,
            "--die-with-parent",
            *_STRACE_COMMAND,
            "-o",
            log,
            sys.executable,
            *arguments,
        )
        # Remove the variables that would suppress a dependency's default network access.
        inherited = {
            name: value for name, value in os.environ.items() if not re.search("OFFLINE|TELEMETRY", name)
        }
        result = subprocess.run(
            command, cwd=tmp_path, env=inherited | variables, capture_output=True, timeout=600
        )
        assert result.returncode == 0, result.stderr.decode()
        calls = log.read_text(errors="replace")
        return (
            result.stdout.decode(),
            {(host, int(port)) for port, host in _ADDRESS_PATTERN.findall(calls)},
            calls,
        )

    return run_traced


def test_namespace_has_only_loopback(tracer):
    assert tracer("-c", _LIST_INTERFACES_SCRIPT)[0].split() == ["lo"]


def test_child_process_connection_is_detected(tracer):
    port, addresses, _ = tracer("-c", _CHILD_CONNECTION_SCRIPT)
    assert addresses == {("127.0.0.1", int(port))}


def test_commands_succeed_without_external_connections(tracer, smollm2, shared_settings, tmp_path):
    fetch_encoders(shared_settings, Reporter())
    # Link only the downloaded files, so that the encoder conversion with torch and transformers is traced.
    (models := tmp_path / "models").mkdir()
    for downloaded in smollm2, shared_settings.models_dir / "encoders":
        (models / downloaded.name).symlink_to(downloaded)

    port, addresses, calls = tracer(
        ROOT / "tests/manual/offline_workflow.py", LOCALTHOUGHT_MODELS_DIR=str(models)
    )

    assert addresses == {("127.0.0.1", int(port))}, "only the clients of `serve` may connect, and only to it"
    assert "/run/systemd/resolve" not in calls
    assert re.search(r"execve\(.*readers\.worker", calls)
    assert any((models / "derived").iterdir())
