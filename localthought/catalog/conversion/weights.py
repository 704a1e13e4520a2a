"""Writes a checkpoint's tensors to a GGUF file, one at a time."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import safetensors.torch
import torch

from localthought.catalog.conversion.architecture import Architecture, TensorSpec, UnsupportedModelError
from localthought.errors import ModelError

_GGML_TYPES = {
    torch.float32: gguf.GGMLQuantizationType.F32,
    torch.float16: gguf.GGMLQuantizationType.F16,
    torch.bfloat16: gguf.GGMLQuantizationType.BF16,
}


def write_weights(
    writer: gguf.GGUFWriter, architecture: Architecture, paths: Sequence[Path], advance: Callable[[int], None]
) -> None:
    """Write the whole file; `writer` must already hold the metadata. Matrices keep their dtype."""
    tensors = {name: tensor for path in paths for name, tensor in _mmap_shard(path).items()}
    if architecture.has_tied_embeddings and "lm_head.weight" in tensors:
        # safetensors may store either of two tied matrices, and a fine-tune may have untied them.
        lm_head = tensors["lm_head.weight"]
        if torch.equal(tensors.setdefault("model.embed_tokens.weight", lm_head), lm_head):
            del tensors["lm_head.weight"]
        else:
            architecture = replace(architecture, has_tied_embeddings=False)
    specs = architecture.list_tensors()
    _validate_tensors(specs, tensors)

    for spec in specs:
        dtype = _get_output_dtype(tensors[spec.source_name])
        nbytes = tensors[spec.source_name].numel() * dtype.itemsize
        writer.add_tensor_info(spec.gguf_name, spec.shape, np.dtype(np.float32), nbytes, _GGML_TYPES[dtype])
    if (divisors := architecture.rope_divisors) is not None:
        writer.add_tensor_info("rope_freqs.weight", divisors.shape, divisors.dtype, divisors.nbytes)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()

    for spec in specs:
        tensor = tensors.pop(spec.source_name).detach()
        tensor = tensor.to(_get_output_dtype(tensor))
        if spec.rope_head_count:
            # RoPE in transformers pairs dimension i with i + head_size / 2; llama.cpp pairs adjacent ones.
            tensor = torch.unflatten(tensor, 0, (spec.rope_head_count, 2, -1)).transpose(1, 2)
        writer.write_tensor_data(tensor.contiguous().view(torch.uint8).numpy())
        advance(1)
    if divisors is not None:
        writer.write_tensor_data(divisors)


def _mmap_shard(path: Path) -> dict[str, torch.Tensor]:
    """Memory-map the shard, so that a model larger than memory can be converted."""
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        # Without weights_only, unpickling could execute arbitrary code.
        return dict(torch.load(path, map_location="cpu", mmap=True, weights_only=True))
    except pickle.UnpicklingError as error:
        raise UnsupportedModelError(f"{path.name} has non-tensor objects, which could run code") from error
    except (safetensors.SafetensorError, RuntimeError, OSError) as error:
        raise ModelError(f"{path} is corrupt or incomplete ({error}). Download or save it again.") from error


def _validate_tensors(specs: Sequence[TensorSpec], tensors: dict[str, torch.Tensor]) -> None:
    expected_shapes = {spec.source_name: spec.shape for spec in specs}
    for name, shape in expected_shapes.items():
        if (tensor := tensors.get(name)) is None:
            raise UnsupportedModelError(f"its weights lack {name}")
        if tensor.shape != shape:
            raise UnsupportedModelError(f"{name} has shape {tuple(tensor.shape)}, expected {shape}")
        if tensor.dtype not in _GGML_TYPES:
            raise UnsupportedModelError(f"{name} has the unsupported dtype {tensor.dtype}")
    for name in tensors:
        # Old checkpoints store the RoPE frequencies, which are derived from the config.
        if name not in expected_shapes and not name.endswith(".inv_freq"):
            raise UnsupportedModelError(f"it has the unexpected tensor {name}")


def _get_output_dtype(tensor: torch.Tensor) -> torch.dtype:
    return torch.float32 if tensor.ndim == 1 else tensor.dtype  # llama.cpp requires F32 norms and biases
