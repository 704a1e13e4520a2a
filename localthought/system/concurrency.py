"""Concurrent coroutines, and an event loop in its own thread that synchronous code can call into."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any

from localthought.errors import UsageError

_CLOSED_MESSAGE = "This Reasoner has been closed."


class BackgroundLoop:
    def __init__(self, on_close: Callable[[], None]) -> None:
        """`on_close` runs in the loop's thread after its last task, so never during a decode."""
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._on_close = on_close
        self._is_closed = False
        # Reentrant, because the garbage collector may close the loop from any line.
        self._lock = threading.RLock()
        self._thread = threading.Thread(target=self._run_loop, name="localthought", daemon=True)
        self._thread.start()

    def check_usable(self) -> None:
        if self._is_closed:
            raise UsageError(_CLOSED_MESSAGE)
        if threading.current_thread() is self._thread:
            raise UsageError("on_event cannot ask a question: the model waits for it to return.")

    def start[T](self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        with self._lock:
            self.check_usable()
            return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    @staticmethod
    def wait_for[T](future: Future[T]) -> T:
        try:
            # Poll, because Ctrl-C does not interrupt a blocking wait on Windows.
            while not future.done():
                with suppress(TimeoutError):
                    future.exception(timeout=0.2)
            return future.result()
        except CancelledError:
            raise UsageError(_CLOSED_MESSAGE) from None

    def close(self, *, wait: bool) -> None:
        """Cancel all tasks."""
        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                self._loop.call_soon_threadsafe(self._loop.stop)
        if wait and threading.current_thread() is not self._thread:
            self._thread.join()

    def _run_loop(self) -> None:
        try:
            with self._runner:
                self._loop.run_forever()
        finally:
            self._on_close()


async def together[T](calls: Iterable[Awaitable[T]]) -> list[T]:
    """Await `calls` concurrently, so that they share batches. If one fails, the others are cancelled."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def run_with_concurrency_limit[T](
    handler: Callable[[T], Awaitable[None]], items: Iterable[T], max_concurrency: int
) -> None:
    """Start `handler` on each item in order. `items` is consumed lazily, as earlier calls finish."""
    queue = iter(items)

    async def run_worker() -> None:
        for item in queue:
            await handler(item)

    await together(run_worker() for _ in range(max_concurrency))
