"""The interface between the scheduler and the component that owns the weights and the KV cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

type Logits = NDArray[np.float32]


@dataclass(frozen=True)
class BackendLimits:
    pool_size: int
    """The number of KV cells. A cell stores one token, and any number of sequences can reference it."""
    max_sequences: int
    max_batch_tokens: int
    max_outputs: int
    """The maximum number of logit rows from one decode. At least `max_sequences`."""
    can_rewind: bool
    """Whether a sequence's last tokens can be removed. False for recurrent state."""


@dataclass(frozen=True)
class SequenceInput:
    """The tokens that one batch appends to one sequence."""

    sequence_id: int
    position: int
    tokens: list[int]
    output_count: int
    """The number of trailing tokens that need logits."""


class Backend(Protocol):
    limits: BackendLimits

    def decode_batch(self, inputs: Sequence[SequenceInput]) -> Sequence[Logits]:
        """Return the requested logit rows in input order. They are valid until the next decode."""

    def can_fork(self, sequence_id: int, length: int) -> bool:
        """Return whether a fork of the first `length` tokens would have exactly the correct state."""

    def fork_sequence(self, source_id: int, target_id: int, length: int) -> None:
        """Make the empty sequence `target_id` reference the first `length` tokens of `source_id`."""

    def truncate_sequence(self, sequence_id: int, length: int) -> None: ...
