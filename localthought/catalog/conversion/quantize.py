"""llama.cpp's quantizer. It runs in a subprocess, because the native call cannot be interrupted."""

import ctypes
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from localthought.errors import ModelError
from localthought.system import hardware, llama_library

_POLL_INTERVAL_SECONDS = 0.2


def quantize_model(
    input_path: Path, output_path: Path, quantization: str, advance: Callable[[int], None]
) -> None:
    """Call `advance` with each increment in the size of `output_path`, in bytes."""
    # -P keeps the working directory, which may contain untrusted files, off sys.path.
    command = [sys.executable, "-P", __file__, str(input_path), str(output_path), quantization]
    reported_bytes = 0
    output_path.touch()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace") as process:
        try:
            while process.returncode is None:
                try:
                    _, stderr = process.communicate(timeout=_POLL_INTERVAL_SECONDS)
                except subprocess.TimeoutExpired:
                    advance((size_bytes := output_path.stat().st_size) - reported_bytes)
                    reported_bytes = size_bytes
        finally:
            process.kill()
            process.wait()
    if process.returncode:
        reason = stderr.strip().rpartition("\n")[2] or f"exit status {process.returncode}"
        raise ModelError(f"llama.cpp could not quantize the model to {quantization}: {reason}")


def _run_quantizer(input_path: str, output_path: str, quantization: str) -> None:
    llama = llama_library.load_llama()
    params = llama.llama_model_quantize_default_params()
    params.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{quantization}")
    params.nthread = hardware.count_usable_cores()
    if llama.llama_model_quantize(os.fsencode(input_path), os.fsencode(output_path), ctypes.byref(params)):
        sys.exit(llama_library.pop_errors())


if __name__ == "__main__":
    _run_quantizer(*sys.argv[1:])
