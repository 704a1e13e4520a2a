"""Invalid files, invalid batches and hardware detection. An abort in llama.cpp would kill pytest."""

import os
import random
import sys

import pytest

from localthought.engine.backend import SequenceInput
from localthought.engine.llama_backend import LlamaBackend
from localthought.engine.loading import load_engine
from localthought.engine.weights import Weights, read_model_dimensions
from localthought.errors import ModelError
from localthought.system import hardware, llama_library
from scripts.benchmarks.random_gguf import RandomModelSpec, build_word_vocabulary, write_model


@pytest.fixture
def model_path(tmp_path):
    return write_model(tmp_path / "tiny.gguf", RandomModelSpec(), build_word_vocabulary(400))


@pytest.mark.parametrize(
    ("corrupt_bytes", "message"),
    [
        (lambda data: b"", "truncated or corrupt"),
        (lambda data: b"<html>" + data, "truncated or corrupt"),
        (lambda data: data.replace(b"llama", b"llamb"), "does not support the model type.*'llamb'"),
        (lambda data: b"GGUF\1" + data[5:], "does not support the model type.*GGUFv1"),
    ],
)
def test_invalid_file_error_reports_cause(model_path, corrupt_bytes, message):
    model_path.write_bytes(corrupt_bytes(model_path.read_bytes()))
    with pytest.raises(ModelError, match=message), load_engine(model_path, template="chatml"):
        pass


def test_truncated_file_is_rejected_when_header_is_read(model_path):
    data = model_path.read_bytes()
    for length in [*random.Random(0).sample(range(12_000), 40), len(data) // 2, len(data) - 1]:
        model_path.write_bytes(data[:length])
        with pytest.raises(ModelError, match=r"tiny\.gguf, as it is truncated.*copy it again"):
            read_model_dimensions(model_path)


@pytest.mark.parametrize("metadata", [{"llama.attention.causal": False}, {"tokenizer.ggml.model": "none"}])
def test_non_generative_model_is_rejected(tmp_path, metadata):
    path = write_model(tmp_path / "embedder.gguf", RandomModelSpec(), build_word_vocabulary(400), metadata)
    with pytest.raises(ModelError, match=r"embedder\.gguf"), load_engine(path, template="chatml"):
        pass


@pytest.mark.parametrize(
    "inputs",
    [
        [],
        [SequenceInput(0, 0, [5] * 513, 1)],
        [SequenceInput(0, 0, [5] * 200, 200)],
        [SequenceInput(300, 0, [5], 1)],
        [SequenceInput(-1, 0, [5], 1)],
        [SequenceInput(0, 0, [10**6], 1)],
        [SequenceInput(0, 0, [5], 1), SequenceInput(0, 7, [5], 1)],
    ],
)
def test_invalid_batch_raises_and_backend_stays_usable(model_path, inputs):
    with Weights(model_path) as weights, LlamaBackend(weights, 1024, threads=1) as backend:
        with pytest.raises(ModelError):
            backend.decode_batch(inputs)
        assert len(backend.decode_batch([SequenceInput(0, 0, [5, 6], 2)])) == 2
    with pytest.raises(ModelError, match="closed"):
        backend.decode_batch([SequenceInput(0, 2, [5], 1)])


@pytest.mark.skipif(sys.platform == "win32", reason="the fake nvidia-smi is a shell script")
def test_cpu_build_with_nvidia_gpu_logs_build_command(model_path, tmp_path, monkeypatch, caplog):
    script_path = tmp_path / "nvidia-smi"
    script_path.write_text("#!/bin/sh\necho NVIDIA GeForce RTX 4090\n")
    script_path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(llama_library.load_llama(), "llama_supports_gpu_offload", lambda: False)

    with load_engine(model_path, template="chatml"):
        pass

    assert "RTX 4090, but llama.cpp was built for the CPU only" in caplog.text
    assert "-DGGML_CUDA=on" in caplog.text
    assert "llama-cpp-python==" + sys.modules["llama_cpp"].__version__ in caplog.text


def test_cgroup_limits_cap_cores_and_memory(tmp_path, monkeypatch):
    (tmp_path / "cgroup").write_text("0::/outer/inner\n")
    (tmp_path / "outer" / "inner").mkdir(parents=True)
    (tmp_path / "outer" / "inner" / "cpu.max").write_text("max 100000\n")
    (tmp_path / "outer" / "cpu.max").write_text("350000 100000\n")
    (tmp_path / "outer" / "memory.max").write_text("5000\n")
    (tmp_path / "outer" / "memory.stat").write_text("anon 1000\nfile 3000\n")
    monkeypatch.setattr(hardware, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(hardware, "_PROC_CGROUP_PATH", tmp_path / "cgroup")
    monkeypatch.setattr(hardware.psutil, "cpu_count", lambda logical=True: 64)
    monkeypatch.setattr(hardware.psutil.Process, "cpu_affinity", lambda _: list(range(8)), raising=False)
    assert (hardware.count_usable_cores(), hardware.get_free_memory()) == (3, 4000)

    (tmp_path / "outer" / "cpu.max").unlink()
    assert hardware.count_usable_cores() == 8
