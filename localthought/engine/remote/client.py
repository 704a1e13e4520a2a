"""The HTTP client for chat completions: token estimates, admission control, keep-alive and retries."""

import asyncio
import itertools
import json
import math
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import aclosing, asynccontextmanager
from functools import lru_cache
from typing import Any

import httpx2

from localthought.engine.protocol import Usage
from localthought.engine.remote import errors
from localthought.engine.remote.address import ServerAddress
from localthought.engine.remote.responses import ResponseChunk

type RequestBody = dict[str, Any]

# Overhead: the role and its delimiters, and the system prompt or date that some templates add.
_TOKENS_PER_MESSAGE = 6
_TOKENS_PER_PROMPT = 40
# Hashes, keys and encoded data, which no vocabulary compresses much.
_ENCODED_DATA_PATTERN = re.compile(r"[A-Za-z0-9+/]{32,}")
# Small vocabularies use one token for two or three letters of a rare word, and for each Cyrillic letter.
_TOKEN_PATTERN = re.compile(r" ?[A-Z]?(?:[a-z]{2}(?=[a-z]{6})|[a-z]{1,3})| {2,4}| ?[A-Z]|[А-я]")
# llama-server and uvicorn close an idle connection after five seconds.
_KEEPALIVE_SECONDS = 4
_REQUIRED_FIELDS = {
    "model", "messages", "max_tokens", "temperature", "stream", "continue_final_message",
    "add_generation_prompt",
}  # fmt: skip
_FIELD_ALIAS_PATTERNS = {
    "logprobs": "(top_)?logprobs",
    "top_logprobs": "(top_)?logprobs",
    "reasoning_effort": "reasoning(_effort)?|think(ing)?",
}


def estimate_prompt_tokens(contents: Iterable[str]) -> int:
    return _TOKENS_PER_PROMPT + sum(_TOKENS_PER_MESSAGE + estimate_tokens(text) for text in contents)


@lru_cache(maxsize=64)
def estimate_tokens(text: str) -> int:
    """Overestimate without a vocabulary. Unmatched text (digits, symbols, Chinese) is one token per byte."""
    plain_text = _ENCODED_DATA_PATTERN.sub(".", text)
    unmatched_text, token_count = _TOKEN_PATTERN.subn("", plain_text)
    return len(text) - len(plain_text) + token_count + len(unmatched_text.encode(errors="replace"))


class RequestLimiter:
    def __init__(self, max_concurrent_requests: int) -> None:
        self.max_tokens: float = math.inf
        """The limit for all in-flight requests combined. A single request is always admitted."""
        self._semaphore = asyncio.Semaphore(max_concurrent_requests)
        self._slot_released = asyncio.Event()
        self._reserved_tokens: list[int] = []
        self._virtual_time = 0.0
        self._last_update_time = time.perf_counter()

    @asynccontextmanager
    async def acquire_slot(self, token_count: int, usage: Usage) -> AsyncIterator[None]:
        """Wait for capacity. On exit, add the elapsed virtual time to `usage.seconds`."""
        async with self._semaphore:
            while self._reserved_tokens and sum(self._reserved_tokens) + token_count > self.max_tokens:
                self._slot_released.clear()
                await self._slot_released.wait()
            start_time = self._advance_virtual_time()
            self._reserved_tokens.append(token_count)
            try:
                yield
            finally:
                usage.seconds += self._advance_virtual_time() - start_time
                self._reserved_tokens.remove(token_count)
                self._slot_released.set()

    def _advance_virtual_time(self) -> float:
        """Virtual time advances at 1/n of wall time while n requests are in flight."""
        now = time.perf_counter()
        self._virtual_time += (now - self._last_update_time) / max(1, len(self._reserved_tokens))
        self._last_update_time = now
        return self._virtual_time


class HttpSession:
    """The state that is bound to one event loop. It closes when that loop cancels its tasks at shutdown."""

    def __init__(self, address: ServerAddress, timeout: float, max_concurrent_requests: int) -> None:
        self.loop = asyncio.get_running_loop()
        self.limiter = RequestLimiter(max_concurrent_requests)
        self.probe_lock = asyncio.Lock()
        limits = httpx2.Limits(max_connections=None, keepalive_expiry=_KEEPALIVE_SECONDS)
        self.http_client = httpx2.AsyncClient(limits=limits, **address.build_client_options(timeout))
        self._cleanup_task = asyncio.create_task(self._close_when_cancelled())

    def close(self) -> None:
        if not self.loop.is_closed():
            self.loop.call_soon_threadsafe(self._cleanup_task.cancel)

    async def _close_when_cancelled(self) -> None:
        try:
            await asyncio.Event().wait()
        finally:
            await self.http_client.aclose()


class CompletionClient:
    def __init__(self, address: ServerAddress, context_size: int, timeout: float, max_requests: int) -> None:
        self._address, self._context_size = address, context_size
        self._timeout, self._max_concurrent_requests = timeout, max_requests
        self._unsupported_fields: set[str] = set()
        self._session: HttpSession | None = None

    @property
    def session(self) -> HttpSession:
        if not self._session or self._session.loop is not asyncio.get_running_loop():
            self._session = HttpSession(self._address, self._timeout, self._max_concurrent_requests)
        return self._session

    def close(self) -> None:
        if self._session:
            self._session.close()

    async def call_with_retries[T](self, operation: Callable[[], Awaitable[T]]) -> T:
        attempts = itertools.count()
        while True:
            try:
                return await operation()
            except errors.TransientError as error:
                if isinstance(error, errors.KvCacheFullError):
                    self.session.limiter.max_tokens = self._context_size
                await asyncio.sleep(error.get_retry_delay(next(attempts)))

    async def fetch_completion(self, body: RequestBody, usage: Usage) -> ResponseChunk:
        async def fetch_last_chunk() -> ResponseChunk:
            return [chunk async for chunk in self.stream_chunks(body, usage)][-1]

        return await self.call_with_retries(fetch_last_chunk)

    async def stream_chunks(self, body: RequestBody, usage: Usage) -> AsyncGenerator[ResponseChunk]:
        """Make one attempt, and add its token counts to `usage`. Closing the generator aborts the request."""
        prompt_tokens = estimate_prompt_tokens(message["content"] for message in body["messages"])
        last_usage, chunk_count = None, 0
        try:
            async with self.session.limiter.acquire_slot(prompt_tokens + body["max_tokens"], usage):
                with errors.translate_http_errors(self._address, self._timeout):
                    async with aclosing(await self._send_request(body)) as response:
                        async for chunk in self._read_chunks(response):
                            last_usage = chunk.usage or last_usage
                            chunk_count += bool(chunk.text)
                            yield chunk
        finally:
            usage.add(last_usage or Usage(prompt_tokens if chunk_count else 0, generated_tokens=chunk_count))

    async def _send_request(self, body: RequestBody) -> httpx2.Response:
        """Resend without the optional fields that a rejection names. If that succeeds, always omit them."""
        omitted_fields = set(self._unsupported_fields)
        url, headers = f"{self._address.url}/chat/completions", {"Content-Type": "application/json"}
        while True:
            payload = {name: value for name, value in body.items() if name not in omitted_fields}
            http_client = self.session.http_client
            request = http_client.build_request("POST", url, content=json.dumps(payload), headers=headers)
            response = await http_client.send(request, stream=True)
            if response.is_success:
                self._unsupported_fields |= omitted_fields
                return response
            async with aclosing(response):
                await response.aread()
            try:
                errors.check_status(response, self._address)
            except errors.RequestRejectedError:
                optional_fields = payload.keys() - _REQUIRED_FIELDS
                if not (names := {name for name in optional_fields if _has_field_name(response.text, name)}):
                    raise
                omitted_fields |= names

    async def _read_chunks(self, response: httpx2.Response) -> AsyncGenerator[ResponseChunk]:
        if "event-stream" not in response.headers.get("content-type", ""):
            yield self._parse_chunk(await response.aread(), is_streamed=False)
            return
        is_finished = False
        # Reading past [DONE] to the end of the body makes the connection reusable.
        async for event in httpx2.EventSource(response):
            if event.data == "[DONE]":
                is_finished = True
            elif event.data:
                chunk = self._parse_chunk(event.data, is_streamed=True)
                is_finished |= bool(chunk.finish_reason)
                yield chunk
        if not is_finished:
            raise errors.TransientError(
                f"The stream from {self._address.url} ended with an incomplete reply."
            )

    def _parse_chunk(self, text: str | bytes, *, is_streamed: bool) -> ResponseChunk:
        with errors.translate_parse_errors(self._address):
            data = json.loads(text)
            if data.get("error") or data.get("object") == "error":
                raise errors.parse_error_body(data, self._address)
            if not is_streamed and not data["choices"]:
                raise ValueError("choices is empty")
            return ResponseChunk.from_json(data)


def _has_field_name(error_text: str, field: str) -> bool:
    return bool(re.search(rf"\b({_FIELD_ALIAS_PATTERNS.get(field, field)})\b", error_text, re.IGNORECASE))
