"""The interface through which long-running work reports messages and progress."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
lazy import logging

type ProgressContext = AbstractContextManager[Callable[[int], None]]


class Reporter:
    """Logs messages to the `localthought` logger and discards progress. The CLI overrides both."""

    @property
    def reported_keys(self) -> set[Hashable]:
        """The keys of the messages that are already reported. The server keeps one set per request."""
        keys: set[Hashable] = vars(self).setdefault("_reported_keys", set())
        return keys

    def report_once(self, key: Hashable, text: str) -> None:
        if key not in self.reported_keys:
            self.reported_keys.add(key)
            self.report_message(text)

    def report_message(self, text: str) -> None:
        logging.getLogger("localthought").warning("%s", text)

    def track_progress(self, label: str, total: int | None, unit: str) -> ProgressContext:
        """The context gives a callback for each increment of progress. `unit` is "bytes" or a plural noun."""
        return nullcontext(lambda amount: None)
