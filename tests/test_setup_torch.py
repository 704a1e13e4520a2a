"""Which build of torch scripts/environment.py installs, with real pip against local mock indexes."""

import functools
import os
import socket
import sys
import threading
import time
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from scripts import environment

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a CUDA build on PyPI")

CUDA_BUILD, CPU_BUILD = {"torch-9.0", "nvidia_cublas-1.0", "sympy-1.0"}, {"torch-9.0+cpu", "sympy-1.0"}


def write_wheel(index_directory: Path, name: str, version: str, *requirements: str) -> None:
    (directory := index_directory / name.replace("_", "-")).mkdir(parents=True)
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requirements]
    files = {
        "METADATA": "\n".join(metadata),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true",
        "RECORD": "",
    }
    with zipfile.ZipFile(directory / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for file_name, text in files.items():
            wheel.writestr(f"{name}-{version}.dist-info/{file_name}", text)


@pytest.fixture
def index_url(tmp_path):
    """Serves a mock of PyPI under /pypi, and of PyTorch's CPU index under /cpu."""
    write_wheel(tmp_path / "pypi", "torch", "9.0", "nvidia-cublas", "sympy")
    write_wheel(tmp_path / "pypi", "nvidia_cublas", "1.0")
    write_wheel(tmp_path / "pypi", "sympy", "1.0")
    write_wheel(tmp_path / "cpu", "torch", "9.0+cpu", "sympy")
    write_wheel(tmp_path / "cpu", "sympy", "2.0")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def run_setup(tmp_path, index_url, monkeypatch):
    """A function that sets up a project that depends only on torch, and returns the installed packages."""
    (tmp_path / "constraints.txt").write_text("llama-cpp-python==1.0\ntorch==9.0\n")
    (tmp_path / "pyproject.toml").touch()
    venv_directory = tmp_path / ".venv"
    for name in [name for name in os.environ if name.startswith("PIP_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("TORCH_INDEX_URL", raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    monkeypatch.setenv("PIP_INDEX_URL", f"{index_url}/pypi")
    monkeypatch.setattr(environment, "TORCH_CPU_INDEX_URL", f"{index_url}/cpu")
    monkeypatch.setattr(environment, "ROOT", tmp_path)
    monkeypatch.setattr(environment, "VENV", venv_directory)
    monkeypatch.setattr(environment, "PYTHON", venv_directory / "bin/python")
    monkeypatch.setattr(environment, "has_nvidia_gpu", lambda: False)
    install_packages = environment._install_packages

    def install_dependencies(*arguments, **_):
        if "--editable" in arguments:
            install_packages(*arguments[: arguments.index("--editable")], "torch")

    def run():
        environment.set_up(with_tools=False)
        installed = {path.stem for path in venv_directory.glob("lib/python*/site-packages/*.dist-info")}
        return {name for name in installed if not name.startswith("pip-")}

    monkeypatch.setattr(environment, "_install_packages", install_dependencies)
    return run


def test_cpu_build_is_installed_without_gpu(run_setup):
    assert run_setup() == CPU_BUILD


def test_cuda_build_is_installed_with_gpu_and_kept_without(run_setup, tmp_path, monkeypatch):
    monkeypatch.setattr(environment, "has_nvidia_gpu", lambda: True)
    assert run_setup() == CUDA_BUILD

    monkeypatch.setattr(environment, "has_nvidia_gpu", lambda: False)
    (tmp_path / "pyproject.toml").write_text("# changed")
    assert run_setup() == CUDA_BUILD


def test_unresponsive_cpu_index_falls_back_after_one_timeout(run_setup, monkeypatch, capfd):
    monkeypatch.setattr(environment, "TORCH_INDEX_TIMEOUT_SECONDS", 1)
    monkeypatch.setenv("PIP_DEFAULT_TIMEOUT", "180")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setenv("TORCH_INDEX_URL", f"http://127.0.0.1:{listener.getsockname()[1]}")
        start = time.monotonic()
        assert run_setup() == CUDA_BUILD
        assert time.monotonic() - start < 120

        listener.setblocking(False)
        listener.accept()[0].close()
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert "set TORCH_INDEX_URL" in capfd.readouterr().err


def test_empty_index_url_skips_cpu_build(monkeypatch, capfd, tmp_path):
    monkeypatch.setattr(environment, "VENV", tmp_path)
    monkeypatch.setattr(environment, "PYTHON", tmp_path / "missing")
    monkeypatch.setenv("TORCH_INDEX_URL", "")
    environment.install_cpu_torch("9.0")
    assert capfd.readouterr().err == ""
