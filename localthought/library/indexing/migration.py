"""Migrates a library to the current format, from its stored data alone: its sources may be unmounted."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from sqlite3 import Connection

from localthought.library.store import documents
from localthought.library.store.database import (
    FORMAT_VERSION,
    Database,
    get_format_version,
    run_schema_script,
)
from localthought.library.types import EMPTY_RECORD, DocumentKind, DocumentRecord
from localthought.progress import Reporter
lazy from localthought.library.readers.mail_headers import make_record

_MAIL_FORMATS = ("eml", "mbox", "msg")
# In format 1, the text of a message starts with these lines.
_STORED_HEADER = re.compile(r"(From|To|Cc|Date|Subject): (.*)")


def migrate_library(database: Database, reporter: Reporter) -> None:
    """Requires the writer lock. It is one transaction, so an interruption leaves the old format intact."""
    with database.read() as db:
        if get_format_version(db) >= FORMAT_VERSION:
            return
    with database.write() as db:
        run_schema_script(db, 2)
        contents = db.execute("SELECT id, digest FROM contents").fetchall()
        with reporter.track_progress("Upgrading the library", len(contents), "files") as advance:
            for content_id, digest in contents:
                is_mail = digest.partition(":")[0] in _MAIL_FORMATS
                documents.replace_documents(db, content_id, _derive_records(db, content_id, is_mail))
                advance(1)
        db.execute("UPDATE library SET revision = randomblob(8)")


def _derive_records(db: Connection, content_id: int, is_mail: bool) -> Iterator[tuple[int, DocumentRecord]]:
    """Yield the document index and the record of each passage."""
    sql = "SELECT document, passage FROM places WHERE content = ? ORDER BY position"
    message = record = EMPTY_RECORD
    for index, group in itertools.groupby(db.execute(sql, [content_id]).fetchall(), lambda row: row[0]):
        passage_ids = [passage_id for _, passage_id in group]
        if is_mail:
            sql = "SELECT title, heading, body FROM texts WHERE passage = ?"
            rows = [db.execute(sql, [passage_id]).fetchone() for passage_id in passage_ids]
            title, heading, _ = rows[0]
            headers = _parse_stored_headers([body for _, _, body in rows])
            if not heading.startswith("Attachment: "):
                message = record = make_record(headers | {"subject": title})
            elif "from" in headers:
                record = make_record(headers | {"subject": title})
            else:
                record = replace(message, kind=DocumentKind.ATTACHMENT)
        yield from [(index, record)] * len(passage_ids)


def _parse_stored_headers(bodies: list[str]) -> dict[str, str]:
    """A long recipient list may continue in later passages."""
    paragraphs = "\n".join(bodies).split("\n\n")
    block = next((text for text in paragraphs if not text.startswith("Attachment: ")), "")
    if not _STORED_HEADER.match(block):
        return {}
    matches = filter(None, map(_STORED_HEADER.match, reversed(block.splitlines())))
    return {match[1].lower(): match[2] for match in matches}
