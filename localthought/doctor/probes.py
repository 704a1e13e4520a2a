"""Queries llama.cpp in child processes, so that a native crash becomes a ModelError."""

import sys
from dataclasses import dataclass
from pathlib import Path

lazy import llama_cpp

from localthought.engine.memory_plan import ModelDimensions
from localthought.engine.weights import Weights, read_model_dimensions
from localthought.errors import ModelError
from localthought.system import hardware, llama_library
from localthought.system.subprocesses import run_in_subprocess


@dataclass(frozen=True)
class LlamaBuildInfo:
    version: str
    backends: list[str]
    cpu_features: list[str]
    gpus: list[hardware.Gpu]
    unused_gpu: str | None


@dataclass(frozen=True)
class ModelHeader:
    dimensions: ModelDimensions
    chat_template: str | None
    max_branches: int = sys.maxsize


def probe_build() -> LlamaBuildInfo | ModelError:
    try:
        return run_in_subprocess(read_build_info)
    except ModelError as error:
        return error


def probe_model_header(path: Path) -> ModelHeader:
    return run_in_subprocess(_read_model_header, path)


def read_build_info() -> LlamaBuildInfo:
    backends, gpus = llama_library.list_backends(), hardware.list_gpus()
    features = hardware.list_build_cpu_features()
    return LlamaBuildInfo(llama_cpp.__version__, backends, features, gpus, hardware.find_unused_nvidia_gpu())


def _read_model_header(path: Path) -> ModelHeader:
    dimensions = read_model_dimensions(path)
    with Weights(path, metadata_only=True) as weights:
        # The scheduler reserves one sequence.
        return ModelHeader(dimensions, weights.chat_template, weights.max_sequences - 1)
