"""Plans the number of GPU layers and the size of the KV pool. llama.cpp leaves both to its caller."""

from dataclasses import dataclass, replace

from localthought.errors import ModelError

_GIB = 1 << 30
# Reserved for compute buffers, and on a GPU also for the embedder and the reranker.
_GPU_RESERVE_BYTES = 3 * _GIB // 2
_HOST_RESERVE_BYTES = _GIB // 2
# llama.cpp rounds the pool size up to a multiple of this.
_POOL_ALIGNMENT_CELLS = 256
_DEFAULT_CONTEXT_TOKENS = 8192
_MIN_CONTEXT_TOKENS = 2048
_CELLS_PER_BRANCH = 1024
_MAX_BRANCHES = 64


@dataclass(frozen=True)
class ModelDimensions:
    layer_count: int
    weight_bytes: int
    cell_bytes: int
    """The KV cache size of one token, summed over all layers."""
    state_bytes: int
    """The recurrent state size, summed over all sequences."""
    trained_context_size: int
    file_type: int = -1
    """The GGUF `general.file_type`: the data type of most of the weights."""


@dataclass(frozen=True)
class EngineOptions:
    """The user's settings. `plan_memory` selects a value for each field that is None."""

    branches: int = 4
    context_size: int | None = None
    pool_size: int | None = None
    gpu_layers: int | None = None


@dataclass(frozen=True)
class MemoryPlan:
    gpu_layers: int
    """llama.cpp's `n_gpu_layers`, in which the output matrix counts as one additional layer."""
    pool_size: int
    context_size: int


def plan_memory(
    dimensions: ModelDimensions, options: EngineOptions, host_bytes: int, gpu_bytes: int
) -> MemoryPlan:
    """Reserve a pool for one full prompt, offload whole layers, then give remaining memory to the pool."""
    context_size = min(options.context_size or _DEFAULT_CONTEXT_TOKENS, dimensions.trained_context_size)
    fixed_bytes, cell_bytes = dimensions.weight_bytes + dimensions.state_bytes, dimensions.cell_bytes
    gpu_budget = max(0, gpu_bytes - _GPU_RESERVE_BYTES)

    def get_min_pool_size(default_tokens: int) -> int:
        cell_count = options.pool_size or min(context_size, options.context_size or default_tokens)
        return -(-cell_count // _POOL_ALIGNMENT_CELLS) * _POOL_ALIGNMENT_CELLS

    def get_max_pool_size(budget_bytes: float, fraction: float) -> int:
        return int((budget_bytes / fraction - fixed_bytes) // cell_bytes) if fraction else 1 << 40

    total_layers = dimensions.layer_count + 1
    gpu_layers = options.gpu_layers if gpu_bytes else 0
    if gpu_layers is None:
        total_bytes = fixed_bytes + get_min_pool_size(2 * _MIN_CONTEXT_TOKENS) * cell_bytes
        gpu_layers = total_layers * gpu_budget // total_bytes
    gpu_layers = min(gpu_layers, total_layers)
    gpu_fraction = gpu_layers / total_layers

    max_host_cells = get_max_pool_size(host_bytes - _HOST_RESERVE_BYTES, 1 - gpu_fraction)
    pool_size = get_min_pool_size(_MIN_CONTEXT_TOKENS)
    if max_host_cells < pool_size:
        required_bytes = (fixed_bytes + pool_size * cell_bytes) * (1 - gpu_fraction) + _HOST_RESERVE_BYTES
        hint = "lower --pool-size and --context-size, " if options.pool_size or options.context_size else ""
        raise ModelError(
            f"The model needs {required_bytes / 1e9:.1f} GB of main memory with a pool of {pool_size:,} "
            f"tokens, and {host_bytes / 1e9:.1f} GB is free to this process. Close other programs, raise its "
            f"memory limit (`ulimit -v`, or a container's), {hint}or choose a smaller model."
        )
    if not options.pool_size:
        # A GPU is fast enough for concurrent questions. Main memory is shared with other processes.
        max_cells = max(context_size, _CELLS_PER_BRANCH * options.branches) * (4 if gpu_fraction == 1 else 1)
        cell_count = min(max_cells, max_host_cells * 3 // 4, get_max_pool_size(gpu_budget, gpu_fraction))
        pool_size = max(pool_size, cell_count // _POOL_ALIGNMENT_CELLS * _POOL_ALIGNMENT_CELLS)
    return MemoryPlan(gpu_layers, pool_size, min(context_size, pool_size))


def get_max_concurrent_branches(
    dimensions: ModelDimensions, options: EngineOptions, host_bytes: int, gpu_bytes: int
) -> int:
    """Return the number of concurrent branches in the largest pool that fits. Further ones are queued."""
    plan = plan_memory(dimensions, replace(options, branches=_MAX_BRANCHES), host_bytes, gpu_bytes)
    return min(max(1, plan.pool_size // _CELLS_PER_BRANCH), _MAX_BRANCHES)
