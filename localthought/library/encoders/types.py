"""Types shared by the CTranslate2 and sentence-transformers runtimes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

type ModelKind = Literal["embedder", "reranker"]
type TextRole = Literal["query", "passage"]
type FloatArray = NDArray[np.float32]


@dataclass(frozen=True)
class EncoderConfig:
    """Model properties, stored under these names in the manifest to avoid importing sentence-transformers."""

    dimension: int
    max_tokens: int
    prefixes: dict[TextRole, str]
    head: Literal["mean", "cls", "classifier"] | None
    """The pooling or classifier applied to the hidden states. None if CTranslate2 cannot run the model."""


class EncoderRuntime(Protocol):
    def embed(self, texts: Sequence[str], role: TextRole) -> FloatArray:
        """Return one unit vector per text."""

    def score(self, pairs: Sequence[tuple[str, str]]) -> FloatArray:
        """Return one logit per (query, text) pair."""
