"""The embedder and the reranker. Both load on first use and are thread-safe."""

import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from localthought.errors import LocalthoughtError, ModelError
from localthought.library.encoders.conversion import ensure_converted
from localthought.library.encoders.ctranslate2_runtime import CTranslate2Runtime, load_tokenizer
from localthought.library.encoders.model_directory import compute_fingerprint
from localthought.library.encoders.types import EncoderConfig, EncoderRuntime, FloatArray, ModelKind, TextRole
from localthought.progress import Reporter
from localthought.system import hardware
from localthought.system.subprocesses import SubprocessFailedError
lazy from localthought.library.encoders.torch_runtime import SentenceTransformersRuntime

_CACHE_VERSION = 1
_MAX_CHARS_PER_TOKEN = 64
# A core encodes about this many inputs in the time that torch needs to start on a GPU. Counting inputs,
# not seconds, keeps results repeatable.
_GPU_THRESHOLD_INPUTS_PER_CORE = 500
_MIN_FREE_GPU_BYTES = 1 << 30
# Neither importing transformers nor loading its models is thread-safe.
_LOAD_LOCK = threading.RLock()


class _Encoder:
    _kind: ModelKind

    def __init__(
        self, directory: Path, cache_directory: Path, *, device: str = "cpu", reporter: Reporter | None = None
    ) -> None:
        """`device` is "cpu", "auto", or a torch device name, which selects sentence-transformers.

        "auto" starts on the CPU, and moves to a CUDA GPU once the work so far would have paid for the move.
        """
        self._directory = directory
        self._cache_directory = cache_directory
        self._device = "cpu" if device == "auto" else device
        self._may_use_gpu = device == "auto"
        self._input_count = 0
        self._reporter = reporter or Reporter()
        self._runtime: EncoderRuntime | None = None
        self._gpu_runtime: EncoderRuntime | None = None

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights and configuration, identical for every copy of a model."""
        with self._guard_loading():
            return compute_fingerprint(self._directory, self._cache_directory)

    def load(self) -> None:
        """Load the weights now, converting them first if this is the model's first use."""
        self._get_runtime()

    def _encode(self, input_count: int, call: Callable[[EncoderRuntime], FloatArray]) -> FloatArray:
        self._input_count += input_count
        try:
            if self._may_use_gpu and (gpu_runtime := self._get_gpu_runtime()):
                return call(gpu_runtime)
        except ModelError as error:
            # Such as a CPU build of torch, CUDA libraries that do not match the driver, or no memory left.
            self._may_use_gpu, self._gpu_runtime = False, None
            reason = str(error.__cause__ or error).partition("\n")[0]
            self._reporter.report_message(
                f"The {self._kind} cannot use the GPU, and continues on the CPU: {reason}"
            )
        return call(self._get_runtime())

    def _get_gpu_runtime(self) -> EncoderRuntime | None:
        if (
            not self._gpu_runtime
            and self._input_count > _GPU_THRESHOLD_INPUTS_PER_CORE * hardware.count_usable_cores()
        ):
            with self._guard_loading():
                if not shutil.which("nvidia-smi") or hardware.get_free_gpu_memory() < _MIN_FREE_GPU_BYTES:
                    self._may_use_gpu = False
                elif not self._gpu_runtime:
                    self._gpu_runtime = SentenceTransformersRuntime(self._directory, self._kind, "cuda")
        return self._gpu_runtime

    def _get_runtime(self) -> EncoderRuntime:
        if self._runtime is None:
            with self._guard_loading():
                self._runtime = self._runtime or self._create_runtime()
        return self._runtime

    def _create_runtime(self) -> EncoderRuntime:
        if self._config.head and self._device == "cpu":
            return CTranslate2Runtime(self._converted_directory, self._config)
        return SentenceTransformersRuntime(self._directory, self._kind, self._device)

    @property
    def _converted_directory(self) -> Path:
        return self._cache_directory / f"{self._kind}-{self.fingerprint[:16]}-v{_CACHE_VERSION}"

    @cached_property
    def _config(self) -> EncoderConfig:
        with self._guard_loading():
            return ensure_converted(self._directory, self._kind, self._converted_directory, self._reporter)

    def _sanitize_text(self, text: str) -> str:
        """Replace lone surrogates, which tokenizers reject, and truncate early to bound tokenization time."""
        return text[: self._config.max_tokens * _MAX_CHARS_PER_TOKEN].encode(errors="replace").decode()

    @contextmanager
    def _guard_loading(self) -> Iterator[None]:
        """Hold `_LOAD_LOCK`, and translate failures to `ModelError`."""
        try:
            with _LOAD_LOCK:
                yield
        except Exception as error:  # Each parser raises its own exception types for a corrupt model file.
            if isinstance(error, LocalthoughtError) and not isinstance(error, SubprocessFailedError):
                raise
            reason = str(error).partition("\n")[0]
            raise ModelError(
                f"Cannot load the {self._kind} in {self._directory}: {reason}\n"
                "The directory must contain a complete sentence-transformers model, and "
                f"{self._cache_directory} must have enough free space for a converted copy."
            ) from error


class Embedder(_Encoder):
    _kind = "embedder"

    @property
    def dimension(self) -> int:
        return self._config.dimension

    @cached_property
    def max_tokens(self) -> int:
        """The longest untruncated passage, including special tokens and excluding the model's prefix."""
        prefix = self.tokenizer.encode(self._config.prefixes["passage"], add_special_tokens=False)
        return self._config.max_tokens - len(prefix)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The model's tokenizer, without truncation or padding."""
        _ = self._config  # Runs the conversion, which writes the tokenizer file.
        return load_tokenizer(self._converted_directory)

    def embed_passages(self, texts: Sequence[str]) -> FloatArray:
        """Return one unit vector per text."""
        return self._embed_texts(texts, "passage")

    def embed_queries(self, texts: Sequence[str]) -> FloatArray:
        return self._embed_texts(texts, "query")

    def _embed_texts(self, texts: Sequence[str], role: TextRole) -> FloatArray:
        if not texts:
            return np.empty((0, self.dimension), np.float32)
        sanitized_texts = [self._sanitize_text(text) for text in texts]
        return self._encode(len(texts), lambda runtime: runtime.embed(sanitized_texts, role))


class Reranker(_Encoder):
    _kind = "reranker"

    def score(self, pairs: Sequence[tuple[str, str]]) -> FloatArray:
        """Return one relevance logit per (query, text) pair."""
        if not pairs:
            return np.empty(0, np.float32)
        sanitized_pairs = [(self._sanitize_text(query), self._sanitize_text(text)) for query, text in pairs]
        return self._encode(len(pairs), lambda runtime: runtime.score(sanitized_pairs))
