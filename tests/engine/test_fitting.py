import pytest
from hypothesis import given
from hypothesis import strategies as st

from localthought.engine.memory_plan import (
    EngineOptions,
    ModelDimensions,
    get_max_concurrent_branches,
    plan_memory,
)
from localthought.errors import ModelError

GB = 10**9
LLAMA2_7B = ModelDimensions(32, int(4.1 * GB), 512 << 10, 0, 4096)
LLAMA2_13B = ModelDimensions(40, int(7.9 * GB), 800 << 10, 0, 4096)
LLAMA2_70B = ModelDimensions(80, int(41.4 * GB), 320 << 10, 0, 4096)
VICUNA_33B = ModelDimensions(60, int(19.6 * GB), 1560 << 10, 0, 2048)
QWEN3_30B = ModelDimensions(48, int(18.6 * GB), 96 << 10, 0, 262_144)
MODELS = [LLAMA2_7B, LLAMA2_13B, LLAMA2_70B, VICUNA_33B, QWEN3_30B]
FREE_BYTES_ON_24_GIB_GPU = int(24.8 * GB)


@pytest.mark.parametrize(
    ("dimensions", "context_size"),
    [(LLAMA2_7B, 4096), (LLAMA2_13B, 4096), (VICUNA_33B, 2048), (QWEN3_30B, 8192)],
)
def test_model_is_fully_offloaded_to_24_gib_gpu(dimensions, context_size):
    plan = plan_memory(dimensions, EngineOptions(), 8 * GB, FREE_BYTES_ON_24_GIB_GPU)
    assert (plan.gpu_layers, plan.context_size) == (dimensions.layer_count + 1, context_size)


def test_70b_is_partially_offloaded():
    plan = plan_memory(LLAMA2_70B, EngineOptions(), 64 * GB, FREE_BYTES_ON_24_GIB_GPU)
    assert 35 < plan.gpu_layers < 50
    assert plan.context_size == 4096


def test_low_host_memory_reduces_context_size():
    assert plan_memory(LLAMA2_7B, EngineOptions(), 6 * GB, 0).context_size == 2048


def test_insufficient_memory_error_reports_required_and_free_bytes():
    with pytest.raises(ModelError, match=r"needs 42.6 GB.*16.0 GB is free"):
        plan_memory(LLAMA2_70B, EngineOptions(), 16 * GB, 0)


def test_options_apply_up_to_trained_context_size():
    options = EngineOptions(context_size=100_000, pool_size=5000, gpu_layers=7)
    plan = plan_memory(LLAMA2_7B, options, 32 * GB, 24 * GB)
    assert (plan.gpu_layers, plan.pool_size, plan.context_size) == (7, 5120, 4096)


@given(st.sampled_from(MODELS), st.integers(48 * GB, 128 * GB), st.integers(0, 80 * GB))
def test_max_concurrent_branches_is_largest_count_that_fits(dimensions, host_bytes, gpu_bytes):
    branches = get_max_concurrent_branches(dimensions, EngineOptions(), host_bytes, gpu_bytes)
    assert (
        plan_memory(dimensions, EngineOptions(branches), host_bytes, gpu_bytes).pool_size >= 1024 * branches
    )
    assert branches == 64 or plan_memory(
        dimensions, EngineOptions(branches + 1), host_bytes, gpu_bytes
    ).pool_size < 1024 * (branches + 1)


@given(st.sampled_from(MODELS), st.integers(1, 64), st.integers(2 * GB, 128 * GB), st.integers(0, 80 * GB))
def test_plan_fits_host_and_gpu_memory(dimensions, branches, host_bytes, gpu_bytes):
    try:
        plan = plan_memory(dimensions, EngineOptions(branches), host_bytes, gpu_bytes)
    except ModelError:
        assert host_bytes + gpu_bytes < dimensions.weight_bytes + 4096 * dimensions.cell_bytes + 3 * GB
        return
    total_bytes = dimensions.weight_bytes + plan.pool_size * dimensions.cell_bytes
    gpu_fraction = plan.gpu_layers / (dimensions.layer_count + 1)
    assert total_bytes * gpu_fraction <= gpu_bytes
    assert total_bytes * (1 - gpu_fraction) <= host_bytes
    assert 2048 <= plan.context_size <= min(plan.pool_size, dimensions.trained_context_size)
