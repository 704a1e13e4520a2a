"""Tests against a real llama-server on loopback. The local engine on the same GGUF is the reference."""

import asyncio
import itertools
import json
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import replace

import httpx2
import pytest

from localthought import Reasoner
from localthought.engine import Message, Prompt, SamplingParams
from localthought.engine.loading import load_engine
from localthought.engine.memory_plan import EngineOptions
from localthought.engine.remote.model import RemoteModel
from localthought.errors import ContextError, ModelError
from localthought.methods import METHODS
from localthought.pipeline.resources import find_model, open_model
from localthought.system import hardware
from localthought.system.concurrency import together
from tests.evaluation.fakes import RecordingReporter

API_KEY = "key-of-the-test-server"
CONTEXT_SIZE = 1536
CONTEXT_TEXT = "The gate code is 4711.\n\nThe warehouse is in Tilbury."
FRANCE_PROMPT = Prompt([Message("user", "What is the capital of France?")])


@pytest.fixture(scope="module")
def server_url(smollm2, tmp_path_factory):
    if not (executable := shutil.which("llama-server")):
        pytest.skip("llama-server is not on the PATH")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    log_path = tmp_path_factory.mktemp("llama-server") / "log"
    command = [
        executable,
        "--model",
        smollm2,
        "--alias",
        "small",
        "--api-key",
        API_KEY,
        "--no-warmup",
        "--offline",
    ]
    command += [
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--ctx-size",
        CONTEXT_SIZE,
        "--parallel",
        4,
        "--kv-unified",
    ]
    command += ["--threads", min(2, hardware.count_usable_cores())]
    with (
        log_path.open("w") as log_file,
        subprocess.Popen(list(map(str, command)), stdout=log_file, stderr=log_file) as server,
    ):
        try:
            while not is_healthy(port):
                assert server.poll() is None, log_path.read_text()
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def is_healthy(port):
    try:
        return httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    except httpx2.TransportError:
        return False


@pytest.fixture
def model(server_url, shared_settings):
    settings, reporter = replace(shared_settings, server=server_url, server_key=API_KEY), RecordingReporter()
    with open_model(find_model(settings, reporter), settings, reporter) as model:
        yield model
    assert reporter.text == ""


@pytest.fixture(scope="module")
def engine(server_url, smollm2):
    with load_engine(smollm2, options=EngineOptions(context_size=1024)) as engine:
        yield engine


@pytest.mark.parametrize("reply_start", ["", "The capital of France is", "Short answer:"])
def test_reply_and_token_counts_match_local_engine(model, engine, reply_start):
    prompt, sampling, chunks = (
        replace(FRANCE_PROMPT, reply_start=reply_start),
        SamplingParams(12, stop=["."]),
        [],
    )

    reply = asyncio.run(model.generate(prompt, sampling, chunks.append))

    expected = asyncio.run(engine.generate(prompt, sampling))
    assert (reply.text, reply.finish_reason) == (expected.text, "stop")
    assert "".join(chunks) == reply.text
    assert "Paris" in reply.text
    assert reply.usage.prompt_tokens == expected.usage.prompt_tokens <= model.count_tokens(prompt)


@pytest.mark.parametrize(
    ("question", "reply_start", "labels"),
    [
        ("Is Paris in France? Reply Yes or No.", "", ["Yes", "No"]),
        ("Is the sun cold? Reply Yes or No.", "Answer:", ["Yes", "No"]),
        ("What is one and two?", "1 + 2 =", ["1", "2", "3", "4"]),
    ],
)
def test_choose_matches_local_engine(model, engine, question, reply_start, labels):
    prompt = Prompt([Message("user", question)], reply_start)

    choice = asyncio.run(model.choose(prompt, labels))

    assert choice.probabilities == pytest.approx(
        asyncio.run(engine.choose(prompt, labels)).probabilities, abs=0.06
    )


def test_concurrent_requests_interleave_with_distinct_seeds(model):
    prompt, chunk_seeds = Prompt([Message("user", "Tell a long story.")]), []

    def generate_story(seed):
        return model.generate(
            prompt, SamplingParams(24, 1.0, seed=7 << 32 | seed), lambda _: chunk_seeds.append(seed)
        )

    replies = asyncio.run(together(map(generate_story, range(4))))

    assert len({reply.text for reply in replies}) == 4
    assert sum(a != b for a, b in itertools.pairwise(chunk_seeds)) > 3


def test_aborted_reply_has_server_token_counts(model):
    prompt = Prompt([Message("user", "Tell a very long story.")])
    first_reply = asyncio.run(model.generate(prompt, SamplingParams(2)))

    reply = asyncio.run(model.generate(prompt, SamplingParams(500), lambda chunk: True))

    assert (first_reply.finish_reason, reply.finish_reason) == ("length", "stop")
    assert first_reply.text.startswith(reply.text)
    assert reply.usage.prompt_tokens == first_reply.usage.prompt_tokens
    assert reply.usage.cached_tokens >= first_reply.usage.prompt_tokens - 1
    assert 1 <= reply.usage.generated_tokens <= 2


def test_context_size_is_discovered_and_overflow_raises(model):
    assert model.context_size == CONTEXT_SIZE
    model.context_size = 100_000
    with pytest.raises(ContextError, match=f"{CONTEXT_SIZE} tokens"):
        asyncio.run(model.generate(Prompt([Message("user", "7" * CONTEXT_SIZE)]), SamplingParams(4)))


def test_invalid_api_key_error_names_variable(server_url):
    with pytest.raises(ModelError, match=r"401.*LOCALTHOUGHT_SERVER_KEY"):
        Reasoner(server=server_url, server_key="wrong").ask("Why?", "io")


@pytest.mark.parametrize("method", METHODS)
def test_every_method_answers(server_url, method, monkeypatch):
    monkeypatch.setattr(RemoteModel, "_get_reply_budget", lambda *_: 10)  # Short replies keep the test fast.
    options = {"branches": 2, "rounds": 1, "beam": 1, "short": True, "exhaustive": True, "abstain": False}
    with Reasoner(server=server_url, server_key=API_KEY, **options) as reasoner:
        answer = reasoner.ask(
            "What is the gate code?", method, context=None if method == "io" else CONTEXT_TEXT
        )

    assert (answer.model, answer.method) == ("small", method)
    assert answer.text == answer.trace[-1].text != ""
    assert answer.stats.prompt_tokens > answer.stats.cached_tokens
    assert answer.stats.generated_tokens > 0


def test_ask_needs_no_local_model_or_llama_cpp(server_url, home, monkeypatch):
    monkeypatch.setenv("LOCALTHOUGHT_MODELS_DIR", str(home / "models"))
    monkeypatch.setenv("LOCALTHOUGHT_SERVER_KEY", API_KEY)
    arguments = [
        "ask",
        FRANCE_PROMPT.messages[0].content,
        "--method",
        "io",
        "--server",
        server_url,
        "--offline",
        "--json",
    ]

    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "localthought", *arguments], capture_output=True, text=True
    )

    assert "Paris" in json.loads(result.stdout)["answer"]
    assert "engine.remote.model" in result.stderr
    assert "llama_cpp" not in result.stderr
    assert not (home / "models").exists()
