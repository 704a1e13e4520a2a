"""Binds the listening socket, and runs the application in a uvicorn thread."""

import errno
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import quote

import uvicorn

from localthought.catalog import LocalModel
from localthought.client.discovery import build_url, register_server
from localthought.errors import LocalthoughtError
from localthought.reasoner import Reasoner
from localthought.server.app import create_app
from localthought.server.middleware import AccessPolicy

# Exceeds typical client idle timeouts, so that the server never closes a connection as it is being reused.
_KEEP_ALIVE_TIMEOUT_SECONDS = 120
_SHUTDOWN_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class ServerHandle:
    url: str
    token: str
    thread: threading.Thread

    @property
    def page_url(self) -> str:
        return f"{self.url}/?token={quote(self.token, safe='')}"

    def wait_for_exit(self) -> None:
        """Block while the server runs. Polls, because Ctrl-C does not interrupt `Thread.join` on Windows."""
        while self.thread.is_alive():
            time.sleep(0.2)
        raise LocalthoughtError("The server thread exited unexpectedly. Restart the server.")


def create_listener(host: str = "127.0.0.1", port: int = 0) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        message = f"Cannot listen on {host}, port {port}: {error}. Check --host and --port."
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            message = f"Port {port} is in use. Choose another with --port, or a free one with --port 0."
        raise LocalthoughtError(message) from error
    # Accepted sockets inherit this. Nagle's algorithm would delay each event until the previous one's ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def run_server(
    reasoner: Reasoner, listener: socket.socket, access: AccessPolicy | None = None
) -> Iterator[ServerHandle]:
    """Serve in a background thread. `reasoner` needs a `ServerReporter` to route notes to their requests.

    On exit, pending requests receive the `shutting_down` error.
    """
    host, port = listener.getsockname()[:2]
    access = access or AccessPolicy(host)
    config = uvicorn.Config(
        create_app(reasoner, access),
        # uvicorn's log would contain the token, file names and exception messages.
        log_config=None,
        log_level="critical",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        lifespan="off",
        ws="none",
        timeout_keep_alive=_KEEP_ALIVE_TIMEOUT_SECONDS,
        timeout_graceful_shutdown=0,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="localthought-http", daemon=True)
    model_file = reasoner.model_location.path if isinstance(reasoner.model_location, LocalModel) else None
    thread.start()
    try:
        with register_server(reasoner.settings, model_file, host, port, access.token):
            yield ServerHandle(build_url(host, port), access.token, thread)
    finally:
        server.should_exit = True
        # A request may be blocked in a thread that cannot be cancelled, such as an embedder download.
        thread.join(_SHUTDOWN_TIMEOUT_SECONDS)
