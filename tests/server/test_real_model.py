"""The official client against llama.cpp and smollm2-135m."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.support import run_test_server, wait_until


@pytest.fixture(scope="module")
def client(smollm2, directory_settings, contracts):
    with run_test_server(
        "smollm2-135m", docs=contracts, branches=2, rounds=1, top_k=1, **directory_settings
    ) as client:
        yield client


def test_ratt_completion_includes_sources_and_usage(client):
    *chunks, last = client.create_completion(
        model="ratt", max_tokens=32, stream=True, stream_options={"include_usage": True}
    )
    answer, sources = "".join(chunk.choices[0].delta.content or "" for chunk in chunks).split("**Sources**")

    assert "86,500" in answer and "leeds-lease.md" in sources
    assert last.usage.total_tokens == last.usage.prompt_tokens + last.usage.completion_tokens
    assert 0 < last.usage.prompt_tokens_details.cached_tokens < last.usage.prompt_tokens


def test_stop_and_max_tokens_truncate_answer(client):
    truncated = client.create_completion("Write a long story.", "io", max_tokens=10)
    text = truncated.choices[0].message.content
    stop = text[12:17]
    stopped = client.create_completion("Write a long story.", "io", max_tokens=10, stop=[stop])

    assert (truncated.choices[0].finish_reason, truncated.usage.completion_tokens) == ("length", 10)
    assert stopped.choices[0].message.content == text[: text.index(stop)].rstrip()
    assert stopped.choices[0].finish_reason == "stop" and stopped.usage.completion_tokens < 10


def test_choices_differ_and_seed_is_reproducible(client):
    def generate_texts(**fields):
        completion = client.create_completion(
            "Name a fruit, a city and a song.", "io", max_tokens=8, temperature=1.5, **fields
        )
        return [choice.message.content for choice in completion.choices]

    assert len(set(generate_texts(n=3, seed=1))) > 1
    assert generate_texts(seed=7) == generate_texts(seed=7) != generate_texts(seed=8)


def test_clients_share_batches_and_disconnect_frees_kv_cells(client):
    capitals = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome"}

    def ask_capital(country):
        return client.post_question(
            f"What is the capital of {country}?", method="io", settings={"short": True}
        ).json()

    with client.create_completion(
        "Write a very long story about a dragon.", "io", temperature=1, seed=1, stream=True
    ) as stream:
        next(chunk for chunk in stream if chunk.choices[0].delta.content)
        with ThreadPoolExecutor() as pool:
            answers = list(pool.map(ask_capital, capitals))
        assert client.get_status()["kv_cells"]["active"] > 0
    wait_until(lambda: client.get_status()["kv_cells"]["active"] == 0)

    cells = client.get_status()["kv_cells"]
    assert cells["free"] + cells["cached"] == cells["pool"]
    assert all(
        capital in answer["answer"] for capital, answer in zip(capitals.values(), answers, strict=True)
    )
    assert min(answer["stats"]["max_batch"] for answer in answers) > 1
