"""The hyperparameters and tensor layout of a Llama or SmolLM3 model, read from its config.json."""

import math
from dataclasses import dataclass
from typing import Any, Self

import gguf
import numpy as np
from numpy.typing import NDArray

# Each key is both the model_type in config.json and the architecture name in GGUF.
_MODEL_CLASSES = {"llama": "LlamaForCausalLM", "smollm3": "SmolLM3ForCausalLM"}
# The defaults of transformers' SmolLM3Config that differ from those of LlamaConfig.
_SMOLLM3_DEFAULTS = {
    "num_key_value_heads": 4,
    "max_position_embeddings": 32_768,
    "rope_theta": 2e6,
    "tie_word_embeddings": True,
}
# llama.cpp hard-codes this: every fourth layer of SmolLM3 has no position encoding.
_NO_ROPE_INTERVAL = 4
_LAYER_NORM_NAMES = {"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm"}


class UnsupportedModelError(Exception):
    """llama.cpp would not reproduce this checkpoint. The message is a clause, for the caller to embed."""


@dataclass(frozen=True)
class TensorSpec:
    source_name: str
    gguf_name: str
    shape: tuple[int, ...]
    rope_head_count: int | None = None


@dataclass(frozen=True)
class Architecture:
    name: str
    vocab_size: int
    context_length: int
    hidden_size: int
    ffn_size: int
    layer_count: int
    head_count: int
    kv_head_count: int
    head_size: int
    norm_epsilon: float
    has_tied_embeddings: bool
    has_attention_bias: bool
    has_mlp_bias: bool
    rope_base: float
    rope_linear_factor: float
    rope_divisors: NDArray[np.float32] | None

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        name = str(config.get("model_type"))
        model_class = (config.get("architectures") or [_MODEL_CLASSES.get(name, name)])[0]
        if model_class.lower() != _MODEL_CLASSES.get(name, "").lower():
            supported = " and ".join(_MODEL_CLASSES.values())
            raise UnsupportedModelError(f"its architecture is {model_class}; only {supported} are supported")
        if config.get("quantization_config") or config.get("quantization"):
            raise UnsupportedModelError("its weights are already quantized in another format")
        if config.get("hidden_act", "silu") != "silu":
            raise UnsupportedModelError(f"its hidden_act is {config['hidden_act']}, not silu")

        head_count = int(config["num_attention_heads"])
        head_size = int(config.get("head_dim") or config["hidden_size"] // head_count)
        # transformers 5 writes rope_parameters; earlier releases wrote rope_theta and rope_scaling.
        rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
        rope_type = rope.get("rope_type") or rope.get("type") or "default"
        if rope_type not in ("default", "linear", "llama3"):
            raise UnsupportedModelError(f"its rope_type is {rope_type}, not default, linear or llama3")
        if name == "smollm3":
            config = _SMOLLM3_DEFAULTS | config
            _check_smollm3_config(config, rope_type)
        base = float(rope.get("rope_theta") or config.get("rope_theta") or 10_000)
        # Vicuna's 16k models give their extended context as max_sequence_length.
        context = max(config.get("max_position_embeddings", 2048), config.get("max_sequence_length") or 0)
        return cls(
            name=name,
            vocab_size=int(config["vocab_size"]),
            context_length=int(context),
            hidden_size=int(config["hidden_size"]),
            ffn_size=int(config["intermediate_size"]),
            layer_count=int(config["num_hidden_layers"]),
            head_count=head_count,
            kv_head_count=int(config.get("num_key_value_heads") or head_count),
            head_size=head_size,
            norm_epsilon=float(config.get("rms_norm_eps", 1e-6)),
            has_tied_embeddings=bool(config.get("tie_word_embeddings")),
            has_attention_bias=bool(config.get("attention_bias")),
            has_mlp_bias=bool(config.get("mlp_bias")),
            rope_base=base,
            rope_linear_factor=float(rope["factor"]) if rope_type == "linear" else 1.0,
            rope_divisors=_compute_llama3_divisors(rope, base, head_size) if rope_type == "llama3" else None,
        )

    @property
    def parameter_count(self) -> int:
        return sum(math.prod(spec.shape) for spec in self.list_tensors())

    def list_tensors(self) -> list[TensorSpec]:
        hidden_size = self.hidden_size
        query_size, kv_size = self.head_count * self.head_size, self.kv_head_count * self.head_size
        projections = [
            ("self_attn.q_proj", "attn_q", (query_size, hidden_size), self.head_count),
            ("self_attn.k_proj", "attn_k", (kv_size, hidden_size), self.kv_head_count),
            ("self_attn.v_proj", "attn_v", (kv_size, hidden_size), None),
            ("self_attn.o_proj", "attn_output", (hidden_size, query_size), None),
            ("mlp.gate_proj", "ffn_gate", (self.ffn_size, hidden_size), None),
            ("mlp.up_proj", "ffn_up", (self.ffn_size, hidden_size), None),
            ("mlp.down_proj", "ffn_down", (hidden_size, self.ffn_size), None),
        ]
        specs = [
            TensorSpec("model.embed_tokens.weight", "token_embd.weight", (self.vocab_size, hidden_size)),
            TensorSpec("model.norm.weight", "output_norm.weight", (hidden_size,)),
        ]
        if not self.has_tied_embeddings:
            specs.append(TensorSpec("lm_head.weight", "output.weight", (self.vocab_size, hidden_size)))
        for index in range(self.layer_count):
            layer, block = f"model.layers.{index}", f"blk.{index}"
            for source, target in _LAYER_NORM_NAMES.items():
                specs += [TensorSpec(f"{layer}.{source}.weight", f"{block}.{target}.weight", (hidden_size,))]
            for source, target, shape, head_count in projections:
                source_name, gguf_name = f"{layer}.{source}", f"{block}.{target}"
                specs.append(TensorSpec(f"{source_name}.weight", f"{gguf_name}.weight", shape, head_count))
                if self.has_mlp_bias if source.startswith("mlp") else self.has_attention_bias:
                    specs += [TensorSpec(f"{source_name}.bias", f"{gguf_name}.bias", shape[:1], head_count)]
        return specs

    def write_metadata(self, writer: gguf.GGUFWriter) -> None:
        writer.add_vocab_size(self.vocab_size)
        writer.add_context_length(self.context_length)
        writer.add_embedding_length(self.hidden_size)
        writer.add_feed_forward_length(self.ffn_size)
        writer.add_block_count(self.layer_count)
        writer.add_head_count(self.head_count)
        writer.add_head_count_kv(self.kv_head_count)
        writer.add_key_length(self.head_size)
        writer.add_value_length(self.head_size)
        writer.add_layer_norm_rms_eps(self.norm_epsilon)
        writer.add_rope_dimension_count(self.head_size)
        writer.add_rope_freq_base(self.rope_base)
        if self.rope_linear_factor != 1:
            writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
            writer.add_rope_scaling_factor(self.rope_linear_factor)


def _check_smollm3_config(config: dict[str, Any], rope_type: str) -> None:
    """Reject the options that transformers implements for SmolLM3 and llama.cpp does not."""
    layer_numbers = range(1, config["num_hidden_layers"] + 1)
    interval = config.get("no_rope_layer_interval", _NO_ROPE_INTERVAL)
    # Despite its name, no_rope_layers holds 1 for a layer that applies RoPE.
    rope_flags = config.get("no_rope_layers") or [number % interval for number in layer_numbers]
    if any(bool(rope_flags[number - 1]) != bool(number % _NO_ROPE_INTERVAL) for number in layer_numbers):
        raise UnsupportedModelError(
            "its no_rope_layers or no_rope_layer_interval does not omit RoPE in exactly every fourth layer, "
            "as llama.cpp does for SmolLM3"
        )
    has_window = config.get("use_sliding_window") and config.get("sliding_window")
    options = {
        "sliding_window": has_window or "sliding_attention" in (config.get("layer_types") or ()),
        "attention_bias": config.get("attention_bias"),
        "mlp_bias": config.get("mlp_bias"),
        "llama3 RoPE scaling": rope_type == "llama3",
    }
    for option, is_enabled in options.items():
        if is_enabled:
            raise UnsupportedModelError(f"it uses {option}, which llama.cpp does not implement for SmolLM3")


def _compute_llama3_divisors(rope: dict[str, Any], base: float, head_size: int) -> NDArray[np.float32]:
    """Return the RoPE frequency divisors: 1 for high frequencies, `factor` for low, interpolated between."""
    frequencies = base ** (-np.arange(0, head_size, 2) / head_size)
    rotations = frequencies * rope["original_max_position_embeddings"] / (2 * math.pi)
    unscaled_fraction = np.interp(rotations, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return np.asarray(1 / (unscaled_fraction + (1 - unscaled_fraction) / rope["factor"]), dtype=np.float32)
