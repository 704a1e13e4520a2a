"""Request size limits, and the bounded queue that limits concurrency."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from localthought.server.errors import ApiError

MAX_REQUEST_BYTES = 1 << 20
MAX_MESSAGES = 2000
MAX_CHOICES = 8
MAX_STOP_SEQUENCES, MAX_STOP_CHARS = 16, 200
MAX_GLOBS, MAX_PATH_CHARS = 100, 4096
# An answer reserves KV cells for its maximum length, which delays other requests.
MAX_ANSWER_TOKENS = 2048
MAX_SETTING_VALUES = {"branches": 16, "rounds": 8, "beam": 8, "top_k": 100}
"""Starting the server with a larger value raises that limit."""

MAX_CONCURRENT_QUESTIONS = 8
MAX_CONCURRENT_SEARCHES = 2
QUEUE_CAPACITY = 64
"""Slots per queue, counting both running and waiting requests."""
_RETRY_AFTER_SECONDS = 2


class AdmissionQueue:
    """Runs up to `max_concurrency` requests. The others wait in FIFO order."""

    def __init__(self, max_concurrency: int) -> None:
        self._max_concurrency = max_concurrency
        self._workers = asyncio.Semaphore(max_concurrency)
        self._reserved_count = self._running_count = 0

    @contextmanager
    def reserve_slots(self, count: int = 1) -> Iterator[None]:
        if self._reserved_count + count > QUEUE_CAPACITY:
            message = f"The queue is full ({self._reserved_count}/{QUEUE_CAPACITY} slots). Retry later."
            raise ApiError(429, "queue_full", message, headers={"Retry-After": str(_RETRY_AFTER_SECONDS)})
        self._reserved_count += count
        try:
            yield
        finally:
            self._reserved_count -= count

    @asynccontextmanager
    async def acquire_worker(self) -> AsyncIterator[None]:
        """Wait for a free worker. The caller must hold a slot from `reserve_slots`."""
        async with self._workers:
            self._running_count += 1
            try:
                yield
            finally:
                self._running_count -= 1

    def to_json(self) -> dict[str, int]:
        return {
            "running": self._running_count,
            "waiting": self._reserved_count - self._running_count,
            "at_once": self._max_concurrency,
            "places": QUEUE_CAPACITY,
        }
