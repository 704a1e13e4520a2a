"""Read files in worker processes, so that a hang, crash or memory overrun in a parser fails only one file.

Each worker is a new interpreter: multiprocessing would fork a threaded parent, or rerun the user's script.
"""

import pickle
import queue
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

import psutil

from localthought.library.readers.document import ParseResult
from localthought.library.readers.formats import Source, get_source_path, needs_worker, read_file
from localthought.library.readers.parse_context import DEFAULT_LIMITS, MIB, ParseContext, ParseLimits
from localthought.system.hardware import count_usable_cores
from localthought.system.subprocesses import build_child_environment

_POLL_INTERVAL_SECONDS = 0.05
_MAX_WORKERS = 8
_MAX_PENDING_FILES = 128
_MAX_PENDING_PER_WORKER = 4

# -P keeps the working directory, which may contain the user's .py files, off the import path.
_COMMAND = [sys.executable, "-P", "-m", "localthought.library.readers.worker"]


class _ReaderProcess:
    """The parent's handle on one worker process, which starts on demand and restarts after it exits."""

    def __init__(self, limits: ParseLimits) -> None:
        self._limits = limits
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._is_shut_down = False
        self._is_busy = False
        # Counted in poll intervals, not wall time, so that a system suspend does not cause a timeout.
        self._idle_seconds = 0.0
        self._kill_reason: str | None = None

    def read_source(self, source: Source) -> ParseResult:
        path = get_source_path(source)
        absolute_source = source.absolute() if isinstance(source, Path) else source
        if self._process and (self._kill_reason or self._process.poll() is not None):
            self.reap_process()
        try:
            with self._lock:
                if self._is_shut_down:
                    raise EOFError
                process = self._process = self._process or _start_process()
                self._is_busy, self._idle_seconds, self._kill_reason = True, 0, None
            assert process.stdin and process.stdout
            pickle.dump((absolute_source, self._limits), process.stdin)
            process.stdin.flush()
            # Every reply before the result is a heartbeat.
            while not isinstance(result := pickle.load(process.stdout), ParseResult):
                self._idle_seconds = 0
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            cause = "crashed its reader, and may be damaged"
            if self._process is None:
                cause = f"was not read: the reader process failed to start ({error})"
            self.reap_process()
            return ParseResult(path, skip_reason=self._kill_reason or cause, is_retryable=True)
        finally:
            with self._lock:
                self._is_busy = False
        result.path = path
        return result

    def check_limits(self) -> None:
        with self._lock, suppress(psutil.Error):
            if not self._is_busy or self._process is None:
                return
            self._idle_seconds += _POLL_INTERVAL_SECONDS
            timeout, max_bytes = self._limits.timeout_seconds, self._limits.max_memory_bytes
            if self._idle_seconds > timeout:
                self._kill_reason = f"timed out: its reader made no progress for {timeout:g} seconds"
            elif _get_resident_bytes(self._process) > max_bytes:
                self._kill_reason = f"needs more than the limit of {max_bytes // MIB:,} MiB of memory"
            if self._kill_reason:
                _kill_process_tree(self._process)

    def shut_down(self) -> None:
        with self._lock:
            self._is_shut_down = True
            if self._process:
                _kill_process_tree(self._process)

    def reap_process(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                _kill_process_tree(process)


def _start_process() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        _COMMAND,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=build_child_environment() | {"OMP_THREAD_LIMIT": "1", "OPENBLAS_NUM_THREADS": "1"},
        # A separate process group does not receive Ctrl-C, which the parent handles.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _list_process_tree(process: subprocess.Popen[bytes]) -> list[psutil.Process]:
    """Include Tesseract, and on Windows the interpreter that a virtual environment's launcher starts."""
    worker = psutil.Process(process.pid)
    return [worker, *worker.children(recursive=True)]


def _get_resident_bytes(process: subprocess.Popen[bytes]) -> int:
    # Listing children scans every process, which is slow, so poll them only where the launcher requires it.
    processes = _list_process_tree(process) if sys.platform == "win32" else [psutil.Process(process.pid)]
    return sum(member.memory_info().rss for member in processes)


def _kill_process_tree(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        with suppress(psutil.Error):
            for member in _list_process_tree(process):
                member.kill()
        process.kill()


def read_files(
    sources: Iterable[Source], *, workers: int | None = None, limits: ParseLimits = DEFAULT_LIMITS
) -> Generator[ParseResult]:
    """Yield one result per source, in order. Closing the generator kills the workers immediately."""
    worker_count = workers or min(count_usable_cores(), _MAX_WORKERS)
    pool = _ReaderPool(worker_count, limits)
    pending: deque[ParseResult | Future[ParseResult]] = deque()
    future_count = 0
    try:
        for source in sources:
            use_worker = needs_worker(source, limits)
            pending.append(pool.submit(source) if use_worker else read_file(source, ParseContext(limits)))
            future_count += use_worker
            while len(pending) > _MAX_PENDING_FILES or future_count > worker_count * _MAX_PENDING_PER_WORKER:
                future_count -= isinstance(pending[0], Future)
                yield _get_result(pending.popleft())
        while pending:
            yield _get_result(pending.popleft())
    finally:
        pool.close()


def _get_result(entry: ParseResult | Future[ParseResult]) -> ParseResult:
    return entry.result() if isinstance(entry, Future) else entry


class _ReaderPool:
    """One thread per worker waits for its replies, and another enforces the limits.

    They are daemon threads, unlike an executor's, so that the program can exit while a parser hangs.
    """

    def __init__(self, worker_count: int, limits: ParseLimits) -> None:
        self._worker_count, self._limits = worker_count, limits
        self._workers: list[_ReaderProcess] = []
        self._threads: list[threading.Thread] = []
        self._requests: queue.SimpleQueue[tuple[Source, Future[ParseResult]] | None] = queue.SimpleQueue()
        self._closed = threading.Event()

    def submit(self, source: Source) -> Future[ParseResult]:
        if not self._workers:
            self._start_thread(self._enforce_limits)
        if len(self._workers) < self._worker_count:
            self._workers.append(_ReaderProcess(self._limits))
            self._start_thread(self._dispatch_requests, self._workers[-1])
        future: Future[ParseResult] = Future()
        self._requests.put((source, future))
        return future

    def close(self) -> None:
        # During finalization the threads no longer run, and the workers exit when their pipes close.
        if sys.is_finalizing():
            return
        self._closed.set()
        for worker in self._workers:
            worker.shut_down()
            self._requests.put(None)
        for thread in self._threads:
            thread.join()

    def _start_thread(self, target: Callable[..., None], *arguments: object) -> None:
        thread = threading.Thread(target=target, args=arguments, name="reader", daemon=True)
        thread.start()
        self._threads.append(thread)

    def _dispatch_requests(self, worker: _ReaderProcess) -> None:
        for source, future in iter(self._requests.get, None):
            try:
                future.set_result(worker.read_source(source))
            except Exception as error:
                future.set_exception(error)
        worker.reap_process()

    def _enforce_limits(self) -> None:
        while not self._closed.wait(_POLL_INTERVAL_SECONDS):
            for worker in self._workers:
                worker.check_limits()
