"""Tests the chat API through the official OpenAI client, with a scripted model and a real library."""

import json

import openai
import pytest

from localthought.errors import ModelError
from localthought.methods import METHODS
from localthought.methods.core.templates import DEFAULT_PROMPTS
from localthought.server.chat import schemas
from tests.server.support import CONTRACTS, RENT_QUESTION, BlockingModel, run_test_server

SUPPORTED_SENTENCE = "The rent is £86,500 a year."
UNSUPPORTED_SENTENCE = "The landlord also owns a castle in Spain."


def join_chunks(chunks, index=0):
    choices = [choice for chunk in chunks for choice in chunk.choices if choice.index == index]
    assert choices[0].delta.role == "assistant"
    assert [choice.finish_reason is None for choice in choices] == [True] * (len(choices) - 1) + [False]
    return "".join(choice.delta.content or "" for choice in choices), choices[-1].finish_reason


def test_model_list_contains_methods(client):
    assert [model.id for model in client.openai.models.list()] == list(METHODS)
    assert client.openai.models.retrieve("thot").id == "thot"
    with pytest.raises(openai.NotFoundError, match="ratt") as exception_info:
        client.create_completion(model="gpt-4o")
    assert (exception_info.value.code, exception_info.value.param) == ("model_not_found", "model")


@pytest.mark.parametrize(
    ("name", "first_step"), [("io", "answer"), ("thot", "analyse"), ("ratt", "think"), ("scripted", "think")]
)
def test_model_name_selects_method(client, model, name, first_step):
    assert client.create_completion(model=name).model == name
    assert model.calls[0][0] == first_step


def test_model_name_selects_library(client):
    assert "leeds-lease.md" in client.create_completion(model="rag@contracts").choices[0].message.content
    with pytest.raises(openai.NotFoundError, match="no library named 'absent'"):
        client.create_completion(model="rag@absent")


def test_content_lists_citations_and_unsupported_sentences(client, model, contracts):
    model.reset_script(answer=lambda _: f"{SUPPORTED_SENTENCE} {UNSUPPORTED_SENTENCE}")
    completion = client.create_completion()
    text, sources = completion.choices[0].message.content.split("\n\n**Sources**\n\n")
    selection_line, citation_line, unsupported_line = sources.splitlines()

    schemas.ChatCompletion.model_validate(completion.to_dict(), extra="forbid")
    assert text == f"{SUPPORTED_SENTENCE} {UNSUPPORTED_SENTENCE}"
    assert "Searched in leeds-lease.md." in selection_line
    assert str(contracts / "leeds-lease.md") in citation_line and "£86,500" in citation_line
    assert "Not supported" in unsupported_line and UNSUPPORTED_SENTENCE in unsupported_line
    assert completion.choices[0].citations[0]["quote"] in citation_line


def test_answer_without_documents_has_no_sources(client):
    assert client.create_completion(model="io").choices[0].message.content == "The agent."
    assert (
        client.create_completion("Why do cats purr?").choices[0].message.content
        == DEFAULT_PROMPTS["answer"]["abstained"]
    )


@pytest.mark.parametrize("method", METHODS)
def test_streamed_content_matches_non_streamed(client, model, method):
    model.reset_script(
        answer=lambda _: f"{SUPPORTED_SENTENCE} See ![it](http://127.0.0.1:1/a.png) <img src=x> now!"
    )
    expected = client.create_completion(model=method).choices[0].message.content
    chunks = list(client.create_completion(model=method, stream=True))

    assert join_chunks(chunks) == (expected, "stop")
    assert "! [it]" in expected and "< img" in expected and "![" not in expected and "<img" not in expected
    assert len(chunks) > 8 and len({chunk.id for chunk in chunks}) == 1
    for chunk in chunks:
        schemas.ChatCompletionChunk.model_validate(chunk.to_dict(), extra="forbid")


def test_usage_chunk_requires_include_usage(client):
    request = {"model": "io", "messages": [{"role": "user", "content": RENT_QUESTION}], "stream": True}
    *_, final_chunk, terminator = client.post("/v1/chat/completions", json=request).text.strip().split("\n\n")
    *chunks, last = client.create_completion(stream=True, stream_options={"include_usage": True})

    assert terminator == "data: [DONE]" and "usage" not in final_chunk
    assert last.usage and last.choices == [] and not any(chunk.usage for chunk in chunks)


def test_choices_use_consecutive_seeds_and_first_uses_default_temperature(client, model):
    model.reset_script(
        answer=lambda _: f"Sampled with {model.sampling.seed >> 32} at {model.sampling.temperature}."
    )
    expected = [
        choice.message.content for choice in client.create_completion(model="io", n=3, seed=5).choices
    ]
    chunks = list(client.create_completion(model="io", n=3, seed=5, stream=True))

    assert expected[0] == "Sampled with 5 at 0.0."
    assert len(set(expected)) == 3 and not any(" at 0.0." in text for text in expected[1:])
    assert [join_chunks(chunks, index)[0] for index in range(3)] == expected


def test_seed_is_random_only_with_temperature_and_no_seed(client, model):
    for fields in {}, {"temperature": 1, "seed": -1}, {"temperature": 1}:
        client.create_completion(model="io", **fields), client.create_completion(model="io", **fields)
        first, second = model.samplings[-2:]
        assert (first == second) == (fields != {"temperature": 1})


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens"])
def test_max_tokens_limits_only_the_answer(client, model, field):
    model.reset_script(answer=lambda _: SUPPORTED_SENTENCE)
    [choice] = client.create_completion(model="ratt", **{field: 2}).choices
    assert choice.message.content.startswith("The rent\n\n**Sources**") and choice.finish_reason == "length"
    assert model.samplings[0].max_tokens > 2
    client.create_completion(model="io", **{field: 100_000})
    assert model.sampling.max_tokens == 2048


def test_content_excludes_stop_sequences(client, model):
    assert "**Sources**" in client.create_completion(stop="Observation:").choices[0].message.content
    assert model.sampling.stop == ["Observation:"]
    assert client.create_completion(stop=["", "\n"]).choices[0].message.content == "The agent."
    assert (
        join_chunks(client.create_completion("Why do cats purr?", stop=[" do not"], stream=True))[0]
        == "The documents"
    )


def test_messages_accept_all_roles_and_content_parts(client, model):
    model.reset_script(answer=lambda _: SUPPORTED_SENTENCE)
    reply = client.create_completion().choices[0].message
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "developer", "content": [{"type": "text", "text": "Be kind."}]},
        {"role": "assistant", "content": "Hello!"},
        {"role": "user", "content": RENT_QUESTION, "name": "someone"},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "type": "function"}]},
        {"role": "tool", "content": "A result for another model.", "tool_call_id": "1"},
        reply,
        {"role": "user", "content": [{"type": "text", "text": "Why"}, {"type": "text", "text": "exactly?"}]},
        {"role": "assistant", "content": ""},
    ]

    follow_up = client.create_completion(
        messages, top_p=0.5, user="x", tools=[], extra_body={"keep_alive": "5m"}
    )

    system, user_text, assistant_text, last = (message.content for message in model.prompt.messages)
    assert system == f"{DEFAULT_PROMPTS['layout']['system']}\n\nBe brief.\n\nBe kind."
    assert "**Sources**" in reply.content and (user_text, assistant_text) == (
        RENT_QUESTION,
        SUPPORTED_SENTENCE,
    )
    assert "£86,500" in last and last.endswith("Why\nexactly?")
    assert follow_up.choices[0].message.content == reply.content


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"question": []}, "messages"),
        ({"question": [{"role": "assistant", "content": "Hello"}]}, "messages"),
        ({"question": [{"role": "robot", "content": "4"}]}, "messages.0.role"),
        ({"question": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages.0.content.0.type"),
        ({"question": ""}, None),
        ({"question": "why " * 5000}, None),
        ({"n": 9}, "n"),
        ({"temperature": 3}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"stop": ["a"] * 17}, "stop"),
        ({"stop": 7}, "stop"),
    ],
)
def test_invalid_request_returns_openai_error(client, stream, fields, param):
    with pytest.raises(openai.BadRequestError) as exception_info:
        client.create_completion(**fields, stream=stream)
    assert (exception_info.value.type, exception_info.value.param) == ("invalid_request_error", param)


@pytest.mark.parametrize(
    ("http_method", "path", "body", "status"),
    [
        ("POST", "/v1/chat/completions", b"{not json", 400),
        ("POST", "/v1/chat/completions", b'{"model": "\xff"}', 400),
        ("POST", "/v1/chat/completions", b"[" * 100_000, 400),
        ("POST", "/v1/chat/completions", b"", 400),
        ("GET", "/v1/chat/completions", b"", 405),
        ("POST", "/v1/embeddings", b"{}", 404),
    ],
    ids=range(6),
)
def test_malformed_request_and_unknown_route_return_openai_error(client, http_method, path, body, status):
    response = client.request(http_method, path, content=body)
    assert response.status_code == status
    assert response.json()["error"].keys() == {"message", "type", "param", "code"}


def test_error_during_stream_is_raised_by_client(client, model):
    def raise_error(call_index):
        raise ModelError("The GPU is gone.")

    model.reset_script(answer=raise_error)
    for stream in False, True:
        with pytest.raises(openai.APIError, match="The GPU is gone"):
            list(client.create_completion(stream=stream))
    assert client.collect_events()[-1] == {
        "type": "error",
        "error": {
            "message": "The GPU is gone.",
            "type": "server_error",
            "param": None,
            "code": "model_error",
        },
    }


def test_server_settings_are_request_defaults(directory_settings, contracts):
    model = BlockingModel(answer=lambda _: "In 1931.[12]")
    method_path = CONTRACTS.parent / "methods" / "second_hop.py"
    with run_test_server(
        model, docs=contracts, method=method_path, short=True, top_k=150, **directory_settings
    ) as client:
        assert client.openai.models.list().data[0].id == "second_hop"
        for name in "second_hop", "io":
            text, _ = join_chunks(client.create_completion(model=name, stream=True))
            assert text == client.create_completion(model=name).choices[0].message.content
            assert text.splitlines()[0] == "In 1931."
        assert client.post_question(method="io", settings={"top_k": 150}).status_code == 200
        assert str(method_path) not in json.dumps(client.get_status())
