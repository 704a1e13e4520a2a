"""The only module that decodes through llama.cpp. It validates every input that would abort llama.cpp."""

import ctypes
from collections.abc import Sequence
from itertools import accumulate
from typing import Self

import numpy as np

from localthought.engine.backend import BackendLimits, Logits, SequenceInput
from localthought.engine.kernels import count_input_tokens, split_cpu_batch
from localthought.engine.weights import Weights
from localthought.errors import ModelError
from localthought.system import llama_library

_MAX_BATCH_TOKENS = 512
_MAX_OUTPUTS = 128


class LlamaBackend:
    def __init__(self, weights: Weights, pool_size: int, threads: int) -> None:
        self._llama = llama = llama_library.load_llama()
        params = llama.llama_context_default_params()
        params.n_ctx = pool_size
        # With one micro-batch per step, a sliding window never drops cells that a rejected draft rewinds to.
        params.n_batch = params.n_ubatch = _MAX_BATCH_TOKENS
        params.n_seq_max = weights.max_sequences
        params.n_outputs_max = _MAX_OUTPUTS
        params.n_threads = params.n_threads_batch = threads
        params.kv_unified = True
        # Sliding-window layers get as many cells as the others, so one free-cell count is valid for both.
        params.swa_full = True
        self._context = llama.llama_init_from_model(weights.handle, params)
        if not self._context:
            raise ModelError(
                f"Cannot allocate a KV pool of {pool_size:,} tokens: {llama_library.pop_errors()}. "
                "If memory is insufficient, lower --pool-size or --gpu-layers."
            )
        self._memory = llama.llama_get_memory(self._context)
        if not self._memory:
            llama.llama_free(self._context)
            raise ModelError(f"{weights.path.name} is not a text generation model. Set --model to one.")

        self._is_on_gpu = weights.gpu_layers > 0
        self._window_size: int = llama.llama_model_n_swa(weights.handle)
        self._vocabulary_size: int = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(weights.handle))
        capacity = llama.llama_n_batch(self._context)
        self.limits = BackendLimits(
            pool_size=llama.llama_n_ctx(self._context),
            max_sequences=weights.max_sequences,
            max_batch_tokens=capacity,
            max_outputs=_MAX_OUTPUTS,
            can_rewind=not weights.is_recurrent,
        )

        # The llama_batch points into numpy arrays, so that slice assignment can fill it.
        self._tokens, self._positions, self._sequence_ids = np.zeros((3, capacity), np.int32)
        self._output_mask = np.zeros(capacity, np.int8)
        self._sequence_counts = np.ones(capacity, np.int32)
        self._sequence_pointers = self._sequence_ids.ctypes.data + 4 * np.arange(capacity, dtype=np.uintp)
        int32_pointer = ctypes.POINTER(ctypes.c_int32)
        self._batch = llama.llama_batch(
            token=self._tokens.ctypes.data_as(int32_pointer),
            pos=self._positions.ctypes.data_as(int32_pointer),
            n_seq_id=self._sequence_counts.ctypes.data_as(int32_pointer),
            seq_id=self._sequence_pointers.ctypes.data_as(ctypes.POINTER(int32_pointer)),
            logits=self._output_mask.ctypes.data_as(ctypes.POINTER(ctypes.c_int8)),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._llama.llama_free(self._context)
        self._context = self._memory = None

    def decode_batch(self, inputs: Sequence[SequenceInput]) -> Sequence[Logits]:
        token_count, output_count = count_input_tokens(inputs), sum(item.output_count for item in inputs)
        if not 0 < token_count <= self.limits.max_batch_tokens or output_count > self.limits.max_outputs:
            raise ModelError(f"A batch with {token_count=} and {output_count=} violates {self.limits}.")
        self._validate_sequence_ids(*(item.sequence_id for item in inputs))
        logits: dict[int, Logits] = {}
        for group in [inputs] if self._is_on_gpu else split_cpu_batch(inputs):
            # The next forward pass overwrites llama.cpp's logits buffer.
            logits = {sequence_id: rows.copy() for sequence_id, rows in logits.items()}
            logits |= self._run_forward_pass(group)
        return [row for item in inputs if item.output_count for row in logits[item.sequence_id]]

    def _run_forward_pass(self, inputs: Sequence[SequenceInput]) -> dict[int, Logits]:
        """Return the logit rows by sequence id."""
        self._output_mask.fill(0)
        end = 0
        for item in inputs:
            start, end = end, end + len(item.tokens)
            self._tokens[start:end] = item.tokens
            self._positions[start:end] = range(item.position, item.position + len(item.tokens))
            self._sequence_ids[start:end] = item.sequence_id
            self._output_mask[end - item.output_count : end] = 1
        self._batch.n_tokens = end

        if status := self._llama.llama_decode(self._context, self._batch):
            raise ModelError(f"llama_decode failed with status {status}: {llama_library.pop_errors()}")
        offsets = [0, *accumulate(item.output_count for item in inputs)]
        if not offsets[-1]:
            return {}
        pointer = self._llama.llama_get_logits(self._context)
        logits = np.ctypeslib.as_array(pointer, (offsets[-1], self._vocabulary_size))
        return {item.sequence_id: logits[offsets[i] : offsets[i + 1]] for i, item in enumerate(inputs)}

    def can_fork(self, sequence_id: int, length: int) -> bool:
        self._validate_sequence_ids(sequence_id)
        if not self.limits.can_rewind:
            # For recurrent state, llama.cpp ignores the range and copies the state at the last position.
            return bool(self._llama.llama_memory_seq_pos_max(self._memory, sequence_id) == length - 1)
        if self._window_size:
            # Cells outside the sliding window may have been reused.
            min_position = self._llama.llama_memory_seq_pos_min(self._memory, sequence_id)
            return bool(0 <= min_position <= max(0, length - self._window_size + 1))
        return True

    def fork_sequence(self, source_id: int, target_id: int, length: int) -> None:
        self._validate_sequence_ids(source_id, target_id)
        self._llama.llama_memory_seq_cp(self._memory, source_id, target_id, 0, length)

    def truncate_sequence(self, sequence_id: int, length: int) -> None:
        self._validate_sequence_ids(sequence_id)
        if not self._llama.llama_memory_seq_rm(self._memory, sequence_id, length, -1):
            raise ModelError(f"This model cannot truncate sequence {sequence_id} to {length} tokens.")

    def _validate_sequence_ids(self, *sequence_ids: int) -> None:
        if not self._context:
            raise ModelError("The model has been closed.")
        if not all(0 <= sequence_id < self.limits.max_sequences for sequence_id in sequence_ids):
            raise ModelError(f"sequence_ids must be in [0, {self.limits.max_sequences}), got {sequence_ids}.")
