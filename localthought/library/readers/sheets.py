"""Spreadsheets and delimited text. Rows hidden by a filter are read too."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

lazy import anydoc
lazy import openpyxl
lazy import python_calamine
lazy from openpyxl.utils.cell import coordinate_to_tuple

from localthought.library.readers.document import Block, Document, Heading, normalize_space
from localthought.library.readers.number_formats import format_cell
from localthought.library.readers.parse_context import MIB, ParseContext, ParseError
from localthought.library.readers.tables import Span, parse_grid
from localthought.library.readers.text import decode_text

_MERGED_RANGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]{1,3}[1-9]\d*):([A-Z]{1,3}[1-9]\d*)["']""")
# anydoc needs about 2 KB of memory per cell.
_MAX_FORMATTED_CELLS = 100_000
# In tie-breaking order. The comma is last because it also occurs inside numbers.
_DELIMITERS = "\t;|,"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\r?\n?')


def read_xlsx(data: bytes, context: ParseContext) -> list[Document]:
    """Use openpyxl, which exposes number formats: without them, 12.5% would be read as 0.125."""
    workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)
    blocks: list[Block] = []
    for sheet in workbook.worksheets:
        if content := parse_grid(_iter_xlsx_rows(sheet, context), _read_xlsx_spans(sheet)):
            blocks += [Heading(1, sheet.title), *content]
    return [Document("", blocks)]


def _iter_xlsx_rows(sheet: Any, context: ParseContext) -> Iterator[list[str]]:
    # Many programs write wrong sheet dimensions, at which openpyxl would stop reading.
    sheet.reset_dimensions()
    for row_index, row in enumerate(sheet.iter_rows()):
        if row_index % 5000 == 0:
            context.report_progress()
        yield ["" if cell.value is None else format_cell(cell.value, cell.number_format) for cell in row]


def _read_xlsx_spans(sheet: Any) -> set[Span]:
    """Scan the sheet's XML for merged cells, which openpyxl's streaming mode does not expose."""
    spans: set[Span] = set()
    tail = b""
    with sheet._get_source() as source:
        while chunk := source.read(MIB):
            for corners in _MERGED_RANGE.findall(tail + chunk):
                (top, left), (bottom, right) = (coordinate_to_tuple(corner.decode()) for corner in corners)
                spans.add(Span(top - 1, left - 1, bottom - top + 1, right - left + 1))
            tail = chunk[-100:]
    return spans


def read_workbook(data: bytes, context: ParseContext) -> list[Document]:
    """Read XLS, XLSB or ODS. calamine lacks formats and merged cells, and anydoc omits hidden cells."""
    try:
        workbook = python_calamine.load_workbook(io.BytesIO(data))
    except python_calamine.PasswordError as error:
        raise ParseError.for_password() from error
    sheets = [workbook.get_sheet_by_name(name) for name in workbook.sheet_names]
    is_small = sum(sheet.total_height * sheet.total_width for sheet in sheets) <= _MAX_FORMATTED_CELLS
    visible_cells = _read_visible_cells(data, workbook.sheet_names) if is_small else {}
    blocks: list[Block] = []
    for sheet in sheets:
        context.report_progress()
        if content := _parse_sheet(sheet.to_python(), visible_cells.get(sheet.name, [])):
            blocks += [Heading(1, sheet.name), *content]
    return [Document("", blocks)]


def _read_visible_cells(data: bytes, sheet_names: list[str]) -> dict[str, list[anydoc.Cell]]:
    """Return the visible, non-empty cells, by sheet name."""
    try:
        blocks = anydoc.to_document(data).blocks
    except anydoc.ConvertError:
        return {}
    # A workbook with one sheet has no heading.
    name = sheet_names[0] if len(sheet_names) == 1 else ""
    sheets: dict[str, list[anydoc.Cell]] = {}
    for block in blocks:
        if block.kind == "heading":
            name = "".join(inline.text or "" for inline in block.content or ())
        elif block.table:
            cells = (slot.cell for row in block.table.grid for slot in row if slot.cell)
            sheets[name] = list(filter(_get_cell_text, cells))
    return sheets


def _get_cell_text(cell: anydoc.Cell) -> str:
    inlines = (inline for block in cell.blocks for inline in block.content or ())
    return normalize_space(
        " ".join(part.text or "" for inline in inlines for part in inline.content or [inline])
    )


def _parse_sheet(rows: list[list[Any]], visible_cells: list[anydoc.Cell]) -> list[Block]:
    """Take formatted numbers and spans from `visible_cells`, unless hidden cells make the two differ."""
    grid = [list(map(format_cell, row)) for row in rows]
    positions = [
        (i, j)
        for i, row in enumerate(grid if visible_cells else [])
        for j, text in enumerate(row)
        if text.strip()
    ]
    texts = list(map(_get_cell_text, visible_cells))
    spans: list[Span] = []
    if _has_same_cells([rows[i][j] for i, j in positions], texts):
        for (row_index, column), cell, text in zip(positions, visible_cells, texts, strict=True):
            if type(rows[row_index][column]) in (int, float):
                grid[row_index][column] = text
            spans.append(Span(row_index, column, cell.row_span, cell.col_span))
    return parse_grid(grid, spans)


def _has_same_cells(values: list[Any], texts: list[str]) -> bool:
    return len(values) == len(texts) and all(
        "".join(value.split()) == text.replace(" ", "")
        for value, text in zip(values, texts, strict=True)
        if isinstance(value, str)
    )


def read_delimited(data: bytes, context: ParseContext) -> list[Document]:
    csv.field_size_limit(context.limits.max_chars)
    return [Document("", parse_grid(split_rows(decode_text(data))))]


def split_rows(text: str) -> list[list[str]]:
    if hint := _EXCEL_HINT.match(text):
        text, delimiter = text[hint.end() :], hint[1]
    else:
        delimiter = max(_DELIMITERS, key=lambda candidate: _count_consistent_rows(text[:100_000], candidate))
    try:
        return list(_parse_csv(text, delimiter, strict=True))
    except csv.Error:
        # Parse each line separately, so that an unbalanced quote does not consume the rows after it.
        return [next(_parse_csv(line, delimiter), []) for line in text.splitlines()]


def _count_consistent_rows(sample: str, delimiter: str) -> int:
    """Count the rows with the most common column count. csv.Sniffer fails on a title above the header."""
    rows = islice(_parse_csv(sample, delimiter), 200)
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)


def _parse_csv(text: str, delimiter: str, *, strict: bool = False) -> Iterator[list[str]]:
    stream = io.StringIO(text, newline="")
    return csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=strict)
