"""Per-request reporters. Notes contain file names, so they go to the requesting client, never to a log."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from localthought.progress import ProgressContext, Reporter
from localthought.server.responses import EventEmitter

# Inherited by the threads and tasks that a request starts, including the Reasoner's.
_current_reporter: ContextVar[Reporter] = ContextVar("current_reporter")


class RequestReporter(Reporter):
    """Collects one request's notes, and emits its notes and progress as events."""

    def __init__(self, emit: EventEmitter = lambda event: None) -> None:
        self.notes: list[str] = []
        self._emit = emit
        self._task_ids = itertools.count()

    def activate(self) -> None:
        """Make this the current reporter for the rest of the current asyncio task."""
        _current_reporter.set(self)

    def report_message(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            self._emit({"type": "note", "text": text})

    @contextmanager
    def track_progress(self, label: str, total: int | None, unit: str) -> Iterator[Callable[[int], None]]:
        task_id = next(self._task_ids)
        self._emit({"type": "task", "id": task_id, "label": label, "total": total, "unit": unit})
        yield lambda amount: self._emit({"type": "progress", "id": task_id, "amount": amount})
        self._emit({"type": "done", "id": task_id})


class ServerReporter(Reporter):
    """Forwards to the current request's reporter, or to `console` outside a request, as during startup."""

    def __init__(self, console: Reporter | None = None) -> None:
        self._console = console or Reporter()

    @property
    def reported_keys(self) -> set[Hashable]:
        return _current_reporter.get(self._console).reported_keys

    def report_message(self, text: str) -> None:
        _current_reporter.get(self._console).report_message(text)

    def track_progress(self, label: str, total: int | None, unit: str) -> ProgressContext:
        return _current_reporter.get(self._console).track_progress(label, total, unit)
