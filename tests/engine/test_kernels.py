"""Batch splitting, repacking and step costs, by device and weight type."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from localthought.engine.backend import SequenceInput
from localthought.engine.kernels import get_step_cost, should_repack_weights, split_cpu_batch
from localthought.engine.weights import read_model_dimensions

Q4_0, Q8_0, Q4_K_M, BF16 = 2, 7, 15, 32


def build_inputs(*lengths):
    return [
        SequenceInput(sequence_id, 100, list(range(length)), 1) for sequence_id, length in enumerate(lengths)
    ]


def get_pass_lengths(*lengths):
    return [[len(item.tokens) for item in group] for group in split_cpu_batch(build_inputs(*lengths))]


@given(st.lists(st.integers(1, 100), min_size=1, max_size=12))
def test_passes_contain_every_token_once_in_order(lengths):
    inputs = [item for group in split_cpu_batch(build_inputs(*lengths)) for item in group]
    for sequence_id, length in enumerate(lengths):
        matching = [item for item in inputs if item.sequence_id == sequence_id]
        positioned = [
            (item.position + offset, token) for item in matching for offset, token in enumerate(item.tokens)
        ]
        assert positioned == [(100 + token, token) for token in range(length)]
        assert [item.output_count for item in matching] == [0] * (len(matching) - 1) + [1]


def test_long_inputs_get_separate_passes_and_short_suffixes_share_one():
    assert get_pass_lengths(1, 5, 1) == [[1, 5, 1]]
    assert get_pass_lengths(1, 300, 26, 26, 26, 26) == [[300], [1, 26, 26, 26, 25], [1]]
    assert get_pass_lengths(40, 40, 40, 40, 40) == [[1, 40, 39], [1, 40, 40, 39]]


@pytest.mark.parametrize(
    ("file_type", "cpu_features", "expected"),
    [
        (Q4_K_M, ["AVX512_VNNI"], False),
        (Q4_K_M, ["AVX512_VNNI", "AMX_INT8"], True),
        (Q4_K_M, ["NEON"], True),
        (Q4_0, ["AVX512_VNNI"], True),
        (Q8_0, ["AVX2"], False),
        (Q8_0, ["NEON"], True),
        (BF16, ["NEON"], False),
    ],
)
def test_repacking_depends_on_file_type_and_cpu_features(file_type, cpu_features, expected):
    assert should_repack_weights(file_type, cpu_features) == expected


@pytest.mark.parametrize("file_type", [Q4_0, Q8_0, Q4_K_M, BF16, -1])
def test_step_time_decreases_with_threads_and_increases_with_tokens(file_type):
    one_thread, many_threads = (
        get_step_cost(file_type, ["AVX512_VNNI"], threads, on_gpu=False).estimate_times(
            np.array([1, 8, 64, 512])
        )
        for threads in (1, 256)
    )
    assert one_thread[0] == many_threads[0] == 1
    assert (np.diff(many_threads) > 0).all()
    assert (many_threads[1:] < one_thread[1:]).all()


def test_file_type_is_read_from_gguf(smollm2):
    assert read_model_dimensions(smollm2).file_type == Q8_0
