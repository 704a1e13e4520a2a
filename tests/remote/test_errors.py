"""Retries, timeouts, concurrency limits, rejected requests and malformed responses."""

import asyncio
import threading
import time
from email.utils import formatdate

import pytest

from localthought.engine import Message, Prompt, SamplingParams
from localthought.errors import ContextError, ModelError
from localthought.pipeline.resources import find_model, open_model
from localthought.settings import Settings
from localthought.system.concurrency import together
from tests.remote.mock_server import (
    DISCONNECT,
    HANG,
    HttpResponse,
    build_completion,
    build_delta,
    build_error,
    build_stream,
)

PROMPT = Prompt([Message("user", "Why?")])
TIMEOUT_SECONDS = 30


@pytest.mark.parametrize(
    "failure",
    [
        build_error(429, "busy"),
        build_error(503, "loading"),
        [DISCONNECT],
        [build_delta()],
        [{"error": {"message": "out of memory"}}],
    ],
)
def test_transient_error_is_retried_up_to_limit(server, generate_reply, failure):
    server.responses = [failure, failure, build_stream("Fine.")]
    assert generate_reply().text == "Fine."

    server.responses, server.request_bodies = [failure], []
    with pytest.raises(ModelError, match=f"{server.url}.*All 4 attempts failed"):
        generate_reply()
    assert len(server.request_bodies) == 4


def test_retry_after_delays_retry(server, generate_reply):
    server.responses = [build_error(429, "busy", Retry_After=0.3), build_stream("Fine.")]
    start_time = time.monotonic()
    assert generate_reply().text == "Fine."
    assert time.monotonic() - start_time >= 0.3


@pytest.mark.parametrize("get_header", [lambda: 3600, lambda: formatdate(time.time() + 3600, usegmt=True)])
def test_long_retry_after_raises_without_retry(server, generate_reply, get_header):
    server.responses = [build_error(429, "quota", Retry_After=get_header())]
    with pytest.raises(ModelError, match=r"quota.*Retry-After is 3,[56]\d\d seconds"):
        generate_reply()
    assert len(server.request_bodies) == 1


def test_interrupted_stream_is_resumed(server, generate_reply):
    server.responses = [[build_delta(" One"), build_delta(" two"), DISCONNECT], build_stream(" three")]

    reply = generate_reply("Count:", max_tokens=10)

    assert (reply.text, reply.usage.generated_tokens) == (" One two three", 3)
    assert server.request_bodies[1]["messages"][-1] == {"role": "assistant", "content": "Count: One two"}
    assert server.request_bodies[1]["max_tokens"] == 8


def test_interrupted_stream_raises_without_continuation_support(server, open_remote_model):
    server.set_models(owned_by="someone")
    server.responses, chunks = [[build_delta("One"), DISCONNECT], build_completion("Yes")], []

    with pytest.raises(ModelError, match="cannot resume a partial reply"):
        asyncio.run(open_remote_model().generate(PROMPT, SamplingParams(9), chunks.append))

    assert chunks == ["One"]


def test_disconnect_after_finish_reason_is_ignored(server, generate_reply):
    server.responses = [[build_delta("Fine.", "stop"), DISCONNECT]]
    assert (generate_reply().text, len(server.request_bodies)) == ("Fine.", 1)


def test_read_timeout_is_not_retried(server, reporter, generate_reply):
    server.responses = [[build_delta("One"), HANG]]
    model = open_model(
        find_model(Settings.load(server=server.url), reporter), Settings.load(server_timeout=1), reporter
    )
    with pytest.raises(ModelError, match=r"timed out after 1 s.*server_timeout"):
        generate_reply(model=model)
    assert len(server.request_bodies) <= 1


@pytest.mark.parametrize("trigger", ["cancel", "on_text", "stop"])
def test_aborted_reply_closes_request_and_releases_slot(server, open_remote_model, trigger):
    server.responses = [[build_delta("One;"), build_delta(" two"), HANG], build_stream("Fine.")]
    model = open_remote_model(server_requests=1)

    async def abort_then_generate():
        sampling = SamplingParams(9, stop=[";"] if trigger == "stop" else [])
        task = asyncio.create_task(model.generate(PROMPT, sampling, lambda _: trigger == "on_text"))
        if trigger == "cancel":
            await asyncio.to_thread(server.hang_started.wait, TIMEOUT_SECONDS)
            task.cancel()
        else:
            assert (await task).text == {"stop": "One", "on_text": "One;"}[trigger]
        assert await asyncio.to_thread(server.client_disconnected.wait, TIMEOUT_SECONDS)
        return await model.generate(PROMPT, SamplingParams(9))

    assert asyncio.run(abort_then_generate()).text == "Fine."


def test_concurrent_requests_are_limited_and_reuse_connections(server, open_remote_model):
    barrier, model = threading.Barrier(3, timeout=TIMEOUT_SECONDS), open_remote_model(server_requests=3)

    def respond_after_barrier(body):
        barrier.wait()
        return build_stream(str(body["max_tokens"]))

    server.responses = [respond_after_barrier]
    start_time = time.perf_counter()
    replies = asyncio.run(
        together(model.generate(PROMPT, SamplingParams(max_tokens)) for max_tokens in range(1, 13))
    )

    assert [reply.text for reply in replies] == [str(max_tokens) for max_tokens in range(1, 13)]
    assert len(server.client_ports) == 3
    assert 0 < sum(reply.usage.seconds for reply in replies) <= time.perf_counter() - start_time


def test_full_kv_cache_serializes_requests(server, open_remote_model):
    barrier, lock = threading.Barrier(3, timeout=TIMEOUT_SECONDS), threading.Lock()

    def respond_cache_full(_):
        barrier.wait()
        return build_error(500, "Context size has been exceeded.")

    def respond_exclusively(_):
        if not lock.acquire(blocking=False):
            return build_error(400, "concurrent request")
        time.sleep(0.02)
        lock.release()
        return build_stream("Fine.")

    server.responses, model = [respond_cache_full] * 3 + [respond_exclusively], open_remote_model()
    replies = asyncio.run(together(model.generate(PROMPT, SamplingParams(3000)) for _ in range(3)))

    assert [reply.text for reply in replies] == ["Fine."] * 3


@pytest.mark.parametrize(
    "rejection",
    [
        build_error(400, "This model's maximum context length is 4096 tokens. However, you requested 5000."),
        HttpResponse(
            400, {"object": "error", "message": "The input is longer than the model's context length."}
        ),
        HttpResponse(400, {"error": {"message": "Too long.", "code": "context_length_exceeded"}}),
        [{"error": {"code": 400, "message": "request exceeds the available context size"}}],
    ],
)
def test_context_overflow_raises_without_retry(server, generate_reply, rejection):
    server.responses = [rejection]
    with pytest.raises(ContextError, match="--context-size"):
        generate_reply()
    assert len(server.request_bodies) == 1


def test_context_size_rejects_long_prompt_and_clamps_max_tokens(server, generate_reply):
    with pytest.raises(ContextError, match="4,096"):
        generate_reply(question="7" * 4096)
    generate_reply(question="7" * 4000, max_tokens=500)
    assert [0 < body["max_tokens"] < 96 for body in server.request_bodies] == [True]


def test_rejected_field_is_omitted_from_later_requests(server, open_remote_model, generate_reply):
    rejection = build_error(400, "The min_p parameter is not supported with speculative decoding.")
    server.responses, model = (
        [lambda body: rejection if "min_p" in body else build_stream("Fine.")],
        open_remote_model(),
    )

    assert [generate_reply(model=model, temperature=1).text for _ in range(2)] == ["Fine."] * 2
    assert [("min_p" in body, "seed" in body) for body in server.request_bodies] == [
        (True, True),
        (False, True),
        (False, True),
    ]


def test_rejection_that_echoes_request_omits_no_field(server, open_remote_model, generate_reply):
    server.responses, model = (
        [lambda body: build_error(400, f"Roles must alternate in {body}")],
        open_remote_model(),
    )
    with pytest.raises(ModelError, match="Roles must alternate"):
        generate_reply(model=model, temperature=1)

    server.responses = [build_stream("Fine.")]
    generate_reply(model=model, temperature=1)
    assert server.request_bodies[-1] == server.request_bodies[0]


@pytest.mark.parametrize(
    "response",
    [
        "<html>Sign in</html>",
        {"status": "ok"},
        {"choices": []},
        ["{"],
        ["[1]"],
        [{"choices": 3}],
        [build_delta(7)],
    ],
)
def test_malformed_response_raises(server, generate_reply, response):
    server.responses = [response]
    with pytest.raises(ModelError, match="not in the OpenAI API format"):
        generate_reply()


def test_connection_error_reports_url(server, open_remote_model):
    server.__exit__()
    with pytest.raises(ModelError, match=f"{server.url} failed.*running"):
        open_remote_model()
