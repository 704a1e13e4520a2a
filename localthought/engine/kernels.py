"""The performance of llama.cpp's kernels by device and weight type, and the batch layouts that suit them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from localthought.engine.backend import SequenceInput
from localthought.engine.speculation import StepCost

# Values of the GGUF key general.file_type.
_FLOAT_TYPES = {0, 1, 32}
_K_QUANT_TYPES = {10, 11, 12, 13, 14, 15, 16, 17, 18, 21}
_Q8_0_TYPE = 7

# Relative step time on one core by batch size, with 500 tokens of context. The last entry is extrapolated.
_FLOAT_STEP_TIMES = {1: 1, 2: 1.1, 4: 1.6, 8: 2.45, 16: 3.5, 32: 6.1, 512: 83}
_K_QUANT_STEP_TIMES = {1: 1, 2: 2.1, 4: 3.5, 6: 5.1, 8: 5.5, 16: 6.1, 32: 7.8, 512: 66}
_REPACKED_STEP_TIMES = {1: 1, 4: 2.7, 8: 4.7, 16: 7.4, 32: 12.5, 512: 166}
_Q8_0_STEP_TIMES = {1: 1, 4: 4.6, 8: 5.9, 16: 9, 32: 14, 512: 163}
# Drafts of unequal length would disable a batch's CUDA graph and its per-sequence attention.
_GPU_STEP_COST = StepCost({1: 1, 512: 52}, tile_size=1, thread_count=1, max_sequences=1)

_MIN_TILED_ATTENTION_TOKENS = 64
_MAX_DECODE_INPUT_TOKENS = 16


def should_repack_weights(file_type: int, cpu_features: Collection[str]) -> bool:
    """Return whether llama.cpp should repack the weights for the CPU at load time, which is its default."""
    if "AMX_INT8" in cpu_features:
        return True
    if file_type in _K_QUANT_TYPES:
        # Repacked weights bypass the tiled kernels, which prefill much faster with VNNI.
        return "AVX512_VNNI" not in cpu_features
    # llama.cpp has no repacked layout for these types.
    return not (file_type in _FLOAT_TYPES or (file_type == _Q8_0_TYPE and "AVX2" in cpu_features))


def get_step_cost(file_type: int, cpu_features: Collection[str], threads: int, *, on_gpu: bool) -> StepCost:
    if on_gpu:
        return _GPU_STEP_COST
    if file_type in _FLOAT_TYPES:
        times, tile_size = _FLOAT_STEP_TIMES, 1
    elif should_repack_weights(file_type, cpu_features):
        times, tile_size = _REPACKED_STEP_TIMES, 4
    else:
        times, tile_size = (_K_QUANT_STEP_TIMES, 1) if file_type in _K_QUANT_TYPES else (_Q8_0_STEP_TIMES, 4)
    return StepCost(times, tile_size, threads, max_sequences=16)


def split_cpu_batch(inputs: Sequence[SequenceInput]) -> list[list[SequenceInput]]:
    """Split a batch into forward passes.

    A pass of 64 or more tokens uses tiled attention, which is much faster but covers the cells of all its
    sequences. So a long input gets its own pass, and adjacent short prompt suffixes share one.
    """
    decode_inputs = [item for item in inputs if len(item.tokens) <= _MAX_DECODE_INPUT_TOKENS]
    long_passes = [[item] for item in inputs if len(item.tokens) >= _MIN_TILED_ATTENTION_TOKENS]
    groups: list[list[SequenceInput]] = [[]]
    for item in inputs:
        if _MAX_DECODE_INPUT_TOKENS < len(item.tokens) < _MIN_TILED_ATTENTION_TOKENS:
            if count_input_tokens(groups[-1]) >= _MIN_TILED_ATTENTION_TOKENS:
                groups.append([])
            groups[-1].append(item)
    if groups[1:] and count_input_tokens(groups[-1]) < _MIN_TILED_ATTENTION_TOKENS:
        groups[-2:] = [groups[-2] + groups[-1]]
    return [group for group in (*long_passes, *map(_make_ragged, groups), decode_inputs) if group]


def count_input_tokens(inputs: Sequence[SequenceInput]) -> int:
    return sum(len(item.tokens) for item in inputs)


def _make_ragged(inputs: list[SequenceInput]) -> list[SequenceInput]:
    """Move the last input's first token to the front. With equal lengths, llama.cpp attends per sequence."""
    if len(inputs) < 2:
        return inputs
    *others, last = inputs
    head = replace(last, tokens=last.tokens[:1], output_count=0)
    return [head, *others, replace(last, position=last.position + 1, tokens=last.tokens[1:])]
