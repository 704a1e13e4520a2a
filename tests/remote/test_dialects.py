"""The requests that each server dialect receives, and the parsing of its responses."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from localthought.engine import Message, Prompt, SamplingParams
from localthought.engine.markers import WORD_JOINER
from localthought.engine.remote.model import PreambleFilter, reduce_seed
from localthought.errors import ModelError, UsageError
from tests.remote.mock_server import HttpResponse, build_completion, build_delta, build_error, build_stream

OPENAI_FIELDS = {
    "model", "messages", "max_tokens", "temperature", "top_p", "seed", "stop", "stream", "stream_options",
}  # fmt: skip


def test_single_model_is_default_and_model_name_is_sent_verbatim(server, open_remote_model, generate_reply):
    generate_reply()
    server.set_models("a", "org/B:latest")
    with pytest.raises(UsageError, match=r"several models.*a, org/B:latest"):
        open_remote_model()
    generate_reply(model=open_remote_model(model="org/B:latest"))
    server.routes.clear()
    generate_reply(model=open_remote_model(model="~/unlisted.gguf"))

    assert [body["model"] for body in server.request_bodies] == ["big", "org/B:latest", "~/unlisted.gguf"]
    with pytest.raises(ModelError, match=r"404.*Check the URL"):
        open_remote_model()


def test_llama_server_model_mismatch_is_reported(server, open_remote_model, reporter):
    server.set_models(owned_by="llamacpp", meta={"n_ctx": 2048})
    assert open_remote_model(model="llama2-70b").context_size == 2048
    assert "big, which is used instead of llama2-70b" in reporter.text


def test_discovery_retries_while_server_is_loading(server, open_remote_model):
    responses = iter([build_error(503, "Loading model"), server.routes["/v1/models"]])
    server.routes["/v1/models"] = lambda _: next(responses)
    assert open_remote_model().context_size == 4096


@pytest.mark.parametrize(
    ("card", "routes", "requested_size", "size", "expected_message"),
    [
        ({"owned_by": "sglang", "max_model_len": 32768}, {}, None, 32768, ""),
        ({"owned_by": "vllm", "max_model_len": 32768}, {}, 1000, 1000, ""),
        ({"owned_by": "vllm", "max_model_len": 2000}, {}, 9000, 2000, "the server's limit"),
        (
            {"owned_by": "llamacpp"},
            {"/props": {"default_generation_settings": {"n_ctx": 512}}},
            None,
            512,
            "",
        ),
        ({}, {"/api/ps": {"models": [{"name": "big:latest", "context_length": 2048}]}}, None, 2048, ""),
        ({}, {"/api/ps": {"models": []}}, None, 4096, "are assumed"),
        ({"context_length": 8192}, {"/api/ps": HttpResponse(200, "<html>")}, None, 8192, ""),
        ({"max_model_len": "many"}, {}, 9000, 9000, ""),
    ],
)
def test_context_size_is_discovered_and_clamped(
    server, open_remote_model, reporter, card, routes, requested_size, size, expected_message
):
    server.set_models(**card)
    server.routes |= routes
    assert open_remote_model(context_size=requested_size).context_size == size
    assert expected_message in reporter.text if expected_message else not reporter.text


def test_unknown_server_receives_only_openai_fields(server, generate_reply):
    server.set_models(owned_by="someone")
    server.responses = [build_stream("a b c d e f")]
    assert generate_reply(temperature=0.7, stop=list("uvwxe")).text == "a b c d"
    assert (server.request_bodies[0].keys(), server.request_bodies[0]["stop"]) == (
        OPENAI_FIELDS,
        list("uvwx"),
    )


@pytest.mark.parametrize("owner", ["llamacpp", "vllm", "sglang"])
def test_known_server_continues_reply_with_reasoning_disabled(server, generate_reply, owner):
    server.set_models(owned_by=owner)
    server.responses = [build_stream(" Paris")]

    assert generate_reply("Answer:", temperature=0.7).text == " Paris"

    [body] = server.request_bodies
    assert body["messages"][-1] == {"role": "assistant", "content": "Answer:"}
    assert (body["continue_final_message"], body["add_generation_prompt"]) == (True, False)
    assert (body["min_p"], body["chat_template_kwargs"]) == (0.05, {"enable_thinking": False})
    assert "logprobs" not in body


@pytest.mark.parametrize(
    ("probe_response", "can_continue"),
    [(build_completion("", 11), True), (build_completion("", 16), False), (build_error(400, "roles"), False)],
)
def test_ollama_continuation_support_is_probed_once(
    server, open_remote_model, generate_reply, probe_response, can_continue
):
    server.set_models(owned_by="library")
    server.routes["/api/ps"] = {"models": []}
    server.responses = [
        build_completion("", 10),
        probe_response,
        build_stream(" Paris") if can_continue else build_stream("Answer", ": Paris"),
    ]
    model = open_remote_model()

    assert [generate_reply("Answer:", model=model).text for _ in range(2)] == [" Paris"] * 2

    last_message = server.request_bodies[-1]["messages"][-1]
    assert (last_message["role"] == "assistant", last_message["content"].endswith("Answer:")) == (
        can_continue,
        True,
    )
    assert (len(server.request_bodies), server.request_bodies[-1]["reasoning_effort"]) == (4, "none")


@given(
    reply_start=st.sampled_from(["", "Answer:", 'It says: "', "```python\ndef f():\n"]),
    reply=st.sampled_from(["", " Paris", "    return 1", "Ann", "<b>a</b> <think>", " It"]),
    reasoning=st.sampled_from(["", "<think>\nAnswer: no</think>"]),
    is_echoed=st.booleans(),
    size=st.integers(1, 40),
)
def test_reasoning_and_echo_are_removed_for_any_chunk_size(reply_start, reply, reasoning, is_echoed, size):
    text, preamble_filter = (
        reasoning + reply_start * is_echoed + reply,
        PreambleFilter(reply_start, is_continued=True),
    )
    chunks = [preamble_filter.filter_text(text[index : index + size]) for index in range(0, len(text), size)]
    assert "".join(chunks) + preamble_filter.flush() == reply


def test_echoed_reply_start_ignores_stop_strings_and_max_tokens(server, generate_reply):
    server.set_models(owned_by="someone")
    reply_start = "```python\ndef double(x):\n"
    server.responses = [
        build_completion(""),
        build_completion(""),
        build_stream(reply_start, "    return 2 * x\n```", " Done."),
    ]

    assert generate_reply(reply_start, max_tokens=8, stop=["```", "#"]).text == "    return 2 * x"
    assert (server.request_bodies[-1]["stop"], server.request_bodies[-1]["max_tokens"] > 16) == (["#"], True)


def test_reply_is_kept_when_model_omits_echo():
    assert PreambleFilter("Answer:", is_continued=False).filter_text("Paris") == " Paris"


def test_reasoning_field_is_excluded_from_reply(server, generate_reply):
    server.responses = [
        [build_delta(reasoning_content="Hm."), build_delta(reasoning="So."), *build_stream("\n\nFine.")]
    ]
    assert generate_reply().text == "Fine."


@pytest.mark.parametrize("reasoning_event", [build_delta(reasoning_content="Hm"), build_delta("<think>Hm")])
def test_reasoning_only_reply_raises(server, generate_reply, reasoning_event):
    server.responses = [[reasoning_event, *build_stream(finish_reason="length")]]
    with pytest.raises(ModelError, match="hidden reasoning"):
        generate_reply()


def test_leading_newline_does_not_stop_reply(server, generate_reply):
    server.responses = [
        lambda body: build_stream() if "stop" in body else build_stream("\n", "Paris", "\n", "More")
    ]
    reply = generate_reply("Answer:", stop=["\n"])
    assert (reply.text, reply.finish_reason) == ("\nParis", "stop")


def test_non_streamed_response_is_accepted(server, generate_reply):
    server.responses = [build_completion("Fine.")]
    assert (generate_reply().text, generate_reply().finish_reason) == ("Fine.", "length")


@pytest.mark.parametrize(
    ("counts", "drafts"),
    [
        (
            {
                "usage": {
                    "prompt_tokens": 30,
                    "completion_tokens": 5,
                    "prompt_tokens_details": {"cached_tokens": 20},
                }
            },
            (0, 0),
        ),
        (
            {
                "timings": {
                    "cache_n": 20,
                    "prompt_n": 10,
                    "predicted_n": 5,
                    "draft_n": 4,
                    "draft_n_accepted": 3,
                }
            },
            (4, 3),
        ),
    ],
)
def test_usage_is_parsed_from_usage_and_timings(server, generate_reply, counts, drafts):
    server.responses = [[build_delta("Fine.", "stop"), {"choices": [], **counts}, "[DONE]"]]
    usage = generate_reply().usage
    assert (usage.prompt_tokens, usage.cached_tokens, usage.generated_tokens) == (30, 20, 5)
    assert (usage.drafted_tokens, usage.accepted_tokens) == drafts


@given(seed=st.integers(0, (1 << 63) - 2))
def test_reduced_seeds_fit_31_bits_and_stay_distinct(seed):
    seeds = {reduce_seed(run_seed << 32 | node_id) for run_seed in (seed, seed + 1) for node_id in range(100)}
    assert len(seeds) == 200
    assert min(seeds) >= 0 and max(seeds) < 1 << 31


@pytest.mark.parametrize("marker", ["<|im_start|>", "<｜User｜>", "</s>", "[INST]", "<start_of_turn>"])
def test_common_turn_markers_are_escaped(server, generate_reply, marker):
    server.responses = [lambda body: build_stream(body["messages"][0]["content"])]
    text = f"a < b[0] {marker} <p>"

    assert generate_reply(question=text).text == text
    assert server.request_bodies[0]["messages"][0]["content"] == text.replace(
        marker, marker[0] + WORD_JOINER + marker[1:]
    )


@pytest.mark.parametrize("directive", ["/think", "/no_think", "/system_override"])
def test_template_directive_is_escaped_only_in_system_message(server, open_remote_model, directive):
    prompt = Prompt([Message("system", directive), Message("user", directive)])

    asyncio.run(open_remote_model().generate(prompt, SamplingParams(9)))

    contents = [message["content"] for message in server.request_bodies[0]["messages"]]
    assert contents == [f"/{WORD_JOINER}{directive[1:]}", directive]
