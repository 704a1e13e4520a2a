"""scripts/environment.py, and the process environment that llama.cpp is loaded in."""

import os
import re
import subprocess
import sys
import sysconfig

import pytest

from scripts import environment


@pytest.fixture
def venv_directory(tmp_path, monkeypatch):
    directory = tmp_path / ".venv"
    monkeypatch.setattr(environment, "VENV", directory)
    monkeypatch.setattr(environment, "PYTHON", directory / "bin/python")
    # Installing pip takes seconds, and no test here uses it.
    monkeypatch.setattr(environment.venv.EnvBuilder, "_setup_pip", lambda *_: None)
    return directory


@pytest.mark.parametrize("version", ["3.11.7", "3.150.0", f"{sysconfig.get_python_version()}.0"])
def test_venv_is_rebuilt_only_for_another_python_version(venv_directory, version):
    venv_directory.mkdir()
    (venv_directory / "pyvenv.cfg").write_text(f"home = /usr/bin\nversion = {version}\n")
    (stamp := venv_directory / "llama.cpp.done").write_text("digest")

    environment.create_virtual_environment()

    assert stamp.exists() == (version == f"{sysconfig.get_python_version()}.0")
    assert subprocess.check_output([environment.PYTHON, "-VV"], text=True) == f"Python {sys.version}\n"


@pytest.mark.parametrize(
    ("variables", "expected_spin_count"),
    [({}, "5000"), ({"GOMP_SPINCOUNT": "77"}, "77"), ({"OMP_WAIT_POLICY": "passive"}, "0")],
)
def test_openmp_spin_count_is_limited_unless_configured(variables, expected_spin_count):
    inherited = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    result = subprocess.run(
        [sys.executable, "-c", "from localthought.system import llama_library; llama_library.load_llama()"],
        env=inherited | variables | {"OMP_DISPLAY_ENV": "verbose"},
        capture_output=True,
        text=True,
        check=True,
    )
    if "GOMP_SPINCOUNT" not in result.stderr:
        pytest.skip("llama.cpp was not built with GNU OpenMP")
    assert re.findall(r"GOMP_SPINCOUNT = '(\d+)'", result.stderr) == [expected_spin_count]
