"""Loads a GGUF file as an `Engine` that is sized to the available memory."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from localthought.engine.chat_template import ChatTemplate, load_template_source
from localthought.engine.kernels import get_step_cost, should_repack_weights
from localthought.engine.llama_backend import LlamaBackend
from localthought.engine.local import Engine
from localthought.engine.memory_plan import EngineOptions, MemoryPlan, ModelDimensions, plan_memory
from localthought.engine.prompt_encoder import PromptEncoder
from localthought.engine.scheduler import Scheduler
from localthought.engine.speculation import Drafter
from localthought.engine.vocabulary import Vocabulary
from localthought.engine.weights import Weights, read_model_dimensions
from localthought.progress import Reporter
from localthought.system import hardware


def plan_model_memory(
    dimensions: ModelDimensions, options: EngineOptions, gpu_bytes: int, reporter: Reporter
) -> MemoryPlan:
    plan = plan_memory(dimensions, options, hardware.get_free_memory(), gpu_bytes)
    if gpu_bytes and options.gpu_layers is None and plan.gpu_layers <= dimensions.layer_count:
        reporter.report_message(
            f"{plan.gpu_layers} of {dimensions.layer_count + 1} layers fit in the GPU's free memory. "
            "The rest run on the CPU, more slowly."
        )
    if options.context_size and plan.context_size < options.context_size:
        reporter.report_message(
            f"The context is {plan.context_size:,} tokens, the limit of the model or the KV pool."
        )
    return plan


@contextmanager
def load_engine(
    path: Path,
    *,
    template: str | None = None,
    options: EngineOptions | None = None,
    threads: int | None = None,
    gpu_bytes: int | None = None,
    speculate: bool = True,
    reporter: Reporter | None = None,
) -> Iterator[Engine]:
    """`gpu_bytes` is the GPU memory budget. The default is all free GPU memory."""
    options, reporter = options or EngineOptions(), reporter or Reporter()
    if options.gpu_layers != 0 and (gpu_name := hardware.find_unused_nvidia_gpu()):
        command = hardware.CUDA_BUILD_COMMAND.format(python=shlex.quote(sys.executable))
        reporter.report_message(
            f"This machine has a GPU, {gpu_name}, but llama.cpp was built for the CPU only. "
            f"To use the GPU, install the CUDA toolkit and run:\n  {command}"
        )
    if gpu_bytes is None:
        gpu_bytes = hardware.get_free_gpu_memory()
    dimensions = read_model_dimensions(path)
    plan = plan_model_memory(dimensions, options, gpu_bytes, reporter)
    threads, cpu_features = threads or hardware.count_usable_cores(), hardware.list_build_cpu_features()
    repack = plan.gpu_layers <= dimensions.layer_count and should_repack_weights(
        dimensions.file_type, cpu_features
    )

    with Weights(path, plan.gpu_layers, repack=repack) as weights:
        vocabulary = Vocabulary(weights.handle)
        source = load_template_source(template, weights.chat_template, path)
        encoder = PromptEncoder(vocabulary, ChatTemplate(source, vocabulary.bos_text, vocabulary.eos_text))
        cost = get_step_cost(dimensions.file_type, cpu_features, threads, on_gpu=plan.gpu_layers > 0)
        with LlamaBackend(weights, plan.pool_size, threads) as backend:
            yield Engine(Scheduler(backend, Drafter(cost) if speculate else None), encoder, plan.context_size)
