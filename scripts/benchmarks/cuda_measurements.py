"""What `cuda_check run` checks and times, on a random-weight model of a real model's shape."""

import random
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from localthought.engine.loading import load_engine, plan_model_memory
from localthought.engine.memory_plan import EngineOptions
from localthought.engine.weights import read_model_dimensions
from localthought.progress import Reporter
from localthought.system import hardware
from scripts.benchmarks.logit_check import ScriptedRequest, compute_relative_error, run_alone, run_tree
from scripts.benchmarks.random_gguf import (
    LLAMA2_7B,
    LLAMA2_13B,
    RandomModelSpec,
    build_word_vocabulary,
    write_model,
)
from scripts.benchmarks.speed import lengths, replayed_table
from scripts.benchmarks.speed.llama_server import LlamaPrograms
from scripts.benchmarks.speed.report import print_report

SHAPES = {
    "small": (RandomModelSpec(layers=4, width=256, heads=4, feed_forward=512, quantized=True), 2000),
    "7b": (LLAMA2_7B, 32000),
    "13b": (LLAMA2_13B, 32000),
}
# Kernels for different devices and batch sizes round activations to 8 bits in different ways.
TOLERANCE = 0.04
# Each of the server's eight slots needs its own copy of a prompt. With LLaMA 2 13B, this fits in 24 GB.
POOL_SIZE = 16384


def write_shape(shape: str, directory: Path) -> Path:
    spec, vocabulary_size = SHAPES[shape]
    # A control token would end a reply early, and llama-server refuses to send bytes that are not UTF-8.
    spec = replace(spec, muted_token_count=replayed_table.WORD_TOKENS.start)
    path = write_model(directory / f"{shape}.gguf", spec, build_word_vocabulary(vocabulary_size))
    print(f"\n{shape} ({path.stat().st_size / 1e9:.1f} GB) on {get_device_name()}", flush=True)
    return path


def get_device_name() -> str:
    return ", ".join(gpu.name for gpu in hardware.list_gpus()) or "CPU"


def run_checks(shape: str, path: Path, budget: int) -> dict[str, Any]:
    """Check the logits, and that GPU memory stays within `budget` bytes."""
    spec, vocabulary_size = SHAPES[shape]
    budget = min(budget, hardware.get_free_gpu_memory())
    plan = plan_model_memory(read_model_dimensions(path), EngineOptions(), budget, Reporter())
    # A budget equal to the file size is too small for all layers.
    budgets = {"whole": budget, "partly offloaded": min(budget, path.stat().st_size)}
    errors, used_bytes = check_logits(path, vocabulary_size, budgets)
    print(plan, "Relative error of logits:", {name: round(error, 4) for name, error in errors.items()})
    with load_engine(path, template="llama2", gpu_bytes=budget) as engine:
        run_alone(engine.scheduler, ScriptedRequest(list(range(3, 1000)), [5]))
        used_bytes["whole"] = get_gpu_memory_in_use()

    failures = [
        f"{shape}, {name}: an error of {error:.4f} against a tolerance of {TOLERANCE}"
        for name, error in errors.items()
        if not (error > TOLERANCE if name == "wrong prefix" else error <= TOLERANCE)
    ]
    for name, budget_bytes in budgets.items():
        print(f"GPU memory, {name}: {used_bytes[name] / 1e9:.1f} GB of a budget of {budget_bytes / 1e9:.1f}")
        if shape != "small" and used_bytes[name] > budget_bytes:
            failures.append(
                f"{shape}, {name}: {used_bytes[name]:,} bytes exceed the budget of {budget_bytes:,}"
            )
    if shape != "small" and plan.gpu_layers <= spec.layers:
        failures.append(f"{shape}: only {plan.gpu_layers} layers were on a GPU")
    return {"fit": vars(plan), "gpu_bytes": used_bytes, "logit_errors": errors, "failures": failures}


def measure_speed(
    path: Path, bin_directory: Path, question_count: int, server_options: Sequence[str] | None
) -> dict[str, Any]:
    programs = LlamaPrograms(bin_directory, path, POOL_SIZE)
    rates = asdict(programs.measure_rates())
    cases = {name: questions[:question_count] for name, questions in lengths.load_lengths().items()}
    results = replayed_table.measure_cases(cases, programs, server_options or replayed_table.SERVER_OPTIONS)
    print_report(results, rates)
    return {"rates": rates, "results": results}


def get_gpu_memory_in_use() -> int:
    """Total minus free bytes, which includes the CUDA context."""
    return sum(gpu.total_bytes - gpu.free_bytes for gpu in hardware.list_gpus())


def check_logits(
    path: Path, vocabulary_size: int, budgets: dict[str, int]
) -> tuple[dict[str, float], dict[str, int]]:
    """Compare batched, forked and evicted sequences on the GPU with single fresh ones on the CPU.

    Returns the error, and the GPU memory used, for each budget.
    """
    text = random.Random(0).choices(range(3, vocabulary_size), k=400)
    engine_arguments: dict[str, Any] = {"template": "llama2", "options": EngineOptions(pool_size=512)}
    trees, used_bytes = {}, {}
    for name, budget in budgets.items():
        with load_engine(path, gpu_bytes=budget, **engine_arguments) as engine:
            trees[name] = run_tree(engine.scheduler, text, scale=16)[1::3]
            used_bytes[name] = get_gpu_memory_in_use()
    with load_engine(path, gpu_bytes=0, speculate=False, **engine_arguments) as cpu:
        references = [run_alone(cpu.scheduler, script) for script in trees["whole"]]
        first = references[0]
        # The control: the same suffix after a different prefix must exceed the tolerance.
        wrong_prefix = run_alone(
            cpu.scheduler, ScriptedRequest(text[200:232] + first.prompt[32:], first.reply)
        )
    errors = {
        name: max(map(compute_relative_error, runs, references, strict=True)) for name, runs in trees.items()
    }
    return errors | {"wrong prefix": compute_relative_error(wrong_prefix, first)}, used_bytes
