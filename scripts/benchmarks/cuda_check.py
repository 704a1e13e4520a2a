"""Checks the CUDA path on a host with a GPU and no network. Run it from the checkout:

    python -m scripts.benchmarks.cuda_check pack   with a network: writes build/llama/, to copy to the host
    python -m scripts.benchmarks.cuda_check build  on the host: compiles llama.cpp and llama-server
    python -m scripts.benchmarks.cuda_check run    on the host: checks logits and memory, and times the table

`build --cpu` and `run --shapes small` do the same on a machine without a GPU.
The host needs Python 3.15, nvcc, CMake, numpy, jinja2, psutil, PyYAML, tqdm and requests.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from scripts.benchmarks.speed import llama_source
from scripts.benchmarks.speed.llama_source import BIN_DIRECTORY, BINDING_DIRECTORY, BUILD_DIRECTORY, run_pip

SMALL_PACKAGES = ["diskcache", "gguf", "platformdirs", "typing-extensions"]


def pack_sources() -> None:
    llama_source.download_source()
    run_pip("download", "--no-deps", "--dest", BUILD_DIRECTORY, *SMALL_PACKAGES)
    total_bytes = sum(file.stat().st_size for file in BUILD_DIRECTORY.iterdir())
    print(f"Copy {BUILD_DIRECTORY} ({total_bytes / 1e6:.1f} MB) to the host.")


def build_programs(cpu: bool) -> None:
    llama_source.build_programs(cuda=not cpu, jobs=os.cpu_count() or 1)


def run_shapes(
    shapes: list[str], budget_gb: float, questions: int, server_options: list[str] | None, out: Path | None
) -> None:
    with tempfile.TemporaryDirectory() as work_directory:
        run_pip(
            "install", "--no-deps", "--no-index", "--target", work_directory, *BUILD_DIRECTORY.glob("*.whl")
        )
        sys.path[:0] = work_directory, str(BINDING_DIRECTORY)
        if not (library_directory := BINDING_DIRECTORY / "llama_cpp/lib").exists():
            library_directory.symlink_to(BIN_DIRECTORY)
        from scripts.benchmarks.cuda_measurements import (
            get_device_name,
            measure_speed,
            run_checks,
            write_shape,
        )

        results, budget = [], int(budget_gb * 1e9)
        for shape in shapes:
            path = write_shape(shape, Path(work_directory))
            results.append({"shape": shape, "device": get_device_name(), **run_checks(shape, path, budget)})
            results[-1] |= measure_speed(path, BIN_DIRECTORY, questions, server_options)
            path.unlink()
            if out:
                out.write_text(json.dumps(results, indent=1))
    if failures := [failure for result in results for failure in result["failures"]]:
        sys.exit("\n".join(["FAILED", *failures]))
    print("All checks passed.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    steps = parser.add_subparsers(required=True)
    steps.add_parser("pack").set_defaults(step=pack_sources)
    build_parser = steps.add_parser("build")
    build_parser.set_defaults(step=build_programs)
    build_parser.add_argument("--cpu", action="store_true")
    run_parser = steps.add_parser("run")
    run_parser.set_defaults(step=run_shapes)
    run_parser.add_argument("--shapes", nargs="+", choices=["small", "7b", "13b"], default=["7b", "13b"])
    run_parser.add_argument(
        "--budget-gb", type=float, default=24, help="GPU memory that the checks must stay within"
    )
    run_parser.add_argument("--questions", type=int, default=2, help="recorded questions to replay per case")
    run_parser.add_argument(
        "--server-options", action="append", help="a llama-server setting to time; repeatable"
    )
    run_parser.add_argument("--out", type=Path, help="a file for the results as JSON")
    arguments = vars(parser.parse_args())
    arguments.pop("step")(**arguments)


if __name__ == "__main__":
    main()
