"""Checks that llama.cpp loads, and that its build matches the CPU and GPU."""

import os
import platform
import shutil
from collections.abc import Iterator
from dataclasses import asdict

from rich.filesize import decimal
lazy from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from localthought.doctor import fixes
from localthought.doctor.probes import LlamaBuildInfo
from localthought.doctor.report import CheckResult, make_ok_result, make_problem
from localthought.errors import ModelError
from localthought.settings import Settings
from localthought.system import hardware

# The instruction sets with the largest effect on speed: llama.cpp's name to numpy's name.
_INSTRUCTION_SETS = {"AVX": "AVX", "AVX2": "AVX2", "AVX512": "AVX512F"}
_LIBRARY_PATH_VARIABLE = "LLAMA_CPP_LIB_PATH"


def check_machine(settings: Settings, build: LlamaBuildInfo | ModelError) -> Iterator[CheckResult]:
    cores, free_bytes = hardware.count_usable_cores(), hardware.get_free_memory()
    system = f"{platform.system()} on {platform.machine()}, Python {platform.python_version()}"
    text = f"{system}. Cores: {cores}. Free memory: {decimal(free_bytes)}."
    yield make_ok_result(text, cores=cores, free_bytes=free_bytes)
    if isinstance(build, ModelError):
        is_overridden = _LIBRARY_PATH_VARIABLE in os.environ
        fix = fixes.unset_variable(_LIBRARY_PATH_VARIABLE) if is_overridden else _format_rebuild_command()
        yield make_problem(f"No local model can run: {build}", fix, is_fatal=not settings.server)
        return
    yield make_ok_result(
        f"llama-cpp-python {build.version}, built for {', '.join(build.backends)}. "
        f"CPU features: {' '.join(build.cpu_features) or 'none'}.",
        backends=build.backends,
        cpu_features=build.cpu_features,
    )
    yield from _check_instruction_sets(settings, build)
    yield from _check_gpus(settings, build)


def _check_instruction_sets(settings: Settings, build: LlamaBuildInfo) -> Iterator[CheckResult]:
    cpu_features = _multiarray_umath.__cpu_features__
    supported = {name for name, numpy_name in _INSTRUCTION_SETS.items() if cpu_features.get(numpy_name)}
    compiled = _INSTRUCTION_SETS.keys() & build.cpu_features
    fix = _format_rebuild_command(cuda="CUDA" in build.backends)
    if unsupported := compiled - supported:
        text = (
            f"llama.cpp was built for {min(unsupported)}, which this CPU does not support, and would crash."
        )
        yield make_problem(text, fix, is_fatal=not settings.server)
    elif unused := supported - compiled:
        text = f"This CPU supports {min(unused)}, but llama.cpp was built without it, which is slower."
        yield make_problem(text, fix)


def _check_gpus(settings: Settings, build: LlamaBuildInfo) -> Iterator[CheckResult]:
    suffix = " The setting gpu_layers = 0 disables it." if settings.gpu_layers == 0 else ""
    for gpu in build.gpus:
        memory = f"{decimal(gpu.free_bytes)} free of {decimal(gpu.total_bytes)}"
        yield make_ok_result(f"GPU: {gpu.name}, {memory}.{suffix}", gpu=asdict(gpu))
    if build.unused_gpu:
        hint = "" if shutil.which("nvcc") else " First install the CUDA toolkit, and put nvcc on the PATH."
        text = f"This machine has a GPU, {build.unused_gpu}, but llama.cpp was built for the CPU only.{hint}"
        yield make_problem(text, _format_rebuild_command(cuda=True))
    elif not build.gpus:
        yield make_ok_result("llama.cpp detects no GPU, so models run on the CPU.", gpu=None)


def _format_rebuild_command(*, cuda: bool = False) -> str:
    variables = {"CMAKE_ARGS": hardware.CUDA_OPTION} if cuda else {}
    return fixes.format_pip_command(fixes.prefix_variables(hardware.BUILD_COMMAND, **variables))
