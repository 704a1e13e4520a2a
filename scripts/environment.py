"""Sets up .venv with the pinned versions, skipping completed steps. Uses only the standard library."""

import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

# Before the functions, whose annotations an old Python cannot evaluate.
if sys.version_info < (3, 15):  # noqa: UP036
    sys.exit(f"localthought needs Python 3.15 or newer, and this is {sys.version.split()[0]}.")

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TORCH_CPU_INDEX_URL = "https://download.pytorch.org/whl/cpu"
TORCH_INDEX_TIMEOUT_SECONDS = 10


def has_nvidia_gpu() -> bool:
    nvidia_smi = shutil.which("nvidia-smi")
    return bool(nvidia_smi) and b"GPU" in subprocess.run([nvidia_smi, "-L"], capture_output=True).stdout


def find_cuda_compiler() -> str | None:
    """Return the path of nvcc, if there is also an NVIDIA GPU to compile for."""
    if not has_nvidia_gpu():
        return None
    toolkit = Path(os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda")
    compiler = shutil.which("nvcc") or shutil.which("nvcc", path=toolkit / "bin")
    if not compiler:
        print("There is an NVIDIA GPU but no nvcc. Install the CUDA toolkit to use it.", file=sys.stderr)
    return compiler


def create_virtual_environment() -> None:
    """Create .venv. Replace one of another minor version of Python, whose packages this one cannot import."""
    version = sysconfig.get_python_version()
    if _is_done("venv", f"{VENV} {version}") and PYTHON.exists():
        return
    config_file = VENV / "pyvenv.cfg"
    config = config_file.read_text(encoding="utf-8") if config_file.exists() else ""
    is_outdated = bool(config) and not re.search(rf"(?m)^version(_info)? = {re.escape(version)}\b", config)
    if is_outdated:
        print(f"Rebuilding .venv for Python {version}.", file=sys.stderr)
    venv.create(VENV, with_pip=True, clear=is_outdated)
    _mark_done("venv", f"{VENV} {version}")


def install_cpu_torch(version: str) -> None:
    """Without an NVIDIA GPU, install torch's CPU build, so that pip does not pick PyPI's CUDA build.

    TORCH_INDEX_URL overrides the index, and an empty value skips this step. A failure is not fatal.
    """
    index_url = os.environ.get("TORCH_INDEX_URL", TORCH_CPU_INDEX_URL)
    is_installed = any(VENV.glob(f"lib/python*/site-packages/torch-{version}*.dist-info"))
    # On other systems, PyPI's build has no CUDA dependencies.
    if sys.platform != "linux" or not index_url or is_installed or has_nvidia_gpu():
        return
    print(f"Installing PyTorch's CPU build from {index_url}.", file=sys.stderr)
    # With --no-deps, every other package still comes from the user's own index, at its pinned version.
    options = "--no-deps", "--retries=0", f"--timeout={TORCH_INDEX_TIMEOUT_SECONDS}", "--index-url", index_url
    if subprocess.run(_build_pip_command(*options, f"torch=={version}+cpu"), capture_output=True).returncode:
        print(
            f"torch=={version}+cpu is not available from there. Installing the default build, which includes "
            "4.5 GB of CUDA libraries. To use a mirror of the CPU index, set TORCH_INDEX_URL.",
            file=sys.stderr,
        )


def set_up(*, with_tools: bool) -> None:
    create_virtual_environment()

    constraints = (ROOT / "constraints.txt").read_text(encoding="utf-8")
    binding = f"llama-cpp-python=={_get_pinned_version(constraints, 'llama-cpp-python')}"
    nvcc = find_cuda_compiler()
    flags = f"{'-DGGML_CUDA=ON' if nvcc else ''} {os.environ.get('CMAKE_ARGS', '')}".strip()
    # Only different flags trigger a rebuild. Empty flags do not: the GPU or CMAKE_ARGS may be absent once.
    if not _is_done("llama.cpp", binding) or (flags and not _is_done("flags", flags)):
        print(
            f"Compiling llama.cpp for {'CUDA' if nvcc else 'this CPU'}. This takes minutes.", file=sys.stderr
        )
        # pip's wheel cache is not keyed by the flags, so it could return a build for other hardware.
        options = "--no-deps", "--no-cache-dir", "--force-reinstall"
        _install_packages(
            *options, binding, CMAKE_ARGS=f"-DLLAVA_BUILD=OFF {flags}", **({"CUDACXX": nvcc} if nvcc else {})
        )
        _mark_done("llama.cpp", binding)
        _mark_done("flags", flags)

    requirements = constraints + (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    step, target = ("tools", ".[all]") if with_tools else ("packages", ".[serve]")
    if not (_is_done(step, requirements) or _is_done("tools", requirements)):
        install_cpu_torch(_get_pinned_version(constraints, "torch"))
        print("Installing packages into .venv.", file=sys.stderr)
        _install_packages("--constraint", "constraints.txt", "--editable", target)
        _mark_done(step, requirements)


def run_module(*arguments: str, cwd: Path | None = None) -> None:
    """Run a module in .venv, and exit with its status."""
    # Without -P, a Python file in the user's working directory could shadow a package.
    process = subprocess.Popen([PYTHON, "-P", "-m", *arguments], cwd=cwd)
    # Forward SIGTERM, or terminating this script would leave a server running.
    signal.signal(signal.SIGTERM, lambda *_: process.terminate())
    while True:
        try:
            sys.exit(process.wait())
        except KeyboardInterrupt:
            # The child process received the same SIGINT, and handles it.
            continue


def _get_pinned_version(constraints: str, package: str) -> str:
    return re.findall(rf"(?m)^{package}==([^\s;]+)", constraints)[0]


def _build_pip_command(*arguments: str) -> list[str | Path]:
    return [PYTHON, "-P", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *arguments]


def _install_packages(*arguments: str, **environment: str) -> None:
    command = _build_pip_command(*arguments)
    if subprocess.run(command, cwd=ROOT, env=os.environ | environment, stdout=sys.stderr).returncode:
        sys.exit(
            "Set-up failed; pip's error is above. It needs a network, a C++ compiler and Python's headers. "
            "docs/install.md describes how to install without them."
        )


def _get_stamp(step: str, inputs: str) -> tuple[Path, str]:
    return VENV / f"{step}.done", hashlib.sha256(inputs.encode()).hexdigest()


def _is_done(step: str, inputs: str) -> bool:
    file, digest = _get_stamp(step, inputs)
    return file.exists() and file.read_text() == digest


def _mark_done(step: str, inputs: str) -> None:
    file, digest = _get_stamp(step, inputs)
    file.write_text(digest)
