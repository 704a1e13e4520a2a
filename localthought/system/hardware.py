"""The CPU cores, memory and GPUs that are available to this process."""

import math
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

lazy from localthought.system import llama_library

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_PROC_CGROUP_PATH = Path("/proc/self/cgroup")

BUILD_COMMAND = "{python} -m pip install --force-reinstall --no-deps --no-cache-dir llama-cpp-python==0.3.38"
CUDA_OPTION = "-DGGML_CUDA=on"
CUDA_BUILD_COMMAND = f'CMAKE_ARGS="{CUDA_OPTION}" {BUILD_COMMAND}'


@dataclass(frozen=True)
class Gpu:
    name: str
    free_bytes: int
    total_bytes: int


def count_usable_cores() -> int:
    """Count physical cores, capped by the affinity mask and cgroup quota. Extra threads would only spin."""
    process = psutil.Process()
    limits = [psutil.cpu_count(logical=False) or psutil.cpu_count() or 1]
    if hasattr(process, "cpu_affinity"):
        limits.append(len(process.cpu_affinity()))
    for group in _list_cgroups():
        quota, _, period = _read_or_empty(group / "cpu.max").partition(" ")
        if quota.isdigit():
            limits.append(math.floor(int(quota) / int(period)))
    return max(1, min(limits))


def get_free_memory() -> int:
    """Return the available main memory in bytes, capped by the cgroup limit and by RLIMIT_AS."""
    limits = [int(psutil.virtual_memory().available)]
    process = psutil.Process()
    if sys.platform == "linux" and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        limits.append(limit - process.memory_info().vms)
    for group in _list_cgroups():
        if (memory_max := _read_or_empty(group / "memory.max")).isdigit():
            # memory.current would include the page cache, which the kernel can reclaim.
            stats = dict(line.split() for line in _read_or_empty(group / "memory.stat").splitlines())
            limits.append(int(memory_max) - int(stats.get("anon", 0)))
    return max(0, min(limits))


def list_build_cpu_features() -> list[str]:
    """Return the instruction sets that llama.cpp's CPU backend was compiled for, such as AVX2."""
    system_info = llama_library.load_llama().llama_print_system_info().decode()
    return re.findall(r"(\w+) = 1\b", system_info.partition("CPU : ")[2])


def list_gpus() -> list[Gpu]:
    """Return the GPUs that this build of llama.cpp would use."""
    return [Gpu(*device) for device in llama_library.list_gpu_devices()]


def get_free_gpu_memory() -> int:
    return sum(gpu.free_bytes for gpu in list_gpus())


def find_unused_nvidia_gpu() -> str | None:
    """Return the name of an installed NVIDIA GPU if llama.cpp was built without GPU support."""
    executable = shutil.which("nvidia-smi")
    if executable is None or llama_library.load_llama().llama_supports_gpu_offload():
        return None
    try:
        command = [executable, "--query-gpu=name", "--format=csv,noheader"]
        output = subprocess.run(command, capture_output=True, text=True, timeout=5, check=True).stdout
    except OSError, subprocess.SubprocessError:
        return None
    return output.partition("\n")[0].strip() or None


def _list_cgroups() -> list[Path]:
    """Return the directories of this process's v2 cgroup and its ancestors; any of them can set a limit."""
    for line in _read_or_empty(_PROC_CGROUP_PATH).splitlines():
        if line.startswith("0::/"):
            group = Path(line.removeprefix("0::/"))
            return [_CGROUP_ROOT / path for path in (group, *group.parents)]
    return []


def _read_or_empty(file: Path) -> str:
    try:
        return file.read_text().strip()
    except OSError:
        return ""
