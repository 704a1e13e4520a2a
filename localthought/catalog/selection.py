"""Selection of the default model and quantization for this machine."""

from collections.abc import Mapping

from localthought.catalog import names
from localthought.catalog.sources import ModelSource
from localthought.system import hardware


def rank_sources(sizes: Mapping[ModelSource, int]) -> list[ModelSource]:
    """Return the sources that are in RANKED_ENTRIES, in its order, then the rest by descending size."""
    ranks = {entry.name: rank for rank, entry in enumerate(names.RANKED_ENTRIES)}
    return sorted(sizes, key=lambda source: (ranks.get(source.name, len(ranks)), -sizes[source]))


def recommend_entry() -> names.ModelEntry:
    if _estimate_memory_bytes(names.GPU_DEFAULT.size_bytes) <= hardware.get_free_gpu_memory():
        return names.GPU_DEFAULT
    for entry in names.LAPTOP_DEFAULT, names.LOW_MEMORY_DEFAULT:
        if can_fit_in_memory(entry.size_bytes):
            return entry
    return names.FALLBACK_DEFAULT


def can_fit_in_memory(model_bytes: int) -> bool:
    deficit_bytes = _estimate_memory_bytes(model_bytes) - hardware.get_free_memory()
    # Querying the GPUs loads llama.cpp, so do it only if main memory is insufficient.
    return deficit_bytes <= 0 or deficit_bytes <= hardware.get_free_gpu_memory()


def select_tiny_model_quantization() -> str:
    """On a CPU with BF16 instructions, prefill and batched decoding are nearly twice as fast as in Q8_0."""
    has_bf16 = "AVX512_BF16" in hardware.list_build_cpu_features()
    return "BF16" if has_bf16 and not hardware.list_gpus() else "Q8_0"


def _estimate_memory_bytes(model_bytes: int) -> float:
    """Return the weights plus an allowance for a small KV cache and the compute buffers."""
    return model_bytes * 1.1 + 1e9
