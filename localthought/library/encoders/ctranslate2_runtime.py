"""The CPU runtime: converted weights in CTranslate2, which starts much faster than torch."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
lazy import ctranslate2

from localthought.library.encoders.types import EncoderConfig, FloatArray, TextRole
from localthought.system import hardware

TOKENIZER_FILE = "tokenizer.json"
WEIGHTS_DIRECTORY = "ctranslate2"
CLASSIFIER_FILE = "classifier.npz"


class CTranslate2Runtime:
    """Runs one single-threaded forward pass per core, with batch size 1.

    This avoids padding and busy-waiting threads, and makes outputs bit-identical whatever the other inputs.
    """

    def __init__(self, directory: Path, config: EncoderConfig) -> None:
        # CTranslate2 disables AVX-512 by default, because it lowers the clock rate of CPUs before Ice Lake.
        if "AVX512_ICL" in np.show_config(mode="dicts")["SIMD Extensions"].get("found", ()):
            os.environ.setdefault("CT2_FORCE_CPU_ISA", "AVX512")
        self._config = config
        self._core_count = hardware.count_usable_cores()
        self._encoder = ctranslate2.Encoder(
            str(directory / WEIGHTS_DIRECTORY), device="cpu", inter_threads=self._core_count, intra_threads=1
        )
        self._tokenizer = load_tokenizer(directory)
        self._tokenizer.enable_truncation(config.max_tokens)
        if config.head == "classifier":
            with np.load(directory / CLASSIFIER_FILE) as arrays:
                self._classifier_weights = dict(arrays)

    def embed(self, texts: Sequence[str], role: TextRole) -> FloatArray:
        prefix = self._config.prefixes[role]
        vectors = self._encode_inputs([(prefix + text, None) for text in texts])
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors

    def score(self, pairs: Sequence[tuple[str, str]]) -> FloatArray:
        return self._encode_inputs(pairs)[:, 0]

    def _encode_inputs(self, inputs: Sequence[tuple[str, str | None]]) -> FloatArray:
        # Schedule the longest inputs first, to balance the load across cores.
        order = sorted(range(len(inputs)), key=lambda i: -sum(len(text or "") for text in inputs[i]))
        with ThreadPoolExecutor(self._core_count) as pool:
            outputs = dict(zip(order, pool.map(self._encode_input, [inputs[i] for i in order]), strict=True))
        return np.stack([outputs[i] for i in range(len(inputs))])

    def _encode_input(self, texts: tuple[str, str | None]) -> FloatArray:
        encoding = self._tokenizer.encode(*texts)
        output = self._encoder.forward_batch([encoding.ids], token_type_ids=[encoding.type_ids])
        hidden_states: FloatArray = np.asarray(output.last_hidden_state)[0]
        match self._config.head:
            case "mean":
                return np.asarray(hidden_states.mean(axis=0))
            case "cls":
                return np.array(hidden_states[0])
            case _:
                return self._apply_linear("output", np.tanh(self._apply_linear("dense", hidden_states[0])))

    def _apply_linear(self, layer_name: str, vector: FloatArray) -> FloatArray:
        # `@` would start the BLAS thread pool, whose threads busy-wait afterwards.
        product = np.einsum("ij,j->i", self._classifier_weights[f"{layer_name}.weight"], vector)
        return np.asarray(product + self._classifier_weights[f"{layer_name}.bias"])


def load_tokenizer(directory: Path) -> Tokenizer:
    tokenizer: Tokenizer = Tokenizer.from_buffer((directory / TOKENIZER_FILE).read_bytes())
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
