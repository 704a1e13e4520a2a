"""The catalog's model entries, and the chat templates that their GGUF files lack."""

import re
from dataclasses import dataclass

QUANTIZATIONS = ("Q4_0", "Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0", "F16", "BF16")
LARGE_MODEL_QUANTIZATION = "Q4_K_M"

# Only format suffixes may follow the model name. Any other word indicates a fine-tune, which may use a
# different template.
_FORMAT_SUFFIXES = r"([-._](hf|gguf|i1|i?q\d[0-9kmslx_n]*|(bf|f|fp)(16|32)|\d{5}-of-\d{5}|[0-9a-f]{8}))*"
_TEMPLATE_FILE_PATTERNS = {
    "llama2": re.compile(rf"(meta-)?llama-?2-\d+b-chat{_FORMAT_SUFFIXES}", re.IGNORECASE),
    "vicuna": re.compile(rf"vicuna-\d+b(-v?1\.[135](-16k)?)?{_FORMAT_SUFFIXES}", re.IGNORECASE),
}


@dataclass(frozen=True)
class KvShape:
    """The hyperparameters that determine the size of a model's KV cache."""

    layer_count: int
    kv_width: int  # key heads times head size
    context_length: int


@dataclass(frozen=True)
class ModelEntry:
    name: str
    gigabytes: float  # of the installed file; an upper bound where the quantization depends on the CPU
    repo: str
    file: str | None  # `{}` is the quantization's placeholder; None if the repository must be converted
    description: str
    kv_shape: KvShape
    checkpoint_gigabytes: float = 0  # of the weights to convert, if `file` is None

    @property
    def size_bytes(self) -> int:
        return round(self.gigabytes * 1e9)


def _make_qwen3_entry(size: str, gigabytes: float, description: str, shape: KvShape) -> ModelEntry:
    name, stem = f"qwen3-{size.lower()}", f"Qwen3-{size}-Instruct-2507"
    return ModelEntry(name, gigabytes, f"unsloth/{stem}-GGUF", f"{stem}-{{}}.gguf", description, shape)


def _make_thebloke_entry(
    name: str, gigabytes: float, stem: str, description: str, shape: KvShape
) -> ModelEntry:
    repo, file = f"TheBloke/{stem}-GGUF", f"{stem.lower()}.{{}}.gguf"
    return ModelEntry(name, gigabytes, repo, file, description, shape)


def _make_smollm2_entry(size: str, gigabytes: float, description: str, shape: KvShape) -> ModelEntry:
    repo = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    return ModelEntry(f"smollm2-{size.lower()}", gigabytes, repo, None, description, shape, gigabytes)


GPU_DEFAULT = _make_qwen3_entry("30B-A3B", 18.6, "Recommended for a 24 GB GPU", KvShape(48, 512, 262_144))
LAPTOP_DEFAULT = _make_qwen3_entry("4B", 2.5, "Recommended for a laptop", KvShape(36, 1024, 262_144))
LOW_MEMORY_DEFAULT = ModelEntry(
    "smollm3-3b",
    1.92,
    "HuggingFaceTB/SmolLM3-3B",
    None,
    "For less memory; converted from a 6.2 GB download",
    KvShape(36, 512, 65_536),
    checkpoint_gigabytes=6.17,
)
FALLBACK_DEFAULT = _make_smollm2_entry("360M", 0.73, "Quick to download, but weak", KvShape(32, 320, 8192))
_SHAPE_7B, _SHAPE_13B = KvShape(32, 4096, 4096), KvShape(40, 5120, 4096)

# In descending order of preference.
RANKED_ENTRIES = (
    GPU_DEFAULT,
    LAPTOP_DEFAULT,
    LOW_MEMORY_DEFAULT,
    _make_thebloke_entry("llama2-70b", 41.4, "Llama-2-70B-Chat", "LLaMA 2 Chat", KvShape(80, 1024, 4096)),
    _make_thebloke_entry("vicuna-33b", 19.6, "vicuna-33B", "Vicuna 1.3", KvShape(60, 6656, 2048)),
    _make_thebloke_entry("llama2-13b", 7.9, "Llama-2-13B-chat", "LLaMA 2 Chat", _SHAPE_13B),
    _make_thebloke_entry("vicuna-13b", 7.9, "vicuna-13B-v1.5", "Vicuna 1.5", _SHAPE_13B),
    _make_thebloke_entry("llama2-7b", 4.1, "Llama-2-7B-Chat", "LLaMA 2 Chat", _SHAPE_7B),
    _make_thebloke_entry("vicuna-7b", 4.1, "vicuna-7B-v1.5", "Vicuna 1.5", _SHAPE_7B),
)
_TEST_ENTRY = _make_smollm2_entry("135M", 0.27, "For tests; very weak", KvShape(30, 192, 8192))
TINY_ENTRIES = (FALLBACK_DEFAULT, _TEST_ENTRY)
ENTRIES = {entry.name: entry for entry in (*RANKED_ENTRIES, *TINY_ENTRIES)}


def infer_template_name(file_name: str) -> str | None:
    matches = (name for name, pattern in _TEMPLATE_FILE_PATTERNS.items() if pattern.fullmatch(file_name))
    return next(matches, None)
