"""The prefix cache: a mirror of the backend's mapping from sequences to tokens and KV cells."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from localthought.engine.backend import Backend


def get_common_prefix_length(first: Sequence[int], second: Sequence[int]) -> int:
    """Return the length of the common prefix. Uses binary search, because slices are compared in C."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


@dataclass(eq=False)
class Slot:
    sequence_id: int
    tokens: list[int] = field(default_factory=list)
    cells: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class PrefixMatch:
    slot: Slot | None = None
    length: int = 0

    @property
    def cells(self) -> list[int]:
        return self.slot.cells[: self.length] if self.slot else []


class PrefixCache:
    """A slot is active while a request uses it, then idle until it is evicted in LRU order.

    Cells are reference-counted, so a prefix outlives the slot that computed it while any fork uses it.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.pool_size = backend.limits.pool_size
        self._active_slots: list[Slot] = []
        self._idle_slots: list[Slot] = []
        self._free_sequence_ids = list(reversed(range(backend.limits.max_sequences)))
        self._free_cells = list(range(self.pool_size))
        self._ref_counts = np.zeros(self.pool_size, np.int16)
        self._active_ref_counts = np.zeros(self.pool_size, np.int16)

    @property
    def free_cells(self) -> int:
        return len(self._free_cells)

    @property
    def cached_cells(self) -> int:
        """The number of cells that only idle slots reference."""
        return int(np.count_nonzero(self._ref_counts)) - self.active_cells

    @property
    def active_cells(self) -> int:
        return int(np.count_nonzero(self._active_ref_counts))

    def find_longest_prefix(self, tokens: list[int]) -> PrefixMatch:
        best_match = PrefixMatch()
        for slot in (*self._active_slots, *reversed(self._idle_slots)):
            length = get_common_prefix_length(slot.tokens, tokens)
            if length > best_match.length and self._backend.can_fork(slot.sequence_id, length):
                best_match = PrefixMatch(slot, length)
        return best_match

    def count_evictable_cells(self, match: PrefixMatch) -> int:
        """Count the cells of `match` that are evictable now and that `acquire_slot` would pin."""
        return match.length - int(np.count_nonzero(self._active_ref_counts[match.cells]))

    def acquire_slot(self, match: PrefixMatch) -> Slot:
        """Fork a new active slot from `match`. At least two sequences must be free or idle."""
        source = match.slot
        if not self._free_sequence_ids:
            self._evict_slot(next(slot for slot in self._idle_slots if slot is not source))
        slot = Slot(self._free_sequence_ids.pop())
        self._active_slots.append(slot)
        if source:
            self._backend.fork_sequence(source.sequence_id, slot.sequence_id, match.length)
            slot.tokens, slot.cells = source.tokens[: match.length], match.cells
            self._ref_counts[slot.cells] += 1
            self._active_ref_counts[slot.cells] += 1
            is_source_redundant = match.length == len(source.tokens) and self._backend.limits.can_rewind
            if is_source_redundant and source in self._idle_slots:
                self._evict_slot(source)
        return slot

    def append_tokens(self, slot: Slot, tokens: list[int]) -> None:
        """Allocate cells for `tokens` before they are decoded, evicting idle slots as needed."""
        while len(self._free_cells) < len(tokens):
            self._evict_slot(self._idle_slots[0])
        cells = [self._free_cells.pop() for _ in tokens]
        self._ref_counts[cells] = self._active_ref_counts[cells] = 1
        slot.tokens += tokens
        slot.cells += cells

    def rewind_slot(self, slot: Slot, length: int) -> None:
        """Remove an active slot's tokens after the first `length`."""
        if length < len(slot.tokens):
            self._active_ref_counts[slot.cells[length:]] -= 1
            self._truncate_slot(slot, length)

    def release_slot(self, slot: Slot) -> None:
        """Mark an active slot idle. Its tokens stay cached for later requests."""
        self._active_slots.remove(slot)
        self._active_ref_counts[slot.cells] -= 1
        self._idle_slots.append(slot)
        if not slot.tokens:
            self._evict_slot(slot)

    def clear(self) -> None:
        """Evict every idle slot."""
        while self._idle_slots:
            self._evict_slot(self._idle_slots[0])

    def _evict_slot(self, slot: Slot) -> None:
        self._idle_slots.remove(slot)
        self._truncate_slot(slot, 0)
        self._free_sequence_ids.append(slot.sequence_id)

    def _truncate_slot(self, slot: Slot, length: int) -> None:
        self._backend.truncate_sequence(slot.sequence_id, length)
        cells = np.array(slot.cells[length:], np.intp)
        self._ref_counts[cells] -= 1
        self._free_cells += cells[self._ref_counts[cells] == 0].tolist()
        del slot.tokens[length:], slot.cells[length:]
