"""`localthought serve` as a process: startup, output and shutdown."""

import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from localthought.cli import main
from localthought.server.lifecycle import create_listener
from tests.server.support import TIMEOUT_SECONDS, ApiClient


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send these signals to a process")
@pytest.mark.parametrize(("stop_signal", "exit_status"), [(signal.SIGTERM, 0), (signal.SIGINT, 130)])
def test_serve_prints_url_and_exits_cleanly_on_signal(smollm2, home, stop_signal, exit_status):
    command = [sys.executable, "-m", "localthought", "serve", "--port", "0", "--model", "smollm2-135m"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url, token = process.stdout.readline().strip().split("/?token=")
            with ApiClient(SimpleNamespace(url=url, token=token)) as client:
                client.post("/api/libraries/default/file", params={"token": token}, json={"path": "dragon"})
                stream = client.create_completion(
                    "Write a very long story about a dragon.", "tot", n=8, stream=True
                )
                next(stream)
                assert list(home.rglob(".servers/*"))
                process.send_signal(stop_signal)
                with pytest.raises(Exception, match="shutting down"):
                    list(stream)
            stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
        finally:
            process.kill()

    assert url.startswith("http://127.0.0.1:") and len(token) >= 32
    assert (process.returncode, stdout) == (exit_status, "")
    assert "no default library" in stderr and "ratt@NAME" in stderr
    assert not any(word in stderr for word in (token, "dragon", "Traceback"))
    assert not list(home.rglob(".servers/*"))


def test_port_conflict_is_reported_before_model_lookup():
    with create_listener() as listener:
        result = CliRunner().invoke(
            main, ["serve", "--port", str(listener.getsockname()[1]), "--model", "absent"]
        )
    assert result.exit_code == 1
    assert "is in use" in result.stderr and "--port 0" in result.stderr


def test_non_loopback_host_prints_warning():
    def get_stderr(host):
        return CliRunner().invoke(main, ["serve", "--host", host, "--port", "0", "--model", "absent"]).stderr

    assert "Nothing is encrypted" in get_stderr("0.0.0.0")
    assert "Nothing is encrypted" not in get_stderr("localhost")


def test_missing_extra_prints_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    result = CliRunner().invoke(main, ["serve"])
    assert result.exit_code == 1
    assert "pip install" in result.stderr and "uvicorn" in result.stderr
