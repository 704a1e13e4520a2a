"""Detect captions, headers and data rows in a grid of cells."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from localthought.library.readers.document import Block, Table, normalize_space
from localthought.library.readers.parse_context import ParseError

CAPTION_LABEL = re.compile(
    r"[^\W\d]{1,12}\.? ?(?:[A-Z][.-]?)?"
    r"(?:(?:\d+(?:[.-]\d+)*|[IVX]+)(?:[:：]|\.(?!\d)| [-|–—] )|\d\d?-\d\d?(?= [A-Z]|$))"
)
"""A word and a number, as in "Table 2:", "Tab. IV." or "Table 3-1"."""
MAX_CAPTION_CHARS = 220
"""Every passage of a table repeats its caption."""
MAX_SPANNED_CELLS = 1_000_000

_NUMBER = re.compile(r"[-−+($€£¥ ]*\d[\d.,' ]*[%)€ ]*")
_YEAR = re.compile(r"(19|20)\d\d")
_NUMBER_SUFFIXES = ("", ")", "%", ")%", "%)")
_MAX_COLUMN_NAME_CHARS = 200
_MAX_LABEL_CHARS = 100
_MAX_GROUP_ROW_INDEX = 6


class Span(NamedTuple):
    """A merged cell, whose text is in its top left position. Indexes start at 0."""

    row: int
    column: int
    row_count: int
    column_count: int


class _Row(list[str]):
    __slots__ = ("ends",)

    def __init__(self, cells: Iterable[str]) -> None:
        super().__init__(cells)
        self.ends: dict[int, int] = {}
        """For each cell that spans columns, the index after its last column."""

    def get_cell(self, column: int) -> str:
        return self[column] if column < len(self) else ""

    def set_cell(self, column: int, text: str) -> None:
        self.extend([""] * (column + 1 - len(self)))
        self[column] = text


def parse_grid(grid: Iterable[Sequence[str]], spans: Iterable[Span] = ()) -> list[Block]:
    """Convert a grid to blocks. It may contain several tables, each with title rows above its header."""
    rows = [_Row(map(normalize_space, row)) for row in grid]
    _apply_spans(rows, spans)
    return [block for table in _split_tables(rows) for block in _parse_table(table)]


def attach_captions(blocks: list[Block]) -> list[Block]:
    """Move a numbered caption, or a short line that introduces a table, into that table."""
    blocks = list(blocks)
    indexes = [index for index, block in enumerate(blocks) if isinstance(block, Table)]

    def get_text(index: int) -> str:
        block = blocks[index] if 0 <= index < len(blocks) else None
        return block if isinstance(block, str) and len(block) <= MAX_CAPTION_CHARS else ""

    # A document puts all numbered captions on the same side.
    side = max((-1, 1), key=lambda side: sum(bool(CAPTION_LABEL.match(get_text(i + side))) for i in indexes))
    for index in indexes:
        caption_index = index + side
        if not CAPTION_LABEL.match(get_text(caption_index)):
            caption_index = index - 1
            if not get_text(caption_index).endswith((":", "：", ")")):
                continue
        if isinstance(table := blocks[index], Table):
            blocks[index] = replace(table, caption=f"{get_text(caption_index)}\n{table.caption}".strip())
            blocks[caption_index] = ""
    return [block for block in blocks if block != ""]


def _apply_spans(rows: list[_Row], spans: Iterable[Span]) -> None:
    """Repeat a merged cell in each non-empty row that it spans, so that every row is self-contained."""
    cell_count = 0
    for span in sorted(spans):
        is_inside = 0 <= span.row < len(rows) and span.column >= 0
        if not is_inside or not (text := rows[span.row].get_cell(span.column)):
            continue
        spanned_rows = rows[span.row : span.row + span.row_count]
        if (cell_count := cell_count + len(spanned_rows) - 1) > MAX_SPANNED_CELLS:
            raise ParseError(f"has row spans that exceed the limit of {MAX_SPANNED_CELLS:,} cells")
        for row in filter(any, spanned_rows):
            row.set_cell(span.column, text)
            if span.column_count > 1:
                row.ends[span.column] = span.column + span.column_count


def _has_numbers(row: Sequence[str]) -> bool:
    """Years are excluded, because they are often column names."""
    return any(_NUMBER.fullmatch(cell) and not _YEAR.fullmatch(cell) for cell in row)


def _split_tables(rows: list[_Row]) -> list[list[_Row]]:
    """Start a new table at a text row that follows numeric rows and a gap or title, and precedes numbers."""
    tables: list[list[_Row]] = [[]]
    gap_index: int | None = None
    width = 0
    for index, row in enumerate(rows):
        table, cell_count = tables[-1], _count_non_empty(row)
        if _has_numbers(row):
            gap_index, width = None, max(width, cell_count)
        elif cell_count < 2 or cell_count * 2 <= width:
            gap_index = len(table) if gap_index is None else gap_index
        else:
            if width and gap_index is not None and any(map(_has_numbers, rows[index + 1 : index + 4])):
                tables[-1:], width = (table[:gap_index], table[gap_index:]), 0
            gap_index = None
        if cell_count:
            tables[-1].append(row)
    return [table for table in tables if table]


def _parse_table(rows: list[_Row]) -> Iterator[Block]:
    rows = _merge_group_labels(rows)
    start = _find_header_index(rows)
    titles = [" | ".join(filter(None, row)) for row in rows[:start]]
    caption = ""
    while titles and len(titles[-1]) <= min(_MAX_LABEL_CHARS, MAX_CAPTION_CHARS - len(caption)):
        caption = f"{titles.pop()}\n{caption}".strip()
    yield from titles
    columns = _group_columns(rows[start:])
    header, *body = (_get_cells(row, columns, is_header=row is rows[start]) for row in rows[start:])
    if not body or max(map(len, header)) > _MAX_COLUMN_NAME_CHARS or len(columns) == 1:
        yield Table([], [header, *body], caption)
        return
    # A label that spans the whole table applies to the rows below it, so it becomes part of their caption.
    sections: list[tuple[str, list[list[str]]]] = [("", [])]
    for row, cells in zip(rows[start + 1 :], body, strict=True):
        if _count_non_empty(row) == 1 and row.ends.get(columns[0][0], 0) > columns[-1][0]:
            sections.append((cells[0], []))
        else:
            sections[-1][1].append(cells)
    if not any(section_rows for _, section_rows in sections):
        sections = [("", body)]
    for label, section_rows in sections:
        if label and (not section_rows or len(label) > _MAX_LABEL_CHARS):
            yield label
            label = ""
        if section_rows:
            yield Table(header, section_rows, f"{caption}\n{label}".strip())


def _merge_group_labels(rows: list[_Row]) -> list[_Row]:
    """Prefix column names with the merged cell above them: "2023" over "Q1" becomes "2023 Q1"."""
    rows = list(rows)
    index = 0
    while index < min(len(rows) - 2, _MAX_GROUP_ROW_INDEX) and not _has_numbers(rows[index + 1]):
        upper, lower = rows[index : index + 2]
        first_column = min(next(i for i, cell in enumerate(row) if cell) for row in rows[index : index + 4])
        is_title = _count_non_empty(upper) == 1 and upper.get_cell(first_column)
        has_group = any(_count_non_empty(lower[start:end]) > 1 for start, end in upper.ends.items())
        # Text that recurs further down its column is a value, not a column name.
        later_rows = rows[index + 2 : index + 10]
        is_data = any(
            text == row.get_cell(i)
            for row in later_rows
            for i, text in enumerate(lower)
            if text and any(start <= i < end for start, end in upper.ends.items())
        )
        if is_title or not has_group or is_data or _has_numbers(upper):
            if (
                _count_non_empty(upper) > 1
                and not upper.ends
                and _count_non_empty(upper) >= _count_non_empty(lower)
            ):
                break  # This is the header, so later merged cells are data.
            index += 1
            continue
        for start, label in enumerate(upper):
            span = range(start, min(upper.ends.get(start, 0), len(lower)))
            for column in [column for column in span if lower[column]] or [start]:
                if label and label != (name := lower.get_cell(column)):
                    lower.set_cell(column, f"{label} {name}".strip())
        del rows[index]
    return rows


def _group_columns(rows: list[_Row]) -> list[list[int]]:
    """Return the non-empty columns. Those under one name that only align "$", "5" and "%" form a group."""
    used = sorted({column for row in rows for column, cell in enumerate(row) if cell})
    origins = {
        column: start for start, end in rows[0].ends.items() for column in used if start <= column < end
    }
    groups: list[list[int]] = []
    for _, members in groupby(used, lambda column: origins.get(column, column)):
        group = list(members)
        value_counts = (sum(any(map(str.isalnum, row.get_cell(column))) for column in group) for row in rows)
        groups += [group] if len(group) == 1 or max(value_counts) < 2 else [[column] for column in group]
    # Filings put the parenthesis of a negative number in a column of its own.
    for index in range(len(groups) - 1, 0, -1):
        if all(
            row.get_cell(column) in _NUMBER_SUFFIXES for row in rows for column in groups[index]
        ) and not any(map(rows[0].get_cell, groups[index])):
            groups[index - 1] += groups.pop(index)
    return groups


def _get_cells(row: _Row, columns: list[list[int]], is_header: bool) -> list[str]:
    """Repeat merged text in each column that it spans, unless it is a number or the row's label."""
    width = len(row)
    cells = [
        row[group[0]]
        if len(group) == 1
        else " ".join(filter(None, map(row.get_cell, group))).replace(" )", ")")
        for group in columns
        if group[0] < width
    ]
    for start, end in row.ends.items():
        if is_header or (start > columns[0][0] and not _has_numbers([row[start]])):
            for index, group in enumerate(columns):
                if start < group[0] < end:
                    cells += [""] * (index + 1 - len(cells))
                    cells[index] = cells[index] or row[start]
    return cells


def _find_header_index(rows: list[_Row]) -> int:
    width = max(map(_count_non_empty, rows[:50]))
    start = next(index for index, row in enumerate(rows) if _count_non_empty(row) * 2 > width)
    # The header cell above a column of row labels is often empty.
    if _has_numbers(rows[start]):
        for index in range(start - 1, -1, -1):
            if not rows[index][0] and (index == start - 1 or _count_non_empty(rows[index]) > 1):
                return index
            # Skip labels of row groups, such as "Current assets".
            if _count_non_empty(rows[index]) > 1:
                break
    # Prefer a later, complete text row to a note such as "Exported, 2 May" or to column group labels.
    for index, row in enumerate(rows[start + 1 : min(start + 10, len(rows) - 1)], start + 1):
        if _has_numbers(row) or _count_non_empty(rows[start][1:]) >= width - 1:
            break
        if _count_non_empty(row) == width > _count_non_empty(rows[start]):
            return index
    return start


def _count_non_empty(row: Sequence[str]) -> int:
    return sum(map(bool, row))
