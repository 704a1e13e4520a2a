"""The entry point of a reader process: pickled requests on stdin, pickled replies on stdout."""

import faulthandler
import os
import pickle
import queue
import sys
import threading
from typing import BinaryIO
lazy import resource

import psutil

from localthought.library.readers.document import ParseResult
from localthought.library.readers.formats import Source, get_source_path, read_file
from localthought.library.readers.parse_context import ParseContext, ParseLimits

type Request = tuple[Source, ParseLimits]


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    # Redirect stdout to stderr, so that parser output cannot corrupt the reply stream.
    os.dup2(2, 1)
    if sys.platform != "win32":
        # Disable core dumps, which would contain the document.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    requests: queue.SimpleQueue[Request] = queue.SimpleQueue()
    threading.Thread(target=_receive_requests, args=(requests,), daemon=True).start()
    while True:
        _handle_request(*requests.get(), replies)


def _receive_requests(requests: queue.SimpleQueue[Request]) -> None:
    """Exit, even during a parse, when stdin closes. That happens however the parent terminates."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        try:
            for child in psutil.Process().children():
                child.kill()
        finally:
            os._exit(0)


def _handle_request(source: Source, limits: ParseLimits, replies: BinaryIO) -> None:
    def send_reply(reply: ParseResult | None) -> None:
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()

    def report_progress() -> None:
        send_reply(None)
        # Native code that holds the GIL blocks `_receive_requests`. This watchdog does not need the GIL.
        faulthandler.dump_traceback_later(limits.timeout_seconds * 2 + 1, exit=True)

    report_progress()
    try:
        send_reply(read_file(source, ParseContext(limits, report_progress)))
    except ImportError as error:
        reason = f"needs a missing package ({error}); reinstall localthought"
        send_reply(ParseResult(get_source_path(source), skip_reason=reason, is_retryable=True))


if __name__ == "__main__":
    main()
