"""Measures the accuracy, relative to F16, and the throughput of each quantization of a checkpoint.

python -m scripts.benchmarks.quantization CHECKPOINT_DIRECTORY TEXT_FILE
"""

import argparse
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from llama_cpp import Llama

from localthought.catalog import Catalog
from localthought.settings import Settings
from localthought.system import hardware

WINDOW_TOKENS = 512
DECODE_STEPS = 48


def load_model(path: Path, **options: Any) -> closing[Llama]:
    core_count = hardware.count_usable_cores()
    options |= {"n_threads": core_count, "n_threads_batch": core_count, "flash_attn": True, "verbose": False}
    return closing(Llama(str(path), n_ctx=WINDOW_TOKENS + DECODE_STEPS, **options))


def compute_logprobs(path: Path, text: bytes, window_count: int) -> np.ndarray:
    """Return the next-token log probabilities at each position in the second half of each window."""
    rows = []
    with load_model(path, logits_all=True) as model:
        tokens = model.tokenize(text)[: window_count * WINDOW_TOKENS]
        for window in np.reshape(tokens, (window_count, WINDOW_TOKENS)):
            model.reset()
            model.eval(window.tolist())
            rows.append(Llama.logits_to_logprobs(model.scores[WINDOW_TOKENS // 2 : WINDOW_TOKENS]))
    return np.concatenate(rows)


def measure_throughput(path: Path, text: bytes) -> tuple[float, float]:
    """Return the prefill and single-sequence decode rates in tokens per second, as medians of three runs."""
    prefill_rates, decode_rates = [], []
    with load_model(path) as model:
        tokens = model.tokenize(text)
        for _ in range(3):
            model.reset()
            start = time.perf_counter()
            model.eval(tokens[:WINDOW_TOKENS])
            prefill_end = time.perf_counter()
            for token in tokens[WINDOW_TOKENS : WINDOW_TOKENS + DECODE_STEPS]:
                model.eval([token])
            prefill_rates.append(WINDOW_TOKENS / (prefill_end - start))
            decode_rates.append(DECODE_STEPS / (time.perf_counter() - prefill_end))
    return statistics.median(prefill_rates), statistics.median(decode_rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("text", type=Path)
    parser.add_argument("--windows", type=int, default=8, help=f"number of {WINDOW_TOKENS}-token windows")
    parser.add_argument("--quantizations", default="BF16,Q8_0,Q4_K_M,Q4_0")
    arguments = parser.parse_args()
    text = arguments.text.read_bytes()

    print("| Quantization | MB | Same top token | KL divergence | Prefill | Decode |")
    with tempfile.TemporaryDirectory() as directory:
        catalog = Catalog(Settings(models_dir=Path(directory), indexes_dir=Path(directory)))
        reference = None
        for quantization in ["F16", *arguments.quantizations.split(",")]:
            path = catalog.pull_model(arguments.checkpoint, quantization).path
            logprobs = compute_logprobs(path, text, arguments.windows)
            reference = logprobs if reference is None else reference
            top1_rate = np.mean(logprobs.argmax(axis=1) == reference.argmax(axis=1))
            divergence = np.mean(np.sum(np.exp(reference) * (reference - logprobs), axis=1))
            prefill, decode = measure_throughput(path, text)
            size_mb = path.stat().st_size / 1e6
            agreement = f"{top1_rate:.1%} | {divergence:.3f}"
            print(f"| {quantization} | {size_mb:.0f} | {agreement} | {prefill:.0f} | {decode:.0f} |")


if __name__ == "__main__":
    main()
