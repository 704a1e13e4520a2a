"""Concurrent clients: the queue, disconnects, keep-alives and shutdown."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import openai
import psutil
import pytest

from localthought.catalog import Catalog
from localthought.progress import Reporter
from localthought.server import admission, responses
from tests.server.support import (
    RENT_QUESTION,
    TIMEOUT_SECONDS,
    BlockingModel,
    index_directory,
    run_test_server,
    wait_until,
)

CHAT_BODY = {"model": "io", "messages": [{"role": "user", "content": RENT_QUESTION}]}
ASK_BODY = {"question": RENT_QUESTION, "method": "io"}


def get_queue_counts(client):
    state = client.get_status()["queue"]
    return state["running"], state["waiting"]


def test_sixteen_concurrent_clients_receive_matching_answers(client, model):
    model.reset_script(answer=lambda _: model.prompt.messages[-1].content.upper())
    model.is_blocked = True
    questions = [f"Question {index}?" for index in range(16)]

    with ThreadPoolExecutor(16) as pool:
        completions = [pool.submit(client.create_completion, question, "io") for question in questions]
        wait_until(lambda: get_queue_counts(client) == (8, 8) and model.pending_count == 8)
        model.is_blocked = False

    texts = [completion.result().choices[0].message.content for completion in completions]
    assert texts == [question.upper() for question in questions]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("path", "body"), [("/v1/chat/completions", CHAT_BODY), ("/api/ask", ASK_BODY)])
def test_disconnect_cancels_request_and_frees_slot(client, model, caplog, path, body, stream):
    model.is_blocked = True
    with ExitStack() as connections:
        for _ in range(8):
            connections.enter_context(client.start_request(path, body | {"stream": stream}))
        wait_until(lambda: model.pending_count == 8)
        with client.start_request(path, body | {"stream": stream}):
            wait_until(lambda: get_queue_counts(client) == (8, 1))
        wait_until(lambda: get_queue_counts(client) == (8, 0))
    wait_until(lambda: get_queue_counts(client) == (0, 0) and model.pending_count == 0)
    assert model.calls == []
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


def test_full_queue_rejects_questions_but_not_searches(client, model):
    model.is_blocked = True
    with ExitStack() as clients:
        for _ in range(admission.QUEUE_CAPACITY // 8):
            clients.enter_context(client.start_request("/v1/chat/completions", CHAT_BODY | {"n": 8}))
        wait_until(lambda: get_queue_counts(client) == (8, admission.QUEUE_CAPACITY - 8))
        for stream in False, True:
            with pytest.raises(openai.RateLimitError) as raised:
                client.create_completion(stream=stream)
            assert int(raised.value.response.headers["retry-after"]) > 0
            assert client.post_question(stream=stream).status_code == 429
        assert client.post("/api/search", json={"query": RENT_QUESTION}).json()["hits"]
    wait_until(lambda: get_queue_counts(client) == (0, 0))
    model.is_blocked = False
    assert client.post_question().status_code == 200


def test_read_all_questions_run_serially(client, model):
    model.is_blocked = True
    read_all_body = {"question": RENT_QUESTION, "settings": {"all": True}}
    with client.start_request("/api/ask", read_all_body), client.start_request("/api/ask", read_all_body):
        wait_until(lambda: get_queue_counts(client) == (1, 1) and model.pending_count)
        with client.start_request("/api/ask", ASK_BODY):
            wait_until(lambda: get_queue_counts(client) == (2, 1))


def test_slow_library_load_does_not_block_other_requests(client, monkeypatch):
    is_loading, load_released = threading.Event(), threading.Event()
    library = client.reasoner.libraries.get("contracts")
    monkeypatch.setattr(library, "load", lambda: (is_loading.set(), load_released.wait(TIMEOUT_SECONDS)))
    with ThreadPoolExecutor() as pool:
        slow_future = pool.submit(client.post_question)
        assert is_loading.wait(TIMEOUT_SECONDS)
        assert client.post_question(method="io").status_code == 200 and not slow_future.done()
        load_released.set()
    assert slow_future.result().status_code == 200


def test_concurrent_first_requests_load_encoders_once(client, directory_settings, tmp_path, monkeypatch):
    (tmp_path / "shed.txt").write_text("The shed's rent is low.")
    index_directory(client, "shed", tmp_path)
    loaded_encoders, original_encoder = [], Catalog.ensure_encoder
    monkeypatch.setattr(
        Catalog,
        "ensure_encoder",
        lambda *arguments: loaded_encoders.append(arguments[1]) or original_encoder(*arguments),
    )

    with (
        run_test_server(BlockingModel(), library=False, **directory_settings) as cold_client,
        ThreadPoolExecutor(16) as pool,
    ):
        responses = list(
            pool.map(
                lambda name: cold_client.post_question(method="rag", library=name), ["contracts", "shed"] * 8
            )
        )

    assert {response.status_code for response in responses} == {200}
    assert len(loaded_encoders) == 2


def test_refresh_does_not_block_answers_and_stops_on_shutdown(client, directory_settings):
    def list_indexers():
        return set(psutil.Process().children()) - initial_children

    initial_children, refresh_path = set(psutil.Process().children()), "/api/libraries/contracts/refresh"
    # Holding the writer lock blocks the refresh subprocess.
    with client.reasoner.libraries.registry.get_database("contracts").acquire_writer_lock(Reporter()):
        with run_test_server(BlockingModel(), library="contracts", **directory_settings) as second_client:
            with second_client.start_request(refresh_path, {}), second_client.start_request(refresh_path, {}):
                wait_until(list_indexers)
                assert second_client.post_question().json()["passages"]
            assert second_client.post_question().status_code == 200
            [indexer] = list_indexers()
        wait_until(lambda: not indexer.is_running())


def test_idle_stream_sends_keep_alive(client, model, monkeypatch):
    monkeypatch.setattr(responses, "KEEP_ALIVE_INTERVAL_SECONDS", 0.01)
    model.is_blocked = True
    with client.stream("POST", "/v1/chat/completions", json=CHAT_BODY | {"stream": True}) as response:
        lines = response.iter_lines()
        assert ": keep-alive" in lines
        model.is_blocked = False
        assert "data: [DONE]" in lines


def test_shutdown_notifies_clients_and_cancels_requests(directory_settings):
    model = BlockingModel()
    model.is_blocked = True
    with ExitStack() as connections:
        with run_test_server(model, library=False, **directory_settings) as client:
            pending = [
                connections.enter_context(client.start_request("/api/ask", ASK_BODY | {"stream": stream}))
                for stream in (False, True)
            ]
            wait_until(lambda: model.pending_count == 2)
        for connection in pending:
            assert b"shutting_down" in connection.getresponse().read()
    assert model.pending_count == 0
