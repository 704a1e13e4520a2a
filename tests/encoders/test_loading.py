import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from localthought.errors import ModelError
from localthought.library.encoders import Embedder, Reranker, conversion
from localthought.progress import Reporter

ENCODE_SCRIPT = """
import sys
from pathlib import Path
from localthought.library.encoders import Embedder, Reranker

embedder, reranker, cache = map(Path, sys.argv[1:])
Embedder(embedder, cache).embed_passages(["a confidential text"])
Reranker(reranker, cache).score([("a question", "a confidential text")])
print(*{"torch", "transformers", "sentence_transformers"} & sys.modules.keys())
"""


class RecordingReporter(Reporter):
    def __init__(self):
        self.notes = []

    def note(self, text):
        self.notes.append(text)


def run_encode_script(*directories):
    return subprocess.run([sys.executable, "-c", ENCODE_SCRIPT, *directories], capture_output=True, text=True)


def test_first_use_does_not_import_torch(
    embedder, embedder_directory, reranker_directory, cache_directory, tmp_path
):
    embedder.load()
    for converted in cache_directory.glob(f"embedder-{embedder.fingerprint[:16]}*/"):
        shutil.copytree(converted, tmp_path / converted.name)

    result = run_encode_script(embedder_directory, reranker_directory, tmp_path)

    assert (result.returncode, result.stdout.strip()) == (0, "")
    assert [line.split()[:3] for line in result.stderr.splitlines()] == [["Preparing", "the", "reranker"]]


def test_conversion_subprocess_failure_raises_model_error(embedder_directory, reranker_directory, tmp_path):
    (tmp_path / "cache").touch()
    stderr = run_encode_script(embedder_directory, reranker_directory, tmp_path / "cache").stderr
    assert f"ModelError: Cannot load the embedder in {embedder_directory}" in stderr


def test_concurrent_loading_does_not_deadlock(embedder_directory, cache_directory):
    embedder = Embedder(embedder_directory, cache_directory)
    waiter_thread = threading.Thread(target=lambda: embedder.fingerprint, daemon=True)

    def load_with_waiter():
        with embedder._guard_loading():
            waiter_thread.start()
            waiter_thread.join(0.1)
            embedder.load()

    loader_thread = threading.Thread(target=load_with_waiter, daemon=True)
    loader_thread.start()
    loader_thread.join(120)
    assert not loader_thread.is_alive()


def test_identical_models_are_converted_once(embedder_directory, copy_embedder, tmp_path):
    reporter = RecordingReporter()
    embedders = [
        Embedder(directory, tmp_path / "cache", reporter=reporter)
        for directory in (embedder_directory, copy_embedder())
    ]

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(Embedder.load, embedders))

    assert len(reporter.notes) == 1
    if os.name == "posix":
        assert (tmp_path / "cache").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("corrupt_file", ["*/ctranslate2/model.bin", "*/manifest.json", "fingerprints/*"])
def test_corrupt_cache_is_rebuilt(embedder_directory, tmp_path, corrupt_file):
    expected = Embedder(embedder_directory, tmp_path).embed_queries(["roof"])
    (file,) = tmp_path.glob(corrupt_file)
    os.truncate(file, file.stat().st_size // 2)

    assert np.array_equal(Embedder(embedder_directory, tmp_path).embed_queries(["roof"]), expected)


@pytest.mark.parametrize(
    ("error", "expected_error"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError("No space left"), ModelError)],
)
def test_interrupted_conversion_is_repeated(embedder_directory, tmp_path, monkeypatch, error, expected_error):
    def raise_error(*_):
        raise error

    with monkeypatch.context() as patch, pytest.raises(expected_error):
        patch.setattr(conversion, "is_within_tolerance", raise_error)
        Embedder(embedder_directory, tmp_path).load()

    reporter = RecordingReporter()
    Embedder(embedder_directory, tmp_path, reporter=reporter).load()
    assert [text.split()[0] for text in reporter.notes] == ["Preparing"]


def test_fingerprint_depends_on_weights_not_path(embedder, copy_embedder, cache_directory):
    directory = copy_embedder()
    (directory / "README.md").write_text("A copy.")
    assert Embedder(directory, cache_directory).fingerprint == embedder.fingerprint

    with (directory / "model.safetensors").open("r+b") as weights:
        weights.seek(-4, os.SEEK_END)
        weights.write(bytes(4))
    assert Embedder(directory, cache_directory).fingerprint != embedder.fingerprint


def test_fingerprint_is_stable_across_releases(tmp_path):
    (tmp_path / "1_Pooling").mkdir()
    for name in ("model.safetensors", "config.json", "tokenizer.json", "1_Pooling/config.json"):
        (tmp_path / name).write_text(name)

    assert Embedder(tmp_path, tmp_path / "cache").fingerprint.startswith("9f4b2f99f04066be1e18889da968e8bd")


def test_wrong_model_kind_is_rejected(embedder_directory, reranker_directory, cache_directory):
    with pytest.raises(ModelError, match="must name a cross-encoder"):
        Reranker(embedder_directory, cache_directory).load()
    with pytest.raises(ModelError, match="must name an embedding model"):
        Embedder(reranker_directory, cache_directory).load()


@pytest.mark.parametrize("corrupt_file", ["model.safetensors", "config.json", "tokenizer.json"])
def test_corrupt_model_error_names_directory(copy_embedder, cache_directory, corrupt_file):
    directory = copy_embedder()
    os.truncate(directory / corrupt_file, 100)

    with pytest.raises(ModelError, match="Cannot load the embedder") as error_info:
        Embedder(directory, cache_directory).embed_queries(["roof"])
    assert str(directory) in str(error_info.value)


def test_empty_model_directory_is_rejected(tmp_path):
    with pytest.raises(ModelError, match="neither weights nor a configuration"):
        Embedder(tmp_path, tmp_path).load()


@pytest.mark.parametrize("device", ["cuda:99", "gpu"])
def test_unavailable_device_is_rejected(embedder_directory, cache_directory, device):
    with pytest.raises(ModelError, match="set encoder_device to cpu"):
        Embedder(embedder_directory, cache_directory, device=device).load()


def test_custom_model_code_is_not_executed(copy_embedder, cache_directory):
    directory = copy_embedder()
    (directory / "custom.py").write_text(
        f"open({str(directory / 'executed')!r}, 'w').close()\nclass Module: ..."
    )
    (directory / "modules.json").write_text('[{"idx": 0, "name": "0", "path": "", "type": "custom.Module"}]')

    with pytest.raises(ModelError, match="Cannot load the embedder"):
        Embedder(directory, cache_directory).load()
    assert not (directory / "executed").exists()
