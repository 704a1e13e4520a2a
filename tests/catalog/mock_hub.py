"""A loopback server for Hugging Face's download protocol, with fault injection."""

import hashlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

COMMIT = "c0" * 20
_LARGE_FILE_SUFFIXES = (".gguf", ".safetensors", ".bin")


@dataclass
class RecordedRequest:
    method: str
    path: str
    headers: dict
    is_storage: bool


class MockHub:
    """Like the real Hub, redirects large files to a storage server and small ones to a relative URL."""

    def __init__(self):
        self.repos = {}
        self.requests = []
        self.gated_tokens = {}  # the required token, by repository id
        self.status = None  # if set, the HTTP status of every response
        self.disconnect_offsets = []  # the bytes to send in each subsequent large download
        self.corrupts_data = False
        self.ignores_range = False
        self.before_send = lambda: None
        self._servers = [ThreadingHTTPServer(("127.0.0.1", 0), _HubHandler) for _ in range(2)]
        for server, is_storage in zip(self._servers, (False, True), strict=True):
            server.hub, server.is_storage = self, is_storage
            threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        self.url, self.storage_url = (f"http://127.0.0.1:{server.server_port}" for server in self._servers)

    def add_directory(self, repo, directory):
        self.repos[repo] = {path.name: path.read_bytes() for path in directory.iterdir()}

    def list_downloads(self):
        """Return the GET requests that reached the storage server."""
        return [request for request in self.requests if request.is_storage and request.method == "GET"]

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()


class _HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server.hub, unquote(self.path)
        hub.requests.append(RecordedRequest(self.command, path, dict(self.headers), self.server.is_storage))
        if hub.status:
            return self._send_reply(hub.status, body=b"<html>Sign in to continue</html>")
        owner, name, *path_parts = path.removeprefix("/api/models").removeprefix("/cache").split("/")[1:]
        repo, file = f"{owner}/{name}", "/".join(path_parts[2:])
        if repo not in hub.repos:
            return self._send_reply(401, {"X-Error-Code": "RepoNotFound"})
        if not path_parts:
            repo_info = {"sha": COMMIT, "siblings": [{"rfilename": file} for file in hub.repos[repo]]}
            return self._send_reply(200, body=json.dumps(repo_info).encode())
        data = hub.repos[repo][file]
        if self.server.is_storage:
            return self._send_large_file(hub, data)
        if repo in hub.gated_tokens and self.headers["Authorization"] != f"Bearer {hub.gated_tokens[repo]}":
            return self._send_reply(401, {"X-Error-Code": "GatedRepo"})
        if file.endswith(_LARGE_FILE_SUFFIXES):
            linked_headers = {
                "X-Linked-Size": len(data),
                "X-Linked-ETag": f'"{hashlib.sha256(data).hexdigest()}"',
            }
            return self._send_reply(302, {"Location": hub.storage_url + quote(path), **linked_headers})
        if not path.startswith("/cache"):
            return self._send_reply(307, {"Location": "/cache" + quote(path)}, b"Redirecting")
        return self._send_reply(200, {"ETag": f'W/"{hashlib.sha1(data).hexdigest()}"'}, data)

    do_HEAD = do_GET

    def _send_large_file(self, hub, data):
        hub.before_send()
        data = data[:-1] + bytes([data[-1] ^ hub.corrupts_data])
        start = 0 if hub.ignores_range else int(self.headers.get("Range", "bytes=0-")[6:-1])
        max_bytes = hub.disconnect_offsets.pop(0) if hub.disconnect_offsets else None
        self._send_reply(206 if start else 200, {"ETag": f'"{"f" * 64}"'}, data[start:], max_bytes)

    def _send_reply(self, status, headers=None, body=b"", max_bytes=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:max_bytes])

    def log_message(self, *arguments):
        pass
