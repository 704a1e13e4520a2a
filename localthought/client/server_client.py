"""Delegates `ask` and `search` to a running server, if it would return the same result as this process.

Requests use http.client, which imports quickly and ignores proxy variables. Most imports are lazy, because
every `ask` and `search` loads this module, even when no server is running.
"""

import json
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
lazy import socket
lazy from concurrent.futures import ThreadPoolExecutor
lazy from http import HTTPStatus
lazy from http.client import HTTPConnection, HTTPException, HTTPResponse

from localthought.client import discovery
from localthought.client.discovery import ServerRecord
from localthought.errors import LocalthoughtError, UsageError
from localthought.library.types import SearchOutcome
from localthought.progress import Reporter
from localthought.settings import MAX_CONCURRENT_QUESTIONS, Settings, drop_none_values
lazy from localthought.answer import Answer, serialize_passage
lazy from localthought.catalog import Catalog
lazy from localthought.library import ContextSource, read_context
lazy from localthought.library.registry import DEFAULT_LIBRARY_NAME
lazy from localthought.methods.core.inquiry import DEFAULT_TOP_K
lazy from localthought.methods.registry import METHODS
lazy from localthought.pipeline.planning import Planner
lazy from localthought.pipeline.resources import LibraryCache
lazy from localthought.trace import Event, Node

# The server process is known to be alive, and waiting is cheaper than loading a second copy of the model.
_STATUS_TIMEOUT_SECONDS = 10
_RETRY_DELAY_SECONDS = 0.5
_REQUEST_OVERHEAD_BYTES = 4096


class ServerConnection:
    """A thread-safe client. `close` aborts all pending requests, which cancels them on the server."""

    def __init__(self, record: ServerRecord, reporter: Reporter) -> None:
        self.record = record
        self.reporter = reporter
        self.status: dict[str, Any] = {}
        self._sockets: set[socket.socket] = set()
        self._is_closed = False

    @classmethod
    def connect_to_server(cls, record: ServerRecord, reporter: Reporter) -> Self | None:
        """Return a connection with `status` loaded, or None if the status request fails."""
        connection = cls(record, reporter)
        try:
            with connection._send_request("/api/status", None, _STATUS_TIMEOUT_SECONDS) as response:
                connection.status = json.load(response)
        except LocalthoughtError:
            return None
        return connection

    def is_within_limits(self, texts: Sequence[str], common_fields: Mapping[str, Any]) -> bool:
        """Return whether the server accepts a request with `common_fields` for each of `texts`."""
        values = common_fields.get("settings", common_fields)
        values = {**values, "globs": len(common_fields.get("within", ()))}
        if any(values.get(name, 0) > limit for name, limit in self.status["limits"].items()):
            return False
        max_text_bytes = max((len(json.dumps(text)) for text in texts), default=0)
        request_bytes = max_text_bytes + len(json.dumps(common_fields)) + _REQUEST_OVERHEAD_BYTES
        return request_bytes <= int(self.status["max_request_bytes"])

    def post_json(self, path: str, body: dict[str, Any]) -> Any:
        with self._send_request(path, body) as response:
            result = json.load(response)
        for text in result.get("notes", ()):
            self._report_note(text)
        return result

    def stream_events(self, path: str, body: dict[str, Any]) -> Generator[dict[str, Any]]:
        """Yield server-sent events until the caller stops. Raise on an error event or the end of stream."""
        with self._send_request(path, body) as response:
            for line in response:
                if line.startswith(b"data:"):
                    event = json.loads(line.removeprefix(b"data:"))
                    if event["type"] == "error":
                        raise _parse_error(event["error"])
                    if event["type"] == "note":
                        self._report_note(event["text"])
                    yield event
            raise ConnectionResetError

    def close(self) -> None:
        self._is_closed = True
        for open_socket in self._sockets.copy():
            with suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)

    def _report_note(self, text: str) -> None:
        # Deduplicated here, because the server repeats a note for every request.
        self.reporter.report_once(text, text)

    @contextmanager
    def _send_request(
        self, path: str, body: object, timeout_seconds: float | None = None
    ) -> Iterator[HTTPResponse]:
        """Yield the response, retrying for as long as the server returns 429 (queue full)."""
        headers = {"Authorization": f"Bearer {self.record.token}", "Content-Type": "application/json"}
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
        try:
            while True:
                with self._open_connection(timeout_seconds) as connection:
                    connection.request(method, path, content, headers)
                    with connection.getresponse() as response:
                        if response.status == HTTPStatus.OK:
                            yield response
                            return
                        if response.status != HTTPStatus.TOO_MANY_REQUESTS:
                            raise _parse_error(json.load(response)["error"])
                time.sleep(_RETRY_DELAY_SECONDS)
        except (OSError, HTTPException, ValueError) as error:
            raise LocalthoughtError(
                f"The server at {self.record.url} disconnected before completing the request to {path}. "
                "Run the command again."
            ) from error

    @contextmanager
    def _open_connection(self, timeout_seconds: float | None) -> Iterator[HTTPConnection]:
        connection = HTTPConnection(*self.record.address, timeout=timeout_seconds)
        connection.connect()
        open_socket = connection.sock
        self._sockets.add(open_socket)
        try:
            # Checked after connecting: if the server still owns the port, it owned it at connection time.
            if self._is_closed or not self.record.is_listening():
                raise ConnectionAbortedError
            yield connection
        finally:
            self._sockets.discard(open_socket)
            connection.close()


def _parse_error(error: dict[str, Any]) -> LocalthoughtError:
    """Return an exception with the message and exit status that a standalone command would have."""
    return (UsageError if error["code"] == "usage_error" else LocalthoughtError)(error["message"])


def _build_scope_fields(within: Sequence[str]) -> dict[str, object]:
    return {"within": list(within), "directory": str(Path.cwd())} if within else {}


@dataclass(frozen=True)
class DelegatedLibrary:
    """Implements `Library.select_and_search` through a server."""

    connection: ServerConnection
    name: str

    def select_and_search(
        self, texts: Sequence[str], top_k: int, globs: Sequence[str]
    ) -> list[SearchOutcome]:
        common_fields = {"library": self.name, "top_k": top_k, **_build_scope_fields(globs)}
        bodies = (self.connection.post_json("/api/search", common_fields | {"query": text}) for text in texts)
        return list(map(SearchOutcome.from_json, bodies))

    def close(self) -> None:
        self.connection.close()


def connect_delegated_library(
    settings: Settings, texts: Sequence[str], top_k: int, within: Sequence[str], reporter: Reporter
) -> DelegatedLibrary | None:
    """Connect to a server that would return the same hits for `texts` as this process, or return None."""
    for server in discovery.find_running_servers(settings):
        if discovery.find_setting_mismatch(settings, server, for_answers=False):
            continue
        connection = ServerConnection.connect_to_server(server, reporter)
        if connection and connection.is_within_limits(texts, {"top_k": top_k, "within": within}):
            return DelegatedLibrary(connection, settings.library or DEFAULT_LIBRARY_NAME)
    return None


@dataclass(frozen=True)
class DelegatedReasoner:
    """Implements `Reasoner.ask` and `ask_many` through a server. Every request includes `common_fields`."""

    connection: ServerConnection
    settings: Settings
    model_name: str
    common_fields: dict[str, Any]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def ask(
        self, question: str, *, within: Sequence[str] = (), on_event: Callable[[Event], None] | None = None
    ) -> Answer:
        body = self.common_fields | _build_scope_fields(within) | {"question": question, "stream": True}
        with (
            closing(self.connection.stream_events("/api/ask", body)) as events,
            closing(_EventDispatcher(on_event, self.connection.reporter)) as dispatcher,
        ):
            while (event := next(events))["type"] != "answer":
                dispatcher.dispatch_event(event)
        return replace(Answer.from_json(event["answer"]), model=self.model_name)

    def ask_many(
        self, questions: Sequence[str], *, within: Sequence[str] = ()
    ) -> Iterator[Answer | LocalthoughtError]:
        def get_answer_or_error(question: str) -> Answer | LocalthoughtError:
            try:
                return self.ask(question, within=within)
            except LocalthoughtError as error:
                return error

        executor = ThreadPoolExecutor(MAX_CONCURRENT_QUESTIONS)
        try:
            yield from executor.map(get_answer_or_error, questions)
        finally:
            executor.shutdown(wait=False, cancel_futures=True)


class _EventDispatcher:
    """Converts server-sent events into calls to `on_event` and `reporter`."""

    def __init__(self, on_event: Callable[[Event], None] | None, reporter: Reporter) -> None:
        self._on_event = on_event or (lambda event: None)
        self._reporter = reporter
        self._nodes: dict[int, Node] = {}
        self._tasks: dict[int, tuple[ExitStack, Callable[[int], None]]] = {}

    def dispatch_event(self, event: dict[str, Any]) -> None:
        match event["type"]:
            case "added" | "changed":
                # Updated in place, because listeners keep references to nodes.
                node = self._nodes.setdefault(event["node"]["id"], Node(**event["node"]))
                vars(node).update(event["node"])
                self._on_event(Event(event["type"], node))
            case "text":
                node = self._nodes[event["id"]]
                node.text += event["text"]
                self._on_event(Event("text", node, event["text"]))
            case "task":
                stack = ExitStack()
                task = self._reporter.track_progress(event["label"], event["total"], event["unit"])
                self._tasks[event["id"]] = stack, stack.enter_context(task)
            case "progress":
                self._tasks[event["id"]][1](event["amount"])
            case "done":
                self._tasks.pop(event["id"])[0].close()

    def close(self) -> None:
        for stack, _ in reversed(self._tasks.values()):
            stack.close()


def connect_delegated_reasoner(
    questions: Sequence[str],
    within: Sequence[str],
    *,
    docs: Sequence[Path],
    context: ContextSource | None,
    reporter: Reporter,
    **flags: Any,
) -> DelegatedReasoner | None:
    """Return None if no server is compatible, or if the arguments are invalid, which Reasoner reports."""
    settings = Settings.load(**flags)
    source_count = sum([bool(flags.get("library")), bool(docs), context is not None])
    if source_count > 1 or not (connection := _connect_to_compatible_server(settings, reporter)):
        return None
    libraries = LibraryCache(settings, reporter, docs)
    planner = Planner(settings, flags.get("method"), libraries)
    settings, method = planner.select_method({}, has_context=context is not None)
    resolved_settings = _resolve_top_k(settings)
    overrides = {name: getattr(resolved_settings, name) for name in discovery.REQUEST_SETTINGS}
    common_fields = {"method": settings.method, "settings": drop_none_values(overrides), "library": False}
    if context is not None:
        common_fields["context"] = list(map(serialize_passage, read_context(context, reporter)))
    elif method.library != "unused":
        # This process indexes `docs`. The server only searches stored libraries.
        if library_name := libraries.resolve_name():
            libraries.registry.get_database(library_name).check_exists()
            common_fields["library"] = library_name
        elif method.library == "required":
            return None
    if within and not common_fields["library"]:
        return None
    if not connection.is_within_limits(questions, common_fields | _build_scope_fields(within)):
        url = connection.record.url
        reporter.report_message(f"Not using the server at {url}: the request exceeds its limits.")
        return None
    # Several model names can resolve to the same file, so report the name that this command used.
    model_name = Catalog(settings).resolve_source().name if settings.model else connection.status["model"]
    return DelegatedReasoner(connection, settings, model_name, common_fields)


def find_incompatible_setting(settings: Settings, server: ServerRecord) -> str | None:
    """Return the first setting that prevents `ask` from using `server`. An unset model matches any."""
    if server.model_file is None:
        return "model"
    if settings.model:
        path = Catalog(settings).resolve_source().find_installed_path()
        if not path or discovery.get_file_signature(path) != server.model_file:
            return "model"
    return discovery.find_setting_mismatch(_resolve_top_k(settings), server, for_answers=True)


def list_candidate_servers(settings: Settings) -> list[ServerRecord]:
    """List the running servers. A custom method file and `--server` are never delegated."""
    if settings.server or settings.method not in METHODS:
        return []
    return list(discovery.find_running_servers(settings))


def _resolve_top_k(settings: Settings) -> Settings:
    """Make the default top_k explicit, because a request cannot reset the server's top_k to None."""
    return settings.override(top_k=settings.top_k or DEFAULT_TOP_K)


def _connect_to_compatible_server(settings: Settings, reporter: Reporter) -> ServerConnection | None:
    skip_message = None
    for server in list_candidate_servers(settings):
        if setting_name := find_incompatible_setting(settings, server):
            skip_message = f"Not using the server at {server.url}: its {setting_name} differs."
        elif connection := ServerConnection.connect_to_server(server, reporter):
            return connection
        else:
            skip_message = f"Not using the server at {server.url}: its status request failed."
    if skip_message:
        reporter.report_message(skip_message)
    return None
