from contextlib import contextmanager

import pytest

from localthought.catalog import Catalog
from localthought.progress import Reporter
from localthought.settings import Settings
from localthought.system import hardware
from scripts.benchmarks.random_gguf import RandomModelSpec, build_word_vocabulary, write_model
from tests.catalog import checkpoints
from tests.catalog.mock_hub import MockHub


class RecordingReporter(Reporter):
    def __init__(self):
        self.messages, self.tasks = [], []

    def report_message(self, text):
        self.messages.append(text)

    @contextmanager
    def track_progress(self, label, total, unit):
        increments = []
        self.tasks.append((total, increments))
        yield increments.append


@pytest.fixture
def models_dir(home, monkeypatch):
    """An empty models directory that replaces the shared one."""
    directory = home / "my modèles {}"
    monkeypatch.setenv("LOCALTHOUGHT_MODELS_DIR", str(directory))
    return directory


@pytest.fixture
def reporter():
    return RecordingReporter()


@pytest.fixture
def hub(monkeypatch):
    server = MockHub()
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr("localthought.catalog.hub._RETRY_DELAYS_SECONDS", (0, 0))
    yield server
    server.close()


@pytest.fixture
def catalog(models_dir, reporter, hub):
    return Catalog(Settings.load(), reporter)


@pytest.fixture
def machine(monkeypatch):
    """A function that sets the free gigabytes of main memory and of each GPU."""

    def set_memory(main_gb, *gpu_gb):
        gpus = [hardware.Gpu("GPU", int(free_gb * 1e9), int(free_gb * 1e9)) for free_gb in gpu_gb]
        monkeypatch.setattr(hardware, "get_free_memory", lambda: int(main_gb * 1e9))
        monkeypatch.setattr(hardware, "list_gpus", lambda: gpus)

    return set_memory


@pytest.fixture(scope="session")
def tiny_gguf(tmp_path_factory):
    """The bytes of a chat model with random weights."""
    metadata = {
        "tokenizer.chat_template": "{% for m in messages %}[{{ m.role }}] {{ m.content }}{% endfor %}"
    }
    path = tmp_path_factory.mktemp("gguf") / "tiny.gguf"
    return write_model(path, RandomModelSpec(), build_word_vocabulary(400), metadata).read_bytes()


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    """A sharded checkpoint with random weights and a SentencePiece tokenizer. Copy it before modifying it."""
    directory = tmp_path_factory.mktemp("checkpoint") / "tiny"
    checkpoints.save_random_model(directory, max_shard_size="100KB")
    checkpoints.save_sentencepiece_tokenizer(directory)
    return directory
