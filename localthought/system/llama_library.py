"""Loads llama.cpp once, captures its error log, and queries ggml's backends and devices through ctypes."""

import ctypes
import functools
import os
import sys
from collections import deque
from typing import Any

lazy from llama_cpp import _ctypes_extensions, _ggml, llama_cpp

from localthought.errors import ModelError

_GGML_LOG_LEVEL_ERROR = 4
_DISCRETE_GPU_TYPE, _INTEGRATED_GPU_TYPE = 1, 2
# With libgomp's default of 300,000, idle threads of two processes on the same cores starve each other.
_OPENMP_SPIN_COUNT = 5000
_logged_errors: deque[str] = deque(maxlen=4)


@functools.cache
def load_llama() -> Any:
    """Return the binding's low-level module. The import is slow, so call this only when it is needed."""
    # libgomp reads this once, when it is loaded. It would override the user's OMP_WAIT_POLICY.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(_OPENMP_SPIN_COUNT))
    try:
        # This triggers the lazy import. The binding's logger maps levels wrongly and hides errors when quiet.
        llama_cpp.llama_log_set(_LOG_CALLBACK, None)
    except (ImportError, OSError, RuntimeError, AttributeError) as error:
        raise ModelError(
            f"llama.cpp cannot be loaded: {error}. `localthought doctor` prints the command that installs it."
        ) from error
    llama_cpp.llama_backend_init()
    return llama_cpp


@functools.cache
def load_ggml_library(name: str) -> Any:
    """Return the ctypes handle of the ggml library `name`: the same instance that llama.cpp has loaded."""
    # Loading by name would create a second instance. Only on Windows does symbol lookup skip dependencies.
    if sys.platform != "win32":
        return load_llama()._lib
    return _ctypes_extensions.load_shared_library(name, _ggml.libggml_base_path)


def pop_errors() -> str:
    """Return and clear the errors that llama.cpp has logged since the last call."""
    text = "; ".join(dict.fromkeys(_logged_errors))
    _logged_errors.clear()
    return text or "llama.cpp logged no error"


def list_backends() -> list[str]:
    """Return the names of the backends that llama.cpp was built with, such as CUDA and CPU."""
    load_llama()
    registry, base = load_ggml_library("ggml"), load_ggml_library("ggml-base")
    registry.ggml_backend_reg_get.restype = ctypes.c_void_p
    base.ggml_backend_reg_name.restype = ctypes.c_char_p
    indexes = map(ctypes.c_size_t, range(registry.ggml_backend_reg_count()))
    handles = (ctypes.c_void_p(registry.ggml_backend_reg_get(index)) for index in indexes)
    return [base.ggml_backend_reg_name(handle).decode() for handle in handles]


def list_gpu_devices() -> list[tuple[str, int, int]]:
    """Return the name, free bytes and total bytes of each GPU that llama.cpp would use."""
    if not load_llama().llama_supports_gpu_offload():
        return []
    registry, base = load_ggml_library("ggml"), load_ggml_library("ggml-base")
    registry.ggml_backend_dev_get.restype = ctypes.c_void_p
    base.ggml_backend_dev_description.restype = ctypes.c_char_p
    gpus_by_type: dict[int, list[tuple[str, int, int]]] = {_DISCRETE_GPU_TYPE: [], _INTEGRATED_GPU_TYPE: []}
    for index in range(registry.ggml_backend_dev_count()):
        device = ctypes.c_void_p(registry.ggml_backend_dev_get(ctypes.c_size_t(index)))
        if (device_type := base.ggml_backend_dev_type(device)) in gpus_by_type:
            free_bytes, total_bytes = ctypes.c_size_t(), ctypes.c_size_t()
            base.ggml_backend_dev_memory(device, ctypes.byref(free_bytes), ctypes.byref(total_bytes))
            name = base.ggml_backend_dev_description(device).decode()
            gpus_by_type[device_type].append((name, free_bytes.value, total_bytes.value))
    return gpus_by_type[_DISCRETE_GPU_TYPE] or gpus_by_type[_INTEGRATED_GPU_TYPE]


def _record_error(level: int, text: bytes, _user_data: object) -> None:
    if level == _GGML_LOG_LEVEL_ERROR:
        _logged_errors.append(text.decode(errors="replace").strip())


_LOG_CALLBACK: Any = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(_record_error)
