"""An OpenAI-compatible server on loopback, with responses that a test scripts."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import log

DISCONNECT, HANG = object(), object()
"""Stream events: DISCONNECT closes the connection, and HANG blocks until the client closes it."""


@dataclass
class HttpResponse:
    status_code: int
    body: object = "no"
    headers: dict = field(default_factory=dict)


def build_error(status_code, message, **headers):
    return HttpResponse(status_code, {"error": {"message": message}}, headers)


def build_delta(text=None, finish_reason=None, **fields):
    return {"choices": [{"delta": {"content": text, **fields}, "finish_reason": finish_reason}]}


def build_stream(*chunks, finish_reason="stop"):
    return [*map(build_delta, chunks), build_delta(finish_reason=finish_reason), "[DONE]"]


def build_completion(text, prompt_tokens=10, **message):
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 1}
    return {"choices": [{"message": {"content": text, **message}, "finish_reason": "length"}], "usage": usage}


def build_logprobs(*positions):
    """Each position maps tokens to probabilities, and its first token is the generated one."""
    tokens = [next(iter(probabilities)) for probabilities in positions]
    response = build_completion("".join(tokens))
    top_logprobs = [
        [{"token": token, "logprob": log(probability)} for token, probability in position.items()]
        for position in positions
    ]
    content = [
        {"token": token, "top_logprobs": candidates}
        for token, candidates in zip(tokens, top_logprobs, strict=True)
    ]
    response["choices"][0]["logprobs"] = {"content": content}
    return response


class MockServer(ThreadingHTTPServer):
    """Sends `responses` in order and repeats the last. A list is streamed; a callable receives the body."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.routes = {}
        self.set_models(owned_by="vllm", max_model_len=4096)
        self.responses = [build_stream("Fine.")]
        self.request_bodies, self.request_headers, self.request_paths, self.client_ports = [], [], [], set()
        self.hang_started, self.client_disconnected = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def set_models(self, *names, **card):
        self.routes["/v1/models"] = {"data": [{"id": name, **card} for name in names or ["big"]]}

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._respond(self.server.routes.get(self.path.partition("?")[0], HttpResponse(404)), None)

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.request_bodies.append(body)
        server.client_ports.add(self.client_address[1])
        self._respond(server.responses.pop(0) if server.responses[1:] else server.responses[0], body)

    def _respond(self, response, body):
        self.server.request_headers.append(self.headers)
        self.server.request_paths.append(self.path)
        response = response(body) if callable(response) else response
        with suppress(ConnectionError):
            if isinstance(response, list):
                self._send_stream(response)
            else:
                self._send_response(
                    response if isinstance(response, HttpResponse) else HttpResponse(200, response)
                )

    def _send_response(self, response):
        data = (response.body if isinstance(response.body, str) else json.dumps(response.body)).encode()
        self._send_headers(response.status_code, {"Content-Length": len(data), **response.headers})
        self.wfile.write(data)

    def _send_stream(self, events):
        self._send_headers(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for event in events:
            if event is HANG:
                self.server.hang_started.set()
                with suppress(ConnectionError):
                    self.rfile.read()
                self.server.client_disconnected.set()
            if event in (HANG, DISCONNECT):
                self.close_connection = True
                return
            data = f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def _send_headers(self, status_code, headers):
        self.send_response(status_code)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def log_message(self, *_):
        pass
