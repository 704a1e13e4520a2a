"""The `documents` table: the kind, author and date of each document, and the headers of mail."""

import itertools
from collections.abc import Iterable
from dataclasses import astuple
from sqlite3 import Connection
from typing import NamedTuple

from localthought.library.store.database import get_format_version, query_int, rewrite_table
from localthought.library.types import EMPTY_RECORD, DocumentKind, DocumentRecord


class StoredDocument(NamedTuple):
    content_id: int
    document: int
    first_position: int
    last_position: int
    record: DocumentRecord


def has_documents_table(db: Connection) -> bool:
    """Return False for format 1, which is read without migration."""
    return get_format_version(db) >= 2


def replace_documents(db: Connection, content_id: int, records: Iterable[tuple[int, DocumentRecord]]) -> None:
    """Replace the rows of `content_id`. `records` has each passage's document index and record, in order."""
    has_metadata = "kind != 'document' OR author IS NOT NULL OR date IS NOT NULL"
    if query_int(db, f"SELECT 1 FROM documents WHERE content = ? AND ({has_metadata}) LIMIT 1", content_id):
        db.execute("INSERT OR IGNORE INTO pending_rewrites VALUES ('documents')")
    db.execute("DELETE FROM documents WHERE content = ?", [content_id])
    position = 0
    for (index, record), group in itertools.groupby(records):
        first_position, position = position, position + sum(1 for _ in group)
        row = content_id, index, first_position, position - 1, *astuple(record)
        db.execute("INSERT INTO documents VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)


def erase_deleted_documents(db: Connection) -> None:
    """Remove the stale copies that deleted rows may have left in the table and its indexes."""
    if db.execute("DELETE FROM pending_rewrites WHERE name = 'documents'").rowcount:
        rewrite_table(db, "documents")


def list_documents(db: Connection, condition: str, *parameters: object) -> list[StoredDocument]:
    """`condition` is an SQL expression, optionally followed by ORDER BY and LIMIT."""
    if not has_documents_table(db):
        return []
    return [
        StoredDocument(row[0], row[1], row[2], row[3], DocumentRecord(_parse_kind(row[4]), *row[5:]))
        for row in db.execute(f"SELECT * FROM documents WHERE {condition}", parameters)
    ]


def get_record(db: Connection, content_id: int, index: int) -> DocumentRecord:
    documents = list_documents(db, "content = ? AND document = ?", content_id, index)
    return documents[0].record if documents else EMPTY_RECORD


def get_first_passage_id(db: Connection, document: StoredDocument) -> int:
    sql = "SELECT passage FROM places WHERE content = ? AND position = ?"
    return query_int(db, sql, document.content_id, document.first_position)


def _parse_kind(value: str) -> DocumentKind:
    """A later release may store more kinds in the same format."""
    return DocumentKind(value) if value in DocumentKind else DocumentKind.DOCUMENT
