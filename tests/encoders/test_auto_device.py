"""When `device="auto"` moves an encoder to the GPU, and when it falls back to the CPU."""

import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest

from localthought.errors import ModelError
from localthought.library.encoders import Embedder, Reranker, models
from localthought.system import hardware
lazy from localthought.library.encoders.torch_runtime import SentenceTransformersRuntime

TEXTS = ["The roof leaks.", "Rent is due in May.", "Notice takes three months."]


@pytest.fixture
def gpu_runtime_class(monkeypatch):
    """A mock of the torch runtime, on a machine that reports a GPU and has a threshold of 4 inputs."""
    monkeypatch.setattr(models, "_GPU_THRESHOLD_INPUTS_PER_CORE", 4 / hardware.count_usable_cores())
    monkeypatch.setattr(models.shutil, "which", lambda name: name)
    monkeypatch.setattr(hardware, "get_free_gpu_memory", lambda: 2 << 30)
    monkeypatch.setattr(models, "SentenceTransformersRuntime", runtime_class := Mock())
    return runtime_class


def test_reranker_moves_to_gpu_after_threshold(reranker_directory, cache_directory, gpu_runtime_class):
    reranker = Reranker(reranker_directory, cache_directory, device="auto")
    pairs = [("rent", text) for text in TEXTS]

    assert reranker.score(pairs).argmax() == 1
    gpu_runtime_class.assert_not_called()
    for _ in range(2):
        assert reranker.score(pairs) is gpu_runtime_class.return_value.score.return_value
    gpu_runtime_class.assert_called_once_with(reranker_directory, "reranker", "cuda")


@pytest.mark.parametrize(("device", "free_bytes"), [("auto", 0), ("auto", 500 << 20), ("cpu", 2 << 30)])
def test_gpu_is_unused_if_absent_full_or_not_requested(
    embedder_directory, cache_directory, gpu_runtime_class, monkeypatch, device, free_bytes
):
    monkeypatch.setattr(hardware, "get_free_gpu_memory", lambda: free_bytes)
    assert len(Embedder(embedder_directory, cache_directory, device=device).embed_passages(TEXTS * 2)) == 6
    gpu_runtime_class.assert_not_called()


@pytest.mark.parametrize("stage", ["loading", "encoding"])
def test_gpu_failure_falls_back_to_cpu_with_one_note(
    embedder, embedder_directory, cache_directory, gpu_runtime_class, stage
):
    expected = embedder.embed_passages(TEXTS * 2)
    if stage == "loading":
        gpu_runtime_class.side_effect = OSError("CUDA failure")
    else:
        gpu_runtime_class.return_value.embed.side_effect = ModelError("CUDA failure")
    auto_embedder = Embedder(
        embedder_directory, cache_directory, device="auto", reporter=(reporter := Mock())
    )

    for _ in range(2):
        assert np.array_equal(auto_embedder.embed_passages(TEXTS * 2), expected)
    reporter.report_message.assert_called_once_with(
        "The embedder cannot use the GPU, and continues on the CPU: CUDA failure"
    )


def test_cold_query_imports_neither_torch_nor_llama_cpp(embedder, embedder_directory, cache_directory):
    embedder.load()
    program = """
import pathlib, sys
from localthought.library.encoders import Embedder
Embedder(*map(pathlib.Path, sys.argv[1:]), device="auto").embed_queries(["roof"])
assert not {"torch", "llama_cpp"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program, embedder_directory, cache_directory], check=True)


def test_torch_without_usable_gpu_falls_back_to_cpu(
    embedder, embedder_directory, cache_directory, gpu_runtime_class
):
    gpu_runtime_class.side_effect = lambda directory, kind, _: SentenceTransformersRuntime(
        directory, kind, "cuda:99"
    )
    expected, reporter = embedder.embed_passages(TEXTS * 2), Mock()
    auto_embedder = Embedder(embedder_directory, cache_directory, device="auto", reporter=reporter)

    assert np.array_equal(auto_embedder.embed_passages(TEXTS * 2), expected)
    assert "cannot use the GPU" in reporter.report_message.call_args.args[0]
