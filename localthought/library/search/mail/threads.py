"""Reconstructs the thread of a message, from subjects and message ids."""

from sqlite3 import Connection

from localthought.library.search.ranking import Candidate
from localthought.library.store import documents
from localthought.library.store.documents import StoredDocument
from localthought.library.types import DocumentRecord
lazy from localthought.text.periods import parse_timestamp

# A subject such as "Daily report" may have thousands of messages.
_MAX_EARLIER_MESSAGES, _MAX_LATER_MESSAGES = 100, 300


class ThreadReader:
    """Valid for one read transaction."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._threads_by_subject: dict[str | None, list[list[StoredDocument]]] = {}

    def list_messages(self, candidate: Candidate) -> list[StoredDocument]:
        """Return the messages of the candidate's thread, in date order."""
        record = candidate.record
        threads = self._threads_by_subject.get(record.thread) or self._read_threads(record)
        for thread in threads:
            # An attachment has the sender and the date of its message.
            if any((item.record.author, item.record.date) == (record.author, record.date) for item in thread):
                return thread
        # A quotation belongs to the thread of the message that precedes it in its file.
        content_id, index = candidate.document
        earlier = [
            (item.document, number)
            for number, thread in enumerate(threads)
            for item in thread
            if item.content_id == content_id and item.document < index
        ]
        return threads[max(earlier)[1]] if earlier else []

    def _read_threads(self, record: DocumentRecord) -> list[list[StoredDocument]]:
        def list_adjacent(operator: str, order: str, limit: int) -> list[StoredDocument]:
            condition = f"thread = ? AND kind = 'message' AND date {operator} ? ORDER BY date {order} LIMIT ?"
            return documents.list_documents(self._db, condition, record.thread, record.date or "", limit)

        earlier, later = (
            list_adjacent("<", "DESC", _MAX_EARLIER_MESSAGES),
            list_adjacent(">=", "ASC", _MAX_LATER_MESSAGES),
        )
        threads = _split_threads(sorted(earlier + later, key=lambda item: parse_timestamp(item.record.date)))
        if len(earlier) < _MAX_EARLIER_MESSAGES and len(later) < _MAX_LATER_MESSAGES:
            self._threads_by_subject[record.thread] = threads
        return threads


def _split_threads(messages: list[StoredDocument]) -> list[list[StoredDocument]]:
    """Unrelated threads may share a subject. A reply whose parent is unknown joins the latest of them."""
    threads: list[list[StoredDocument]] = []
    threads_by_id: dict[str | None, list[StoredDocument]] = {}
    for message in messages:
        record = message.record
        if record.message_id and record.message_id in threads_by_id:
            continue  # A copy in another mailbox.
        thread = threads_by_id.get(record.parent_id) if record.parent_id else None
        if thread is None:
            if record.parent_id is None or not threads:
                threads.append([])
            thread = threads[-1]
        thread.append(message)
        threads_by_id[record.message_id] = thread
    return threads
