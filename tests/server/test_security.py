"""Authentication, host validation, request size limits, file access and log redaction."""

import logging

import httpx2
import pytest
from reportlab.pdfgen.canvas import Canvas
from starlette.requests import HTTPConnection

from localthought.errors import UsageError
from localthought.server import admission
from localthought.server.errors import ApiError
from localthought.server.middleware import AccessPolicy
from tests.server.support import index_directory


@pytest.fixture
def anonymous_client(client):
    with httpx2.Client(base_url=client.server.url, trust_env=False, verify=False) as anonymous_client:
        yield anonymous_client


def test_every_route_requires_token(client, anonymous_client):
    token, paths = client.server.token, client.get("/openapi.json").json()["paths"]
    routes = [(http_method, path) for path, operations in paths.items() for http_method in operations]
    for http_method, path in [
        *routes,
        ("get", "/"),
        ("get", "/openapi.json"),
        ("get", "/absent"),
        ("options", "/"),
    ]:
        for authorization in None, "Bearer", f"Bearer {token[:-1]}", f"Basic {token}", "Bearer é".encode():
            response = anonymous_client.request(
                http_method, path, headers={"Authorization": authorization} if authorization else {}
            )
            assert (response.status_code, response.json()["error"]["code"]) == (401, "invalid_api_key")


def test_query_token_authorizes_page_but_not_api(client, anonymous_client):
    page = anonymous_client.get(client.server.page_url)
    assert page.status_code == 200 and "<script" in page.text
    assert "set-cookie" not in page.headers
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
    assert anonymous_client.get("/api/status", params={"token": client.server.token}).status_code == 401


def test_responses_include_security_headers(client, anonymous_client):
    for response in (
        client.get("/"),
        client.post_question(stream=True),
        client.get("/absent"),
        anonymous_client.get("/"),
    ):
        assert response.headers["cache-control"] == "no-store"
        assert response.headers["x-content-type-options"] == "nosniff"
        assert response.headers["referrer-policy"] == "no-referrer"


def test_foreign_host_and_origin_are_rejected_despite_valid_token(client):
    def get_status_code(**headers):
        return client.get("/api/status", headers=headers).status_code

    for host in "evil.example", "localhost.evil.example", "localhost:80@evil.example", "192.0.2.7", "":
        assert get_status_code(Host=host) == 403
    for origin in "http://evil.example", "null", "http://127.0.0.1:1", f"{client.server.url}.evil.example":
        assert get_status_code(Origin=origin) == 403
    assert get_status_code(Origin=client.server.url) == get_status_code(Host="[::1]:9000") == 200
    assert get_status_code(Host="LocalHost:9000", Origin="http://localhost:9000") == 200


def test_wildcard_bind_allows_ip_literals_but_not_unknown_names():
    access = AccessPolicy("0.0.0.0", "key", ["Docs.example"])

    def check_host(host):
        headers = [(b"host", host.encode()), (b"authorization", b"bearer key")]
        access.authorize_request(HTTPConnection({"type": "http", "path": "/", "headers": headers}))

    for host in "192.0.2.7:8765", "[2001:db8::7]", "docs.example":
        check_host(host)
    with pytest.raises(ApiError, match="--allow-host"):
        check_host("evil.example")
    assert not access.is_loopback


@pytest.mark.parametrize("token", ["", "two words", "é"])
def test_invalid_token_is_rejected(token):
    with pytest.raises(UsageError, match="token"):
        AccessPolicy("127.0.0.1", token)


@pytest.mark.parametrize("is_chunked", [False, True])
def test_oversized_request_is_rejected(client, is_chunked):
    def post_padded_body(size):
        body = b'{"question": "Why?", "method": "io"}'.ljust(size)
        return client.post("/api/ask", content=iter([body[:100], body[100:]]) if is_chunked else body)

    assert post_padded_body(admission.MAX_REQUEST_BYTES).status_code == 200
    for size in admission.MAX_REQUEST_BYTES + 1, admission.MAX_REQUEST_BYTES * 20:
        response = post_padded_body(size)
        assert (response.status_code, response.json()["error"]["code"]) == (413, "request_too_large")


def test_internal_error_logs_traceback_without_message(client, model, caplog):
    def raise_error(call_index):
        raise KeyError(model.prompt.messages[-1].content)

    model.reset_script(answer=raise_error)
    with caplog.at_level(logging.DEBUG, "localthought"):
        assert client.post_question(method="rag").json()["error"]["code"] == "internal_error"
        assert client.collect_events(method="rag")[-1]["error"]["code"] == "internal_error"

    assert caplog.text.count("failed with KeyError") == caplog.text.count("in raise_error") == 2
    assert not any(secret in caplog.text.lower() for secret in ("leeds", "86,500", client.server.token))


@pytest.fixture(scope="module")
def document_directory(scripted_server, tmp_path_factory):
    directory = tmp_path_factory.mktemp("papers")
    for name in "page.html", "drawing.svg", "Übersicht 1.txt", "edited.txt", "linked.txt", "deleted.txt":
        (directory / name).write_text(f"<p>Words of {name}.</p><script>alert(1)</script>", encoding="utf-8")
    (directory / "letter.rtf").write_text(r"{\rtf1 A letter about the roof.}")
    (directory / ".hidden.txt").write_text("Not indexed.")
    (directory / "song.mp3").write_text("Skipped.")
    canvas = Canvas(str(directory / "lease.pdf"))
    canvas.drawString(72, 720, "The lease ends in March.")
    canvas.save()
    index_directory(scripted_server, "papers", directory)
    return directory


def fetch_file(client, path):
    return client.post("/api/libraries/papers/file", json={"path": str(path)})


@pytest.mark.parametrize(
    ("name", "media_type", "disposition"),
    [
        ("page.html", "text/plain", "inline"),
        ("drawing.svg", "text/plain", "inline"),
        ("Übersicht 1.txt", "text/plain", "inline"),
        ("lease.pdf", "application/pdf", "inline"),
        ("letter.rtf", "application/octet-stream", "attachment"),
    ],
)
def test_indexed_file_is_served_as_passive_content(
    client, anonymous_client, document_directory, name, media_type, disposition
):
    response = fetch_file(client, document_directory / name)
    assert response.content == (document_directory / name).read_bytes()
    assert response.headers["content-type"].startswith(media_type)
    assert response.headers["content-disposition"].startswith(disposition)
    assert "sandbox" in response.headers["content-security-policy"]
    assert fetch_file(anonymous_client, document_directory / name).status_code == 401


def test_unindexed_file_is_not_served(client, document_directory, contracts):
    unindexed_paths = [
        document_directory / ".hidden.txt",
        document_directory / "song.mp3",
        document_directory,
        contracts / "insurance.md",
        "page.html",
    ]
    for path in [*unindexed_paths, document_directory / "page.html" / ".." / ".hidden.txt", ""]:
        assert fetch_file(client, path).status_code == 404
    assert fetch_file(client, f"{document_directory}/page.html\0").status_code == 400
    assert client.post("/api/libraries/papers/file", content=rb'{"path": "\ud800"}').status_code == 400


def test_modified_replaced_or_deleted_file_is_not_served(client, document_directory):
    paths = edited, linked, deleted = [
        document_directory / f"{name}.txt" for name in ("edited", "linked", "deleted")
    ]
    assert {fetch_file(client, path).status_code for path in paths} == {200}

    edited.write_text("Other words.")
    linked.unlink()
    linked.symlink_to(document_directory / ".hidden.txt")
    deleted.unlink()

    assert {fetch_file(client, path).status_code for path in paths} == {404}
