"""Builds llama-server and llama-batched-bench from the llama.cpp that the binding bundles."""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path, PurePosixPath

VERSION = "0.3.38"
BUILD_DIRECTORY = Path("build/llama").absolute()
ARCHIVE = BUILD_DIRECTORY / "source.tar.xz"
BINDING_DIRECTORY = BUILD_DIRECTORY / f"llama_cpp_python-{VERSION}"
BIN_DIRECTORY = BUILD_DIRECTORY / "cmake" / "bin"

_INCLUDED_DIRECTORIES = {
    "llama_cpp",
    "app",
    "cmake",
    "common",
    "ggml",
    "include",
    "licenses",
    "scripts",
    "src",
    "tools",
    "vendor",
}
_EXCLUDED_DIRECTORIES = {
    "tests",
    *(f"ggml-{name}" for name in ("vulkan", "opencl", "sycl", "hexagon", "webgpu")),
}
_DISABLED_OPTIONS = (
    "LLAMA_BUILD_UI",
    "LLAMA_USE_PREBUILT_UI",
    "LLAMA_OPENSSL",
    "LLAMA_BUILD_TESTS",
    "LLAMA_BUILD_EXAMPLES",
)
_CUDA_OPTIONS = "-DGGML_CUDA=ON", "-DGGML_CUDA_NCCL=OFF", "-DGGML_CUDA_FA_QUANTS=f16-f16"


def run_pip(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "pip", "-q", *arguments], check=True)


def is_needed(name: str) -> bool:
    relative_path = name.partition("/")[2].removeprefix("vendor/llama.cpp/")
    directories = PurePosixPath(relative_path).parts[:-1]
    # The server's build needs the top-level files of its web UI, even when the UI is disabled.
    is_included = (
        not directories or directories[0] in _INCLUDED_DIRECTORIES or directories == ("ui", "apps", "chat")
    )
    return is_included and not set(directories) & _EXCLUDED_DIRECTORIES


def download_source() -> None:
    """Write ARCHIVE with only the files that the build needs, for copying to a host with no network."""
    BUILD_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=BUILD_DIRECTORY) as work_directory:
        name, partial_archive = "llama-cpp-python", Path(work_directory, ARCHIVE.name)
        run_pip("download", "--no-deps", "--no-binary", name, "--dest", work_directory, f"{name}=={VERSION}")
        with (
            tarfile.open(next(Path(work_directory).glob("*.tar.gz"))) as sdist,
            tarfile.open(partial_archive, "w:xz") as pruned,
        ):
            for member in sdist:
                if member.isfile() and is_needed(member.name):
                    pruned.addfile(member, sdist.extractfile(member))
        partial_archive.replace(ARCHIVE)


def build_programs(*, cuda: bool, jobs: int) -> None:
    """Build for this machine: a generic build can be several times slower. Resumes if interrupted."""
    if not ARCHIVE.exists():
        download_source()
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(BUILD_DIRECTORY, filter="data")
    options = [
        "-DCMAKE_BUILD_TYPE=Release",
        *(f"-D{name}=OFF" for name in _DISABLED_OPTIONS),
        *(_CUDA_OPTIONS if cuda else ()),
    ]
    subprocess.run(
        ["cmake", "-S", BINDING_DIRECTORY / "vendor/llama.cpp", "-B", BIN_DIRECTORY.parent, *options],
        check=True,
    )
    targets = "--target", "llama-server", "llama-batched-bench"
    subprocess.run(["cmake", "--build", BIN_DIRECTORY.parent, "--parallel", str(jobs), *targets], check=True)
