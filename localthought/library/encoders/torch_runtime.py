"""The sentence-transformers runtime: the reference for conversions. Importing this module takes seconds."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

from localthought.errors import ModelError
from localthought.library.encoders.model_directory import is_cross_encoder, needs_e5_prefixes
from localthought.library.encoders.types import EncoderConfig, FloatArray, ModelKind, TextRole
from localthought.system import hardware

_GPU_BATCH_SIZE = 64
_MAX_INPUT_TOKENS = 8192  # Static embedding models declare no limit.
_PROMPT_NAMES: dict[TextRole, tuple[str, ...]] = {
    "query": ("query",),
    "passage": ("document", "passage", "corpus"),
}


class SentenceTransformersRuntime:
    def __init__(self, directory: Path, kind: ModelKind, device: str = "cpu") -> None:
        is_reranker = kind == "reranker"
        if is_cross_encoder(directory) != is_reranker:
            expected = "a cross-encoder" if is_reranker else "an embedding model, not a cross-encoder"
            raise ModelError(f"{directory} cannot be the {kind}: the {kind} setting must name {expected}.")
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        torch.set_num_threads(hardware.count_usable_cores())
        self._device = device
        self._lock = threading.Lock()
        # Padding changes the low-order bits of an output, and batching is no faster on a CPU.
        self._options = {"batch_size": 1 if device == "cpu" else _GPU_BATCH_SIZE, "show_progress_bar": False}
        model_class = CrossEncoder if is_reranker else SentenceTransformer
        self._model: Any = model_class(str(directory), device="cpu", local_files_only=True)
        with self._use_device():
            self._model.to(device, dtype=torch.float32 if device == "cpu" else None)
        self.config = (self._get_reranker_config if is_reranker else self._get_embedder_config)(directory)

    def embed(self, texts: Sequence[str], role: TextRole) -> FloatArray:
        encode = self._model.encode_query if role == "query" else self._model.encode_document
        prefix = self.config.prefixes[role]
        with self._use_device():
            vectors = encode(list(texts), prompt=prefix, normalize_embeddings=True, **self._options)
        return np.asarray(vectors, np.float32)

    def score(self, pairs: Sequence[tuple[str, str]]) -> FloatArray:
        with self._use_device():
            logits = self._model.predict(list(pairs), activation_fn=torch.nn.Identity(), **self._options)
        return np.asarray(logits, np.float32)

    def serialize_tokenizer(self) -> str:
        """Return the loaded tokenizer as JSON, which may differ from the model's tokenizer.json."""
        tokenizer = self._model.tokenizer
        return str(getattr(tokenizer, "backend_tokenizer", tokenizer).to_str())

    def get_classifier_weights(self) -> dict[str, FloatArray]:
        """Return the two layers of the classification head, or {} unless it is BERT's or RoBERTa's."""
        network = self._model.model
        match network.config.model_type:
            case "bert" if hasattr(network, "classifier"):
                layers = {"dense": network.bert.pooler.dense, "output": network.classifier}
            case "roberta" | "xlm-roberta" | "camembert" if hasattr(network, "classifier"):
                layers = {"dense": network.classifier.dense, "output": network.classifier.out_proj}
            case _:
                return {}
        return {name: array.numpy() for name, array in torch.nn.ModuleDict(layers).cpu().state_dict().items()}

    def _get_embedder_config(self, directory: Path) -> EncoderConfig:
        prefixes: dict[TextRole, str] = {}
        for role, names in _PROMPT_NAMES.items():
            prompts = filter(None, map(self._model.prompts.get, (*names, self._model.default_prompt_name)))
            prefixes[role] = next(prompts, "")
        if not any(prefixes.values()) and needs_e5_prefixes(directory):
            prefixes = {"query": "query: ", "passage": "passage: "}

        module_names = [type(module).__name__ for module in self._model]
        head = None
        if module_names in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
            pooling = self._model[1]
            if pooling.pooling_mode in ("mean", "cls") and pooling.include_prompt:
                head = pooling.pooling_mode
        return EncoderConfig(self._model.get_embedding_dimension(), self._get_max_tokens(), prefixes, head)

    def _get_reranker_config(self, directory: Path) -> EncoderConfig:
        if (label_count := self._model.num_labels) != 1:
            raise ModelError(f"{directory} cannot be the reranker: num_labels must be 1, got {label_count}.")
        head: Any = "classifier" if self._device == "cpu" and self.get_classifier_weights() else None
        return EncoderConfig(1, self._get_max_tokens(), {}, head)

    def _get_max_tokens(self) -> int:
        return int(min(self._model.max_seq_length or _MAX_INPUT_TOKENS, _MAX_INPUT_TOKENS))

    @contextmanager
    def _use_device(self) -> Iterator[None]:
        """Serialize access to the model, and translate device failures to `ModelError`."""
        with self._lock:
            try:
                yield
            # torch raises AssertionError if it was built without support for the device.
            except (RuntimeError, AssertionError) as error:
                if self._device == "cpu":
                    raise
                reason = str(error).partition("\n")[0]
                raise ModelError(
                    f"The encoders cannot run on {self._device!r}: {reason} (set encoder_device to cpu)."
                ) from error
            finally:
                # Release cached GPU memory, which llama.cpp may need next.
                torch.cuda.empty_cache()
