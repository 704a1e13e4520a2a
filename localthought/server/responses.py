"""JSON and server-sent event responses, and the parts of the OpenAPI document that describe them."""

import asyncio
import json
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from fastapi import FastAPI
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from localthought.server.errors import ErrorBody, to_api_error

type _ResponseSpecs = dict[int | str, dict[str, Any]]
type EventEmitter = Callable[[object], None]
"""Sends one event. Thread-safe."""

KEEP_ALIVE_INTERVAL_SECONDS = 5.0
ERROR_RESPONSES: _ResponseSpecs = {"default": {"model": ErrorBody, "description": "An error"}}
# FastAPI takes one model per status, so the event schema is first registered under this unused status.
_EVENTS_PLACEHOLDER_STATUS = 299


def _encode_json(value: object) -> bytes:
    """Encode as ASCII, which preserves surrogates in file names. NaN becomes null, for JSON.parse."""
    try:
        return json.dumps(value, default=str, allow_nan=False).encode()
    except ValueError:
        return _encode_json(json.loads(json.dumps(value, default=str), parse_constant=lambda _: None))


class JsonResponse(Response):
    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return _encode_json(content)


class EventStreamResponse(Response):
    """Runs `producer` and streams the events that it emits. Strings are sent verbatim, others as JSON.

    Headers are deferred until the first event or keep-alive, so that an early error keeps its HTTP status.
    """

    media_type = "text/event-stream"

    def __init__(
        self,
        producer: Callable[[EventEmitter], Coroutine[Any, Any, None]],
        error_fields: dict[str, object] | None = None,
    ) -> None:
        self.status_code, self.background = 200, None
        self.init_headers({"X-Accel-Buffering": "no"})
        self._producer = producer
        self._error_fields = error_fields or {}
        self._pending_frames: list[bytes] = []
        self._wakeup = asyncio.Event()
        self._has_started = False

    @staticmethod
    def describe_events(event_model: Any) -> _ResponseSpecs:
        """Return the `responses` argument of a route that can stream events of `event_model`."""
        return {_EVENTS_PLACEHOLDER_STATUS: {"model": event_model, "description": "Events"}}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        loop = asyncio.get_running_loop()

        def emit(event: object) -> None:
            self._pending_frames.append(_encode_frame(event))
            with suppress(RuntimeError):  # The event loop is closed.
                loop.call_soon_threadsafe(self._wakeup.set)

        producer_task = asyncio.create_task(self._producer(emit))
        producer_task.add_done_callback(lambda _: self._wakeup.set())
        try:
            await self._relay_events(producer_task, send)
        except (Exception, asyncio.CancelledError) as error:
            if not self._has_started:
                raise
            emit(self._error_fields | to_api_error(error).to_json())
        finally:
            producer_task.cancel()
        await self._flush_frames(send, more_body=False)

    async def _relay_events(self, producer_task: asyncio.Task[None], send: Send) -> None:
        while True:
            try:
                async with asyncio.timeout(KEEP_ALIVE_INTERVAL_SECONDS):
                    await self._wakeup.wait()
            except TimeoutError:
                self._pending_frames.append(b": keep-alive\n\n")
            self._wakeup.clear()
            if producer_task.done():
                return producer_task.result()
            await self._flush_frames(send, more_body=True)

    async def _flush_frames(self, send: Send, *, more_body: bool) -> None:
        if not self._has_started:
            self._has_started = True
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        # Removes only the copied frames, because another thread may append concurrently.
        frames = self._pending_frames[:]
        del self._pending_frames[: len(frames)]
        await send({"type": "http.response.body", "body": b"".join(frames), "more_body": more_body})


def _encode_frame(event: object) -> bytes:
    return b"data: %s\n\n" % (event.encode() if isinstance(event, str) else _encode_json(event))


def build_openapi_document(app: FastAPI) -> dict[str, Any]:
    """Add the bearer scheme to FastAPI's document, and move the event schemas under status 200."""
    document = app.openapi()
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}]
    for operations in document["paths"].values():
        for responses in (operation["responses"] for operation in operations.values()):
            if events := responses.pop(str(_EVENTS_PLACEHOLDER_STATUS), None):
                responses["200"]["content"]["text/event-stream"] = events["content"]["application/json"]
    return document
