"""Measures the startup latency of commands and the peak memory of `ask`, and compares each with its target.

    python -m scripts.benchmarks.startup [--model NAME|PATH] [--docs DIRECTORY]

Every command is a new process, with bytecode compiled and files in the page cache. Times are medians of
interleaved runs. The exit status is 1 if a target is missed.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from localthought.catalog import Catalog
from localthought.engine.memory_plan import plan_memory
from localthought.engine.weights import read_model_dimensions
from localthought.pipeline.resources import get_engine_options
from localthought.settings import Settings
from localthought.system import hardware

QUESTION = "How much is the rent for the Leeds office?"
COMMAND = [sys.executable, "-m", "localthought"]

# Each of these programs exits at the point that is measured.
LOAD_WEIGHTS_PROGRAM = """
import os
from localthought.progress import Reporter
from localthought.settings import Settings
from localthought.pipeline.resources import find_model, open_model
settings = Settings.load()
with open_model(find_model(settings, Reporter()), settings, Reporter()):
    os._exit(0)
"""
FIRST_DECODE_PROGRAM = """
import os
from localthought import __main__
from localthought.system import llama_library
def load_patched_llama(load_original=llama_library.load_llama):
    load_original().llama_decode = lambda *_: os._exit(0)
    return load_original()
llama_library.load_llama = load_patched_llama
try:
    __main__.main()
finally:
    os._exit(1)
"""

type Measurement = tuple[str, float, float, str]
"""The label, the measured value, its upper limit, and the unit."""


def time_command(command: list[str]) -> float:
    start = time.perf_counter()
    if (result := subprocess.run(command, capture_output=True, text=True)).returncode:
        sys.exit(f"{command} failed: {result.stderr}")
    return time.perf_counter() - start


def measure_median_seconds(commands: list[list[str]], run_count: int) -> list[float]:
    _warmup, *runs = ([time_command(command) for command in commands] for _ in range(run_count + 1))
    return [statistics.median(durations) for durations in zip(*runs, strict=True)]


def measure_peak_rss_mb(command: list[str]) -> float:
    """Return the peak RSS summed over the process tree. Shared pages count once per process."""
    peak_bytes = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as parent:
        while parent.poll() is None:
            with suppress(psutil.Error):
                processes = parent, *parent.children(recursive=True)
                peak_bytes = max(peak_bytes, sum(process.memory_info().rss for process in processes))
            time.sleep(0.02)
    if parent.returncode:
        sys.exit(f"{command} failed with exit status {parent.returncode}.")
    return peak_bytes / 1e6


def measure_fast_commands(run_count: int) -> Iterator[Measurement]:
    labels = "--help", "models list", "library list"
    baseline = [sys.executable, "-c", "import click, rich.console"]
    commands = [baseline, *([*COMMAND, *label.split()] for label in labels)]
    baseline_seconds, *durations = measure_median_seconds(commands, 5 * run_count)
    print(f"Importing click and rich.console takes {baseline_seconds * 1000:.0f} ms.")
    for label, seconds in zip(labels, durations, strict=True):
        yield label, seconds * 1000, 2 * baseline_seconds * 1000, "ms"


def measure_cold_ask(run_count: int) -> Iterator[Measurement]:
    commands = [
        [*COMMAND, "search", QUESTION],
        [sys.executable, "-c", LOAD_WEIGHTS_PROGRAM],
        [sys.executable, "-c", FIRST_DECODE_PROGRAM, "ask", QUESTION],
    ]
    search_seconds, load_seconds, ask_seconds = measure_median_seconds(commands, run_count)
    print(f"A cold search takes {search_seconds:.2f} s, and loading the weights {load_seconds:.2f} s.")
    yield "a cold ask, until it decodes", ask_seconds, max(search_seconds, load_seconds) + 1, "s"


def measure_memory(docs_dir: Path) -> Iterator[Measurement]:
    settings = Settings.load()
    shape = read_model_dimensions(Catalog(settings).ensure_model().path)
    pool_mb = (
        plan_memory(shape, get_engine_options(settings), hardware.get_free_memory(), 0).pool_size
        * shape.cell_bytes
        / 1e6
    )
    print(f"The weights take {shape.weight_bytes / 1e6:,.0f} MB, and the KV pool {pool_mb:,.0f} MB.")
    limit_mb = shape.weight_bytes / 1e6 + pool_mb + 1000
    command = [*COMMAND, "ask", QUESTION, "--no-abstain"]
    yield "peak memory of ask", measure_peak_rss_mb(command), limit_mb, "MB"
    os.environ["LOCALTHOUGHT_INDEXES_DIR"] += "-empty"
    yield "the same with new --docs", measure_peak_rss_mb([*command, "--docs", str(docs_dir)]), limit_mb, "MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="smollm2-360m")
    parser.add_argument("--docs", type=Path, default=Path(__file__).parents[2] / "examples" / "contracts")
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()

    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["LOCALTHOUGHT_INDEXES_DIR"] = str(Path(directory, "indexes"))
        os.environ["LOCALTHOUGHT_LIBRARY"] = "default"
        time_command([*COMMAND, "index", str(arguments.docs)])
        measurements = list(measure_fast_commands(arguments.runs))
        os.environ["LOCALTHOUGHT_MODEL"] = arguments.model
        measurements += [*measure_cold_ask(arguments.runs), *measure_memory(arguments.docs)]
    for label, value, limit, unit in measurements:
        digits, verdict = 2 if unit == "s" else 0, "met" if value < limit else "MISSED"
        print(f"{label:<30}{value:>8,.{digits}f} {unit:<2}  target {limit:>6,.{digits}f}  {verdict}")
    sys.exit(any(value >= limit for _, value, limit, _ in measurements))


if __name__ == "__main__":
    main()
