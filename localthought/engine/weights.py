"""Loads a GGUF model through llama.cpp, and reads its metadata."""

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from localthought.engine.memory_plan import ModelDimensions
from localthought.errors import ModelError
from localthought.system import llama_library

_BYTES_PER_KV_VALUE = 2
_BYTES_PER_STATE_VALUE = 4
_AbortHandler = ctypes.CFUNCTYPE(None, ctypes.c_char_p)


class UnsupportedModelError(ModelError):
    """The file is valid but unsupported, so downloading it again would not help."""


def read_model_dimensions(path: Path) -> ModelDimensions:
    """Read only the header. Raises `ModelError` if the file is truncated or is not a chat model."""
    with Weights(path, metadata_only=True) as weights:
        if not weights.can_generate_text:
            raise UnsupportedModelError(
                f"{path.name} is not a chat model: it embeds or encodes text, but cannot generate it. "
                "Run `localthought models list` to see chat models."
            )
        return weights.dimensions


class Weights:
    def __init__(
        self, path: Path, gpu_layers: int = 0, *, repack: bool = False, metadata_only: bool = False
    ) -> None:
        self.path = path
        self._llama = llama = llama_library.load_llama()
        params = llama.llama_model_default_params()
        self.gpu_layers = params.n_gpu_layers = gpu_layers
        params.use_extra_bufts = repack
        empty_device_list = (ctypes.c_void_p * 1)()
        if not gpu_layers:
            # Otherwise a GPU build still offloads large batches to the GPU.
            params.devices = ctypes.addressof(empty_device_list)
        params.no_alloc = metadata_only
        if metadata_only or repack:
            # A memory-mapped file would stay resident in addition to the repacked copy.
            params.load_mode = llama.LLAMA_LOAD_MODE_NONE
        llama_library.pop_errors()
        with _install_abort_handler(path):
            self.handle: Any = llama.llama_model_load_from_file(os.fsencode(path), params)
        if not self.handle:
            raise _build_load_error(path, llama_library.pop_errors())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._llama.llama_model_free(self.handle)

    @property
    def chat_template(self) -> str | None:
        source: bytes | None = self._llama.llama_model_chat_template(self.handle, None)
        return source.decode(errors="replace") if source else None

    @property
    def is_recurrent(self) -> bool:
        """Also true for hybrid models."""
        llama = self._llama
        return bool(llama.llama_model_is_recurrent(self.handle) or llama.llama_model_is_hybrid(self.handle))

    @property
    def can_generate_text(self) -> bool:
        """False for embedding, encoder-decoder and diffusion models, which abort when run as chat models."""
        llama = self._llama
        return not (
            llama.llama_model_has_encoder(self.handle)
            or llama.llama_model_is_diffusion(self.handle)
            or self._get_hyperparameter("attention.causal") == "false"
            or self._get_integer("pooling_type") > 0
            or not llama.llama_vocab_type(llama.llama_model_get_vocab(self.handle))
        )

    @property
    def max_sequences(self) -> int:
        # Each sequence allocates recurrent state, whereas in a KV cache a sequence is only a tag on cells.
        return 17 if self.is_recurrent else 128

    @property
    def dimensions(self) -> ModelDimensions:
        """The memory sizes are overestimates if the layers differ."""
        llama, model = self._llama, self.handle
        layer_count, hidden_size = llama.llama_model_n_layer(model), llama.llama_model_n_embd(model)
        head_count = llama.llama_model_n_head(model) or 1
        kv_head_count = llama.llama_model_n_head_kv(model) or head_count
        key_size = self._get_integer("attention.key_length") or hidden_size // head_count
        value_size = self._get_integer("attention.value_length") or hidden_size // head_count
        kv_values = layer_count * kv_head_count * (key_size + value_size)
        inner_size = self._get_integer("ssm.inner_size") or hidden_size
        state_values = layer_count * inner_size * (self._get_integer("ssm.state_size") or 64)
        return ModelDimensions(
            layer_count=layer_count,
            weight_bytes=llama.llama_model_size(model),
            cell_bytes=(1 if llama.llama_model_is_recurrent(model) else kv_values) * _BYTES_PER_KV_VALUE,
            state_bytes=state_values * _BYTES_PER_STATE_VALUE * self.max_sequences * self.is_recurrent,
            trained_context_size=llama.llama_model_n_ctx_train(model),
            file_type=int(value) if (value := self._get_metadata("general.file_type")).isdigit() else -1,
        )

    def _get_integer(self, name: str) -> int:
        return int(value) if (value := self._get_hyperparameter(name)).isdigit() else 0

    def _get_hyperparameter(self, name: str) -> str:
        return self._get_metadata(f"{self._get_metadata('general.architecture')}.{name}")

    def _get_metadata(self, key: str) -> str:
        buffer = ctypes.create_string_buffer(128)
        self._llama.llama_model_meta_val_str(self.handle, key.encode(), buffer, len(buffer))
        return buffer.value.decode(errors="replace")


def _build_load_error(path: Path, log: str) -> ModelError:
    # The first log entry has the cause, prefixed by the names of the functions that propagated it.
    cause = re.sub(r"^(\w+: |error loading model: )+", "", log.partition("; ")[0])
    if re.search(r"unknown (model architecture|pre-tokenizer type): '[^']|GGUF.*support", cause):
        return UnsupportedModelError(
            f"Cannot load {path}: this release of llama.cpp does not support the model type ({cause}). "
            "Choose another model, or upgrade localthought."
        )
    if re.search(r"\balloc|bad_alloc|out of memory", log, re.IGNORECASE):
        return ModelError(
            f"Cannot load {path}: out of memory ({cause}). Close other programs, raise the memory limit "
            "(`ulimit -v`), lower --gpu-layers, or choose a smaller model."
        )
    return ModelError(
        f"Cannot load {path}, as it is truncated or corrupt ({cause}). "
        "Delete it, and download or copy it again."
    )


@contextmanager
def _install_abort_handler(path: Path) -> Iterator[None]:
    """Some corrupt files fail an assertion in llama.cpp. That is unrecoverable: print the cause and exit."""

    def handle_abort(assertion: bytes) -> None:
        cause = assertion.decode(errors="replace").partition(": ")[2]
        message = "".join(filter(str.isprintable, str(_build_load_error(path, cause))))
        print(f"Error: {message}", file=sys.stderr, flush=True)
        os._exit(1)

    handler = _AbortHandler(handle_abort)
    llama_library.load_ggml_library("ggml-base").ggml_set_abort_callback(handler)
    try:
        yield
    finally:
        llama_library.load_ggml_library("ggml-base").ggml_set_abort_callback(None)
