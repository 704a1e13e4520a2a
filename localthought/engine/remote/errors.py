"""Classifies failed requests, and computes retry delays."""

import random
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2

from localthought.engine.remote.address import ServerAddress
from localthought.errors import ContextError, LocalthoughtError, ModelError

RETRY_DELAYS_SECONDS = (0.1, 1.0, 4.0)
_MAX_RETRY_AFTER_SECONDS = 60
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
_MAX_DETAIL_CHARS = 400
_OVERFLOW_REGEX = re.compile(r"context[ _](length|size|window)|maximum (allowed|model) (input )?length", re.I)
# llama-server's message when concurrent requests, each of which fits, have filled its unified KV cache.
_KV_CACHE_FULL_MESSAGE = "Context size has been exceeded"


class RequestRejectedError(ModelError):
    """Retrying the same request would fail again."""


class TransientError(ModelError):
    """A retry may succeed."""

    retry_after_seconds = 0.0

    def get_retry_delay(self, attempt: int) -> float:
        """Return the delay in seconds after the zero-based `attempt`. Raises `ModelError` after the last."""
        if self.retry_after_seconds > _MAX_RETRY_AFTER_SECONDS:
            raise ModelError(f"{self} Retry-After is {self.retry_after_seconds:,.0f} seconds.") from self
        if attempt >= len(RETRY_DELAYS_SECONDS):
            raise ModelError(f"{self} All {attempt + 1} attempts failed.") from self
        return max(self.retry_after_seconds, RETRY_DELAYS_SECONDS[attempt] * random.uniform(1, 1.25))


class KvCacheFullError(TransientError):
    """The server's KV cache is too small for its concurrent requests."""


@contextmanager
def translate_http_errors(address: ServerAddress, timeout: float | None) -> Iterator[None]:
    try:
        yield
    except (httpx2.ReadTimeout, httpx2.WriteTimeout) as error:
        # A retry would only lengthen the queue of an overloaded server.
        raise ModelError(
            f"The request to {address.url} timed out after {timeout:g} s without data. "
            "Increase server_timeout or reduce server_requests."
        ) from error
    except httpx2.RequestError as error:
        cause = address.redact_secrets(str(error)).rstrip(".") or type(error).__name__
        raise TransientError(
            f"The connection to the server at {address.url} failed: {cause}. Check that it is running."
        ) from error


@contextmanager
def translate_parse_errors(address: ServerAddress) -> Iterator[None]:
    """Wraps code that reads fields from a server's JSON."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise RequestRejectedError(
            f"The response from {address.url} is not in the OpenAI API format. Check the --server URL."
        ) from error


def check_status(response: httpx2.Response, address: ServerAddress) -> None:
    """Raise for an error status. The body of `response` must have been read."""
    if response.is_success:
        return
    is_html = "html" in response.headers.get("content-type", "")
    body: Any = response.reason_phrase if is_html else response.text
    with suppress(ValueError):
        body = response.json()
    error = parse_error_body(body or response.reason_phrase, address, response.status_code)
    if isinstance(error, TransientError):
        error.retry_after_seconds = _parse_retry_after(response.headers.get("retry-after", ""))
    raise error


def parse_error_body(body: Any, address: ServerAddress, status: int | None = None) -> LocalthoughtError:
    """`status` is None for an error event inside a stream."""
    error = body.get("error") or body if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {"message": error}
    status = status or (code if isinstance(code := fields.get("code"), int) else 500)
    detail = address.redact_secrets(str(fields.get("message") or fields.get("detail") or error))
    detail = " ".join(detail[:_MAX_DETAIL_CHARS].split()).rstrip(".")
    message = f"The server at {address.url} returned status {status}: {detail}."
    if _KV_CACHE_FULL_MESSAGE in detail:
        return KvCacheFullError(f"{message} Increase the server's context size or reduce its slots.")
    if status == 413 or _OVERFLOW_REGEX.search(f"{detail} {fields.get('code')} {fields.get('type')}"):
        return ContextError(f"{message} Increase the server's context size or reduce --context-size.")
    if status in _TRANSIENT_STATUSES:
        return TransientError(message)
    if status in (401, 403):
        return ModelError(f"{message} Set LOCALTHOUGHT_SERVER_KEY to its API key.")
    if 300 <= status < 400:
        return ModelError(f"{message} Redirects are not followed: set --server to the target URL.")
    return RequestRejectedError(f"{message} Check the URL and --model." if status == 404 else message)


def build_reasoning_only_error(address: ServerAddress) -> ModelError:
    return ModelError(
        f"The model at {address.url} generated only hidden reasoning. Disable reasoning on the server, "
        "or choose a non-reasoning model."
    )


def _parse_retry_after(header: str) -> float:
    """Return seconds. The header contains either seconds or an HTTP date."""
    with suppress(ValueError):
        return float(header)
    with suppress(ValueError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    return 0
