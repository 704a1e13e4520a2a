"""The routes under /api, with a scripted model and a real library."""

import json
import shutil

import pytest
from pydantic import TypeAdapter

from localthought.answer import Answer
from localthought.library import IndexReport
from localthought.methods import METHODS
from localthought.server.native import schemas
from tests.library.mail_support import ORLA, PAVO, format_mbox, format_message
from tests.server.support import RENT_QUESTION, index_directory

QUOTE = "The rent is £86,500 a year"


def is_schema_instance(schema, value):
    """Return whether `value` has exactly the fields of `schema`."""
    adapter = TypeAdapter(schema)
    return adapter.dump_python(adapter.validate_python(value), mode="json") == value


@pytest.fixture(scope="module")
def garden_directory(scripted_server, tmp_path_factory):
    directory = tmp_path_factory.mktemp("garden")
    (directory / "shed.txt").write_text("The code of the shed's lock is 4711.")
    index_directory(scripted_server, "garden", directory)
    return directory


def test_status_reports_defaults(client):
    status = client.get_status()
    assert is_schema_instance(schemas.ServerStatus, status)
    assert (status["library"], status["method"], status["branches"]) == ("contracts", "ratt", 2)
    assert [method["name"] for method in status["methods"]] == list(METHODS)


def test_answer_matches_python_api(client, model):
    model.reset_script(answer=lambda _: f"{QUOTE}.")
    http_answer = client.post_question(method="rag", settings={"top_k": 2}).json()
    api_answer = client.reasoner.ask(RENT_QUESTION, "rag", top_k=2).to_json()

    assert is_schema_instance(schemas.AskResult, http_answer)
    assert http_answer["citations"][0]["path"].endswith("leeds-lease.md")
    assert http_answer | {"stats": None} == api_answer | {"stats": None, "notes": []}


@pytest.mark.parametrize("method", METHODS)
def test_events_reconstruct_trace_and_passages(client, method):
    *events, last = client.collect_events(method=method)

    nodes, passages = {}, []
    for event in events:
        if event["type"] == "text":
            nodes[event["id"]]["text"] += event["text"]
        else:
            nodes[event["node"]["id"]] = dict(event["node"])
            passages += event["passages"]
    assert is_schema_instance(list[schemas.AskEvent], [*events, last])
    assert list(nodes.values()) == last["answer"]["trace"]["nodes"]
    assert passages == last["answer"]["passages"]


def test_all_setting_emits_progress_events(client):
    events = client.collect_events(within="leeds*", settings={"all": True})
    [task] = [event for event in events if event["type"] == "task"]
    assert sum(event["amount"] for event in events if event["type"] == "progress") == task["total"] > 0


def test_request_selects_library_context_and_scope(client, garden_directory, contracts):
    def get_passage_paths(**fields):
        answer = client.post_question(method="thot", settings={"abstain": False}, **fields).json()
        return {passage["path"] for passage in answer["passages"]}

    assert get_passage_paths(library="garden") == {str(garden_directory / "shed.txt")}
    assert get_passage_paths(library=False) == set()
    assert get_passage_paths(context=[{"id": 1, "path": "context.txt", "text": "The rent is low."}]) == {
        "context.txt"
    }
    assert get_passage_paths(within="../insurance.md", directory=str(contracts / "x")) == {
        str(contracts / "insurance.md")
    }


def test_follow_up_is_resolved_against_history(client):
    history = [{"role": "user", "content": RENT_QUESTION}, {"role": "assistant", "content": "It is £86,500."}]
    answer = client.post_question("Why?", method="rag", history=history).json()
    assert answer["question"] == "Why?"
    assert [node["text"] for node in answer["trace"]["nodes"] if node["kind"] == "follow-up"] == [
        RENT_QUESTION
    ]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "status", "code", "expected_text"),
    [
        ({"question": " "}, 400, "usage_error", "empty"),
        ({"question": "why " * 5000}, 400, "context_length_exceeded", "4,000"),
        ({"method": "magic"}, 400, "usage_error", "ratt"),
        ({"method": "rag", "library": False}, 400, "library_error", "no library"),
        ({"library": "absent"}, 404, "library_not_found", "absent"),
        ({"library": "../contracts"}, 400, "usage_error", "cannot name a library"),
        ({"settings": {"branches": 17}}, 400, "over_limit", "--branches 17"),
        ({"settings": {"branches": 0}}, 400, "usage_error", "from 1"),
        ({"settings": {"rounds": "many"}}, 400, "invalid_value", "settings.rounds"),
        ({"settings": {"prompts": "custom.toml"}}, 400, "invalid_value", "settings.prompts"),
        ({"settings": {"method": "custom.py"}}, 400, "invalid_value", "settings.method"),
        ({"history": [{"role": "user", "content": "Hi"}]}, 400, "usage_error", "no reply"),
        ({"within": "a/b", "directory": "\0"}, 400, "invalid_value", "directory"),
        ({"within": ["a/" * 3000]}, 400, "invalid_value", "within.0"),
        ({"mehtod": "io"}, 400, "invalid_value", "mehtod"),
    ],
)
def test_invalid_question_returns_error_code_and_cause(client, stream, fields, status, code, expected_text):
    response = client.post_question(**fields, stream=stream)
    error = response.json()["error"]
    assert (response.status_code, error["code"]) == (status, code)
    assert expected_text in error["message"]


def test_method_file_path_is_rejected(client, tmp_path):
    method = tmp_path / "custom.py"
    method.write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    assert client.post_question(method=str(method)).status_code == 400
    assert not (tmp_path / "ran").exists()


def test_surrogate_characters_round_trip(client):
    assert client.post_question("What is caf\udce9?", method="io").json()["question"] == "What is caf\udce9?"


def test_body_is_parsed_as_json_regardless_of_content_type(client):
    form_headers = {"Content-Type": "application/x-www-form_headers-urlencoded"}
    assert client.post("/api/search", content=b'{"query": "rent"}', headers=form_headers).json()["hits"]


def test_search_returns_top_hits(client):
    result = client.post("/api/search", json={"query": RENT_QUESTION, "top_k": 2}).json()
    assert is_schema_instance(schemas.SearchResult, result)
    assert len(result["hits"]) == 2
    assert "£86,500" in result["hits"][0]["text"]


def test_hits_citations_and_prompts_have_mail_headers(client, model, tmp_path):
    messages = [
        format_message(PAVO, "2031-03-04T10:00+01:00", "Re: Kiln", "The kiln needs a relay."),
        format_message(ORLA, "2031-03-03T09:00", "Kiln", "I recommend a platinum probe.", To=PAVO),
    ]
    (tmp_path / "list.txt").write_text(format_mbox(messages))
    index_directory(client, "mail", tmp_path)
    headers = {"sender": ORLA, "date": "2031-03-03T09:00:00+00:00", "subject": "Kiln", "recipients": PAVO}

    result = client.post("/api/search", json={"query": "platinum probe", "library": "mail"}).json()
    assert is_schema_instance(schemas.SearchResult, result)
    assert result["hits"][0].items() >= headers.items()

    prompts = []
    model.reset_script(
        answer=lambda _: prompts.append(model.prompt) or "Orla Venn recommends a platinum probe."
    )
    body = {"question": "What does the kiln need?", "library": "mail", "method": "rag"}
    answer = client.post("/api/ask", json=body | {"settings": {"abstain": False}}).json()
    assert is_schema_instance(schemas.AskResult, answer)
    assert answer["citations"][0].items() >= headers.items()
    assert Answer.from_json(answer).to_json() | {"notes": []} == answer
    assert (
        prompts[-1]
        .messages[-1]
        .content.startswith(
            f"Passage from Kiln (From: {ORLA}; To: {PAVO}; Date: 3 March 2031 09:00):\n"
            "I recommend a platinum probe."
            f"\n\nPassage from Re: Kiln (From: {PAVO}; Date: 4 March 2031 10:00):\n"
        )
    )


def test_library_routes_list_and_describe(client, garden_directory):
    listing, description = client.get("/api/libraries").json(), client.get("/api/libraries/garden").json()
    assert is_schema_instance(schemas.LibraryList, listing) and is_schema_instance(
        schemas.LibraryDescription, description
    )
    assert {"contracts", "garden"} <= {library["name"] for library in listing["libraries"]}
    assert description["indexed"] == [str(garden_directory / "shed.txt")]


def test_changed_file_note_reaches_every_request_until_refresh(client, tmp_path, caplog):
    def search_gate_code():
        return client.post("/api/search", json={"query": "gate code", "library": "gate"})

    (tmp_path / "gate.txt").write_text("The gate code is 1234.")
    assert search_gate_code().status_code == 404
    index_directory(client, "gate", tmp_path)
    assert "1234" in search_gate_code().json()["hits"][0]["text"]

    (tmp_path / "gate.txt").write_text("The gate code is now 9876.")
    notes = [event["text"] for event in client.collect_events(library="gate") if event["type"] == "note"]
    assert all(
        "gate.txt" in note_list[0]
        for note_list in (notes, search_gate_code().json()["notes"], search_gate_code().json()["notes"])
    )
    assert "gate.txt" not in caplog.text

    report = client.post("/api/libraries/gate/refresh").json()
    assert is_schema_instance(IndexReport, report) and report["updated"] == 1
    assert "9876" in search_gate_code().json()["hits"][0]["text"]

    shutil.rmtree(client.reasoner.settings.indexes_dir / "gate")
    assert search_gate_code().status_code == client.post("/api/libraries/gate/refresh").status_code == 404


def test_failed_refresh_returns_cause(client):
    directory = client.reasoner.settings.indexes_dir / "broken"
    directory.mkdir()
    (directory / "library.sqlite").write_text("not a database" * 100)
    error = client.post("/api/libraries/broken/refresh").json()["error"]
    shutil.rmtree(directory)
    assert error["code"] == "library_error" and "is damaged" in error["message"]


def test_openapi_document_describes_routes_and_schemas(client):
    document = client.get("/openapi.json").json()
    ask_operation = document["paths"]["/api/ask"]["post"]

    assert {"/v1/chat/completions", "/api/search", "/api/libraries/{name}/refresh"} <= document[
        "paths"
    ].keys()
    assert ask_operation["responses"].keys() == {"200", "default"}
    assert "NodeEvent" in json.dumps(ask_operation["responses"]["200"]["content"]["text/event-stream"])
    assert "branches" in document["components"]["schemas"]["QuestionSettings"]["properties"]
    assert client.get("/docs").status_code == 404
