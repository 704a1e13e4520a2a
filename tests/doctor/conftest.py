import json
import os
import shutil
import subprocess
import sysconfig

import pytest
from click.testing import CliRunner

from localthought import doctor
from localthought.cli import main
from localthought.doctor import probes
from localthought.errors import LocalthoughtError
from localthought.pipeline.resources import fetch_encoders
from localthought.progress import Reporter
from localthought.reasoner import Reasoner
from tests.catalog.conftest import hub, machine, tiny_gguf  # noqa: F401


class Installation:
    """A valid installation for fault injection: a tiny chat model, and symlinks to the real encoders."""

    def __init__(self, home, monkeypatch):
        self.home, self.models_directory = home, home / "models"
        self.model_path = self.models_directory / "smollm2-135m.Q8_0.gguf"
        self._monkeypatch = monkeypatch

    def set_settings(self, **settings):
        for name, value in settings.items():
            self._monkeypatch.setenv(f"LOCALTHOUGHT_{name.upper()}", str(value))

    def run_cli(self, *arguments):
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    def get_results(self, *statuses):
        result = self.run_cli("doctor", "--json")
        report = json.loads(result.stdout)
        assert result.exit_code == (0 if report["can_ask"] else 1)
        assert "Check aborted" not in result.stdout
        return [row for row in report["findings"] if row["status"] in statuses or not statuses]

    def can_ask(self):
        try:
            Reasoner().close()
        except LocalthoughtError:
            return False
        return True

    def run_fix(self, command):
        """Run `command` in a shell, and copy its resulting environment into this process."""
        process = subprocess.run(
            ["sh", "-c", f"{{ {command}; }} >&2 && env -0"], capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        environment = dict(entry.split("=", 1) for entry in process.stdout.split("\0") if entry)
        for name in os.environ.keys() - environment.keys():
            self._monkeypatch.delenv(name)
        for name in environment:
            self._monkeypatch.setenv(name, environment[name])

    def assert_fixable(self, status, cause):
        """Assert that there is one problem, that an error makes `ask` fail, and that the fix resolves it."""
        [problem] = self.get_results("warning", "error")
        assert problem["status"] == status
        assert cause in problem["text"]
        assert status == "warning" or not self.can_ask()
        self.run_fix(problem["fix"])
        assert self.get_results("warning", "error") == []
        assert self.can_ask()


@pytest.fixture(scope="session")
def shared_models(shared_settings):
    fetch_encoders(shared_settings, Reporter())
    return shared_settings.models_dir


@pytest.fixture
def installation(home, monkeypatch, shared_models, tiny_gguf, hub):  # noqa: F811
    if os.name != "posix":
        pytest.skip("the fixes run in sh")
    installation = Installation(home / "Zoë's data", monkeypatch)
    installation.models_directory.mkdir(mode=0o700, parents=True)
    installation.model_path.write_bytes(tiny_gguf)
    ignore = shutil.ignore_patterns("*.lock", "fingerprints")
    for name in ("encoders", "derived"):
        shutil.copytree(
            shared_models / name,
            installation.models_directory / name,
            ignore=ignore,
            copy_function=os.symlink,
        )
    installation.set_settings(home=installation.home)
    monkeypatch.delenv("LOCALTHOUGHT_MODELS_DIR")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    # Stubbed for speed. test_command.py runs the command in a subprocess, without these stubs.
    monkeypatch.setattr(probes, "run_in_subprocess", lambda function, *arguments: function(*arguments))
    monkeypatch.setattr(doctor, "check_extras", tuple)
    monkeypatch.setattr("localthought.doctor.machine._check_instruction_sets", lambda *_: ())
    monkeypatch.setattr("localthought.system.hardware.find_unused_nvidia_gpu", lambda: None)
    return installation
