"""Adds to the best hit in a selected document the adjacent passages of its clause or table."""

import os
from dataclasses import replace
from itertools import pairwise

from localthought.library.store.database import Connection
from localthought.library.types import Hit

_TOP_K_PER_ADDED_PASSAGE = 4


def widen_best_hit(db: Connection, hits: list[Hit], top_k: int) -> list[Hit]:
    """Return `top_k` hits, of which up to a quarter continue the first one. They get its score."""
    if not hits or hits[0].sender:
        return hits
    best, limit = hits[0], top_k // _TOP_K_PER_ADDED_PASSAGE
    following, preceding = (_read_continuation(db, best, step, limit) for step in (1, -1))
    added = {hit.id: hit for hit in [*following, *preceding][:limit] if hit.id != best.id}
    return [best, *added.values(), *(hit for hit in hits[1:] if hit.id not in added)][:top_k]


def _read_continuation(db: Connection, hit: Hit, step: int, limit: int) -> list[Hit]:
    """Return up to `limit` passages of the same clause, nearest first. `step` is 1, or -1 to go backwards."""
    sql = """
        WITH origin AS (
            SELECT content, document, min(position) AS start FROM files JOIN places USING (content)
            WHERE path = ?1 AND passage = ?2
        )
        SELECT passage, page, heading, body FROM origin JOIN places USING (content, document)
        JOIN texts USING (passage) WHERE (position - start) * ?3 BETWEEN 1 AND ?4 ORDER BY position * ?3
    """
    rows = db.execute(sql, [os.fsencode(hit.path), hit.id, step, limit])
    adjacent = [replace(hit, id=row[0], page=row[1], heading=row[2], text=row[3]) for row in rows]
    for count, pair in enumerate(pairwise([hit, *adjacent])):
        if not _is_continued(*pair[::step]):
            return adjacent[:count]
    return adjacent


def _is_continued(first: Hit, second: Hit) -> bool:
    """Return whether both are under one heading or, without headings, a page break splits their sentence."""
    is_split_sentence = first.page != second.page and first.text[-1:].isalpha()
    return first.heading == second.heading and (bool(first.heading) or is_split_sentence)
