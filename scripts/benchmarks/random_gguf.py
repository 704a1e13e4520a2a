"""Writes GGUF models with random weights, for checks that need an architecture or a shape but no training."""

import itertools
import string
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from gguf import TokenType

Piece = tuple[str, float, TokenType]


@dataclass(frozen=True)
class RandomModelSpec:
    architecture: str = "llama"
    """llama is plain, gemma3 has sliding windows, mamba is recurrent and lfm2 is a hybrid."""
    layers: int = 2
    width: int = 64
    heads: int = 2
    feed_forward: int = 128
    context: int = 4096
    window: int = 0
    quantized: bool = False
    """Q4_K matrices, whose rows must be multiples of 256."""
    muted_token_count: int = 0
    """With `quantized`, the logits of this many leading tokens are 0, so greedy decoding never picks them."""


LLAMA2_7B = RandomModelSpec(layers=32, width=4096, heads=32, feed_forward=11008, quantized=True)
LLAMA2_13B = RandomModelSpec(layers=40, width=5120, heads=40, feed_forward=13824, quantized=True)

_SSM_STATE_SIZE, _CONVOLUTION_SIZE, _TIME_STEP_RANK = 16, 4, 8


def build_word_vocabulary(size: int, words: Iterable[str] = (), control: Iterable[str] = ()) -> list[Piece]:
    """A SentencePiece vocabulary in which the given words, and short generated ones, are one token each."""
    pieces: list[Piece] = [("<unk>", 0, TokenType.UNKNOWN)]
    pieces += [(text, 0, TokenType.CONTROL) for text in ("<s>", "</s>", *control)]
    pieces += [(f"<0x{byte:02X}>", 0, TokenType.BYTE) for byte in range(256)]
    generated_words = (
        "".join(letters)
        for n in range(1, 5)
        for letters in itertools.product(string.ascii_lowercase, repeat=n)
    )
    texts = dict.fromkeys(["▁", *string.ascii_letters])
    for word in itertools.chain(words, generated_words):
        if len(pieces) + len(texts) >= size:
            break
        # SentencePiece merges characters, so it needs every prefix of a word.
        texts.update(dict.fromkeys(f"▁{word[:end]}" for end in range(1, len(word) + 1)))
    return pieces + [(text, len(text), TokenType.NORMAL) for text in texts]


def write_model(
    path: Path, spec: RandomModelSpec, vocabulary: list[Piece], metadata: dict[str, str | bool] | None = None
) -> Path:
    writer = gguf.GGUFWriter(path, spec.architecture)
    _add_hyperparameters(writer, spec)
    texts, scores, token_types = zip(*vocabulary, strict=True)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(texts)
    writer.add_token_scores([float(score) for score in scores])
    writer.add_token_types([int(token_type) for token_type in token_types])
    for key, value in (metadata or {}).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))

    generator = np.random.default_rng(0)
    for name, shape in _list_tensor_shapes(spec, len(vocabulary)):
        # Unit-variance embeddings and small residual updates keep a deep model from amplifying rounding.
        standard_deviation = 1.0 if name == "token_embd.weight" else shape[-1] ** -0.5
        if "attn_output" in name or "ffn_down" in name:
            standard_deviation /= spec.layers**0.5
        if len(shape) == 1:
            writer.add_tensor(name, np.ones(shape, np.float32) * (-3 if "ssm_dt" in name else 1))
        elif spec.quantized:
            blocks = _generate_q4_k_blocks(generator, shape, standard_deviation)
            if name == "output.weight":
                blocks[: spec.muted_token_count] = 0
            writer.add_tensor(name, blocks, raw_dtype=gguf.GGMLQuantizationType.Q4_K)
        else:
            values = generator.standard_normal(shape, np.float32) * np.float32(standard_deviation)
            writer.add_tensor(name, -abs(values) if name.endswith("ssm_a") else values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_hyperparameters(writer: gguf.GGUFWriter, spec: RandomModelSpec) -> None:
    writer.add_block_count(spec.layers)
    writer.add_context_length(spec.context)
    writer.add_embedding_length(spec.width)
    writer.add_feed_forward_length(spec.feed_forward)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_head_count(spec.heads)
    if spec.window:
        writer.add_sliding_window(spec.window)
    if spec.architecture == "lfm2":
        writer.add_head_count_kv([spec.heads * (layer % 2) for layer in range(spec.layers)])
        writer.add_shortconv_l_cache(_CONVOLUTION_SIZE)
    if spec.architecture == "mamba":
        writer.add_ssm_conv_kernel(_CONVOLUTION_SIZE)
        writer.add_ssm_inner_size(2 * spec.width)
        writer.add_ssm_state_size(_SSM_STATE_SIZE)
        writer.add_ssm_time_step_rank(_TIME_STEP_RANK)


def _list_tensor_shapes(spec: RandomModelSpec, vocabulary_size: int) -> Iterator[tuple[str, tuple[int, ...]]]:
    yield "token_embd.weight", (vocabulary_size, spec.width)
    yield "output.weight", (vocabulary_size, spec.width)
    yield f"{'token_embd' if spec.architecture == 'lfm2' else 'output'}_norm.weight", (spec.width,)
    for layer in range(spec.layers):
        for name, shape in _get_layer_shapes(spec, layer).items():
            suffix = "" if name in ("ssm_a", "ssm_d") or name.endswith(".bias") else ".weight"
            yield f"blk.{layer}.{name}{suffix}", shape


def _get_layer_shapes(spec: RandomModelSpec, layer: int) -> dict[str, tuple[int, ...]]:
    width, inner, hidden = spec.width, 2 * spec.width, spec.feed_forward
    shapes: dict[str, tuple[int, ...]] = {"attn_norm": (width,)}
    if spec.architecture == "mamba":
        return shapes | {
            "ssm_in": (2 * inner, width),
            "ssm_conv1d": (inner, _CONVOLUTION_SIZE),
            "ssm_conv1d.bias": (inner,),
            "ssm_x": (_TIME_STEP_RANK + 2 * _SSM_STATE_SIZE, inner),
            "ssm_dt": (inner, _TIME_STEP_RANK),
            "ssm_dt.bias": (inner,),
            "ssm_a": (inner, _SSM_STATE_SIZE),
            "ssm_d": (inner,),
            "ssm_out": (width, inner),
        }
    shapes |= {"ffn_norm": (width,), "ffn_down": (width, hidden)}
    shapes |= {"ffn_gate": (hidden, width), "ffn_up": (hidden, width)}
    if spec.architecture == "lfm2" and layer % 2 == 0:
        return shapes | {
            "shortconv.conv": (width, _CONVOLUTION_SIZE),
            "shortconv.in_proj": (3 * width, width),
            "shortconv.out_proj": (width, width),
        }
    shapes |= dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output"], (width, width))
    if spec.architecture != "llama":
        shapes |= dict.fromkeys(["attn_q_norm", "attn_k_norm"], (width // spec.heads,))
    if spec.architecture == "gemma3":
        shapes |= dict.fromkeys(["post_attention_norm", "post_ffw_norm"], (width,))
    return shapes


def _generate_q4_k_blocks(
    generator: np.random.Generator, shape: tuple[int, ...], standard_deviation: float
) -> np.ndarray:
    """Blocks of 256 random 4-bit weights around zero, written directly, as quantizing 13B is slow."""
    rows, columns = shape
    blocks = generator.bit_generator.random_raw(rows * columns // 256 * 18).view(np.uint8).reshape(-1, 144)
    step = standard_deviation / np.arange(16).std()
    blocks[:, :4] = np.array([step, 7.5 * step], np.float16).view(np.uint8)
    # Every sub-block's scale and minimum is 1.
    blocks[:, 4:16] = [0x01] * 8 + [0x11] * 4
    return blocks.reshape(rows, -1)
