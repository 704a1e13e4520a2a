import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from localthought.errors import LocalthoughtError
from localthought.evaluation.tasks.short_answers import PopQA
from tests.evaluation.fakes import RecordingReporter

DATASET_TSV = b'question\tpossible_answers\nWhat is the capital of Peru?\t["Lima"]\n'


class DatasetHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path == "/popQA.tsv":
            status, headers, body = 302, {"Location": "/storage"}, b""
        else:
            status, headers, body = self.server.reply
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def dataset_server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), DatasetHandler) as server:
        server.requests, server.reply = [], (200, {}, DATASET_TSV)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(
            PopQA, "downloads", {"popQA.tsv": f"http://127.0.0.1:{server.server_port}/popQA.tsv"}
        )
        yield server
        server.shutdown()


def test_dataset_is_downloaded_once_and_reported(dataset_server, run_capitals):
    reporter = RecordingReporter()
    assert run_capitals("popqa", data=None, reporter=reporter).to_json()["results"][0]["score"] == 100
    assert "Downloading popqa from http://127.0.0.1" in reporter.text
    run_capitals("popqa", data=None, offline=True)
    assert dataset_server.requests == ["/popQA.tsv", "/storage"]


def test_offline_mode_sends_no_request(dataset_server, run_capitals):
    with pytest.raises(LocalthoughtError, match=r"offline mode forbids.*--data"):
        run_capitals("popqa", data=None, offline=True)
    assert not dataset_server.requests


@pytest.mark.parametrize(
    "reply",
    [
        (404, {}, b""),
        (200, {"Content-Length": 999}, DATASET_TSV),
        (200, {"Content-Type": "text/html"}, b"Log in"),
    ],
    ids=["missing", "truncated", "login page"],
)
def test_failed_download_leaves_no_file(dataset_server, run_capitals, home, reply):
    dataset_server.reply = reply
    with pytest.raises(LocalthoughtError, match="could not be downloaded"):
        run_capitals("popqa", data=None)
    assert not list((home / "evaluations" / "data").iterdir())
