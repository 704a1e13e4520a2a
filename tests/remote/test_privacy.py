"""The destinations of passages, and the protection of credentials."""

import base64

import pytest

from localthought.engine.remote import discovery
from localthought.engine.remote.address import ServerAddress
from localthought.engine.remote.discovery import ServedModel
from localthought.errors import ModelError, UsageError
from localthought.pipeline.resources import open_model
from localthought.settings import Settings
from tests.remote.mock_server import HttpResponse, MockServer, build_error

SECRET = "open-sesame"


@pytest.mark.parametrize(
    ("url", "destination"),
    [
        ("http://127.0.0.1:8080/v1", None),
        ("http://127.8.9.1/v1", None),
        ("https://LOCALHOST/v1", None),
        ("http://[::1]:8080", None),
        ("http://[::ffff:127.0.0.1]", None),
        ("http://0.0.0.0:8080", None),
        ("http://192.0.2.1:8080", "http://192.0.2.1:8080/v1, unencrypted"),
        ("http://localhost.example/v1/", "http://localhost.example/v1, unencrypted"),
        ("http://127.0.0.1@gpu.example/v1", "http://gpu.example/v1, unencrypted"),
        (f"https://me:{SECRET}@gpu.example/a/v1/chat/completions?key={SECRET}", "https://gpu.example/a/v1"),
    ],
)
def test_non_loopback_server_is_reported(reporter, url, destination):
    """`open_model` opens no connection."""
    address = ServerAddress.parse(url)
    with open_model(ServedModel("big", address, "big", 4096, discovery.OPENAI), Settings.load(), reporter):
        expected = f"Your questions and passages leave this machine: they go to {destination}.\n"
        assert reporter.text == (expected if destination else "")
    assert address.build_client_options(1)["trust_env"] == str(destination).startswith("https")


@pytest.mark.parametrize(
    "url", ["localhost:8080", f"ftp://me:{SECRET}@a", "http://", "http://a:b", "http://a:99999"]
)
def test_invalid_url_is_rejected_without_echoing_it(url):
    with pytest.raises(UsageError, match=r"^--server must be a URL such as http://127.0.0.1:8080/v1.$"):
        ServerAddress.parse(url)


def test_proxy_variables_and_redirects_are_ignored(server, generate_reply, monkeypatch):
    with MockServer() as other_server:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, other_server.url.removesuffix("/v1"))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert generate_reply().text == "Fine."

        server.responses = [HttpResponse(307, "", {"Location": f"{other_server.url}/chat/completions"})]
        with pytest.raises(ModelError, match="Redirects are not followed"):
            generate_reply()
        assert other_server.request_paths == []


def test_only_server_key_is_sent_and_errors_redact_it(server, open_remote_model, generate_reply, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-another-server")
    generate_reply()
    monkeypatch.setenv("LOCALTHOUGHT_SERVER_KEY", f"{SECRET}\n")
    server.responses = [build_error(401, f"Incorrect key: {SECRET}")]

    with pytest.raises(ModelError, match=r"Incorrect key: \*\*\*.*LOCALTHOUGHT_SERVER_KEY"):
        generate_reply()

    assert [headers["Authorization"] for headers in server.request_headers] == [None] * 2 + [
        f"Bearer {SECRET}"
    ] * 2
    with pytest.raises(UsageError, match=r"^server_key must contain only printable ASCII[. \w]*$"):
        open_remote_model(server_key=f"{SECRET}\n“")
    assert SECRET not in repr(Settings.load(server=f"http://me:{SECRET}@127.0.0.1"))


def test_url_credentials_and_query_are_sent(server, open_remote_model, generate_reply):
    generate_reply(model=open_remote_model(server=server.url.replace("//", "//me:p%40ss@") + "?version=1"))

    assert {headers["Authorization"] for headers in server.request_headers} == {
        f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    }
    assert server.request_paths == ["/v1/models?version=1", "/v1/chat/completions?version=1"]
