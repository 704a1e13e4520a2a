import asyncio
from contextlib import ExitStack

import pytest

from localthought.engine import Message, Prompt, SamplingParams
from localthought.pipeline.resources import find_model, open_model
from localthought.settings import Settings
from tests.evaluation.fakes import RecordingReporter
from tests.remote.mock_server import MockServer


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("localthought.engine.remote.errors.RETRY_DELAYS_SECONDS", (0, 0, 0))
    with MockServer() as server:
        yield server


@pytest.fixture
def reporter():
    return RecordingReporter()


@pytest.fixture
def open_remote_model(server, reporter):
    with ExitStack() as stack:

        def open_with_settings(**overrides):
            settings = Settings.load(**{"server": server.url} | overrides)
            return stack.enter_context(open_model(find_model(settings, reporter), settings, reporter))

        yield open_with_settings


@pytest.fixture
def generate_reply(open_remote_model):
    """Also asserts that the streamed chunks concatenate to the reply."""

    def generate_and_check(reply_start="", *, model=None, question="Why?", max_tokens=50, **sampling):
        prompt, chunks = Prompt([Message("user", question)], reply_start), []
        call = (model or open_remote_model()).generate(
            prompt, SamplingParams(max_tokens, **sampling), chunks.append
        )
        reply = asyncio.run(call)
        assert "".join(chunks) == reply.text
        return reply

    return generate_and_check
