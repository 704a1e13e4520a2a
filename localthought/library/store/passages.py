"""Stores passages, links them to file contents (`places`), and erases orphaned ones (`unplaced`)."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from sqlite3 import Connection

from localthought.library.store import documents, keyword_index, vector_index
from localthought.library.store.database import Database, encode_ids, query_ids, query_int, rewrite_table
from localthought.library.types import Passage

_COMPACTION_THRESHOLD_FRACTION = 0.25


def hash_passage(passage: Passage) -> bytes:
    parts = [passage.title, passage.heading, passage.text, passage.text_to_embed]
    parts += [passage.keywords] if passage.keywords else []
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=16).digest()


def find_passage_id(db: Connection, digest: bytes) -> int:
    """Return the id of the stored passage with `digest`, or 0 if there is none."""
    return query_int(db, "SELECT id FROM passages WHERE digest = ?", digest)


def add_passages(db: Connection, passages: Sequence[Passage], vectors: vector_index.Vectors) -> None:
    """Insert new passages. Searches exclude them until `link_passages` is called."""
    passage_ids = []
    for passage, vector in zip(passages, vectors.astype("<f4"), strict=True):
        row_id = query_int(db, "INSERT INTO passages (digest) VALUES (?) RETURNING id", hash_passage(passage))
        passage_ids.append(row_id)
        text_row = row_id, passage.title, passage.heading, passage.text
        db.execute("INSERT INTO texts VALUES (?, ?, ?, ?)", text_row)
        if passage.keywords:
            db.execute("INSERT INTO keywords VALUES (?, ?)", [row_id, passage.keywords])
        db.execute("INSERT INTO vectors VALUES (?, ?)", [row_id, vector.tobytes()])
        db.execute("INSERT INTO unplaced VALUES (?)", [row_id])
    keyword_index.add_passages(db, passage_ids)


def link_passages(db: Connection, content_id: int, passages: Sequence[Passage]) -> None:
    """Replace the passages and documents of `content_id`. `passages` must already be stored."""
    documents.replace_documents(db, content_id, ((passage.document, passage.record) for passage in passages))
    previous_ids = query_ids(db, "DELETE FROM places WHERE content = ? RETURNING passage", content_id)
    for position, passage in enumerate(passages):
        passage_id = find_passage_id(db, hash_passage(passage))
        row = content_id, position, passage_id, passage.document, passage.section, passage.page
        db.execute("INSERT INTO places VALUES (?, ?, ?, ?, ?, ?)", row)
        db.execute("DELETE FROM unplaced WHERE passage = ?", [passage_id])
    sql = "INSERT OR IGNORE INTO unplaced SELECT :id WHERE :id NOT IN (SELECT passage FROM places)"
    db.executemany(sql, [{"id": passage_id} for passage_id in previous_ids])


def delete_unreferenced_contents(db: Connection, content_ids: Iterable[int] | None = None) -> None:
    """Delete the contents that no file references. If `content_ids` is given, check only those."""
    content_ids = query_ids(db, "SELECT id FROM contents") if content_ids is None else content_ids
    sql = "SELECT value FROM json_each(?) WHERE NOT EXISTS (SELECT 1 FROM files WHERE content = value)"
    for content_id in query_ids(db, sql, encode_ids(content_ids)):
        link_passages(db, content_id, [])
        db.execute("DELETE FROM contents WHERE id = ?", [content_id])


def erase_orphaned_passages(database: Database) -> None:
    """Overwrite all data of the passages that no content links. The next call resumes an interrupted one."""
    with database.write() as db:
        documents.erase_deleted_documents(db)
        orphan_ids = query_ids(db, "SELECT passage FROM unplaced")
    if not orphan_ids:
        return
    with database.write() as db:
        if deleted_ids := query_ids(db, "DELETE FROM passages WHERE id IN unplaced RETURNING id"):
            keyword_index.erase_passages(db, deleted_ids)
            columns = "title", "heading", "body"
            assignments = ", ".join(f"{name} = zeroblob(length(CAST({name} AS BLOB)))" for name in columns)
            db.execute(f"UPDATE texts SET {assignments} WHERE passage IN unplaced")
            sql = "UPDATE keywords SET text = zeroblob(length(CAST(text AS BLOB))) WHERE passage IN unplaced"
            db.execute(sql)
            db.execute("UPDATE vectors SET vector = zeroblob(length(vector)) WHERE passage IN unplaced")
    vector_index.erase_vectors(database, orphan_ids)
    with database.write() as db:
        db.execute("DELETE FROM unplaced")
        row_count = query_int(db, "SELECT count(*) FROM texts")
        erased_count = row_count - query_int(db, "SELECT count(*) FROM passages")
        if erased_count >= row_count * _COMPACTION_THRESHOLD_FRACTION:
            for table in ("texts", "keywords", "vectors"):
                rewrite_table(db, table, "passage IN (SELECT id FROM passages)")
    database.release_free_pages()
