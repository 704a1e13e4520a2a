"""Convert a parsed page to paragraphs and tables in reading order."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise, zip_longest

from liteparse import LayoutBlock, ParsedPage

from localthought.library.readers.layout.detection import detect_tables
from localthought.library.readers.layout.grid import Grid, join_lines
from localthought.library.readers.layout.lines import (
    LIST_MARKER,
    Box,
    Line,
    Segment,
    Style,
    Word,
    extract_words,
    get_common_style,
    group_lines,
    merge_boxes,
    split_regions,
)
from localthought.library.readers.layout.markup import get_cell_text, get_paragraph_text
from localthought.library.readers.tables import CAPTION_LABEL

_MAX_SECTION_NUMBER_CHARS = 12
_MIN_PROSE_CELL_CHARS = 60
_CONTROL_CHARS = re.compile(r"[\0-\x08\x0e-\x1f\ufffd]")
_SENTENCE_END = re.compile(r"[.:;!?。][\"')]*$")


@dataclass(slots=True)
class Paragraph(Box):
    text: str
    style: Style
    line_count: int = 1
    is_parsed_heading: bool = False
    """The parser's classification, which also uses underlines, structure tags and bookmarks."""
    has_cells: bool = False
    """Whether wide gaps divide a line into more than a number and a text."""


type Element = Paragraph | Grid


@dataclass(slots=True)
class PageLayout:
    number: int
    width: float
    height: float
    elements: list[Element]
    extra_paragraphs: list[str]
    """Text without a position, which follows the rest of the page."""

    @property
    def paragraphs(self) -> list[Paragraph]:
        return [element for element in self.elements if isinstance(element, Paragraph)]

    def is_centered(self, box: Box) -> bool:
        return abs(box.center - self.width / 2) < self.width * 0.03 and box.width < self.width * 0.85


def analyze_page(page: ParsedPage) -> list[Element]:
    blocks = [block for block in page.blocks or [] if block.text_item_indices or block.text or block.lines]
    words = extract_words(page.text_items)
    # Word boxes are in visual order, so only the parser's text is correct for right-to-left scripts.
    is_rtl = sum(unicodedata.bidirectional(word.text[0]) in ("R", "AL") for word in words) * 5 > len(words)
    parsed_items = {index for block in blocks if block.rows for index in block.text_item_indices}
    grids: dict[int, Grid] = {}
    region_indexes: dict[int, int] = {}
    for region_index, lines in enumerate([] if is_rtl else split_regions(group_lines(words), page.width)):
        region_indexes |= {id(word): region_index for line in lines for word in line.words}
        for grid, table_lines in detect_tables(lines, parsed_items):
            grids |= {id(word): grid for line in table_lines for word in line.words}
    item_words: dict[int, list[Word]] = defaultdict(list)
    for word in words:
        item_words[word.item_index].append(word)

    elements: dict[int, Element] = {}
    for block in blocks:
        item_indexes = block.text_item_indices or _find_items(_get_box(block), words)
        block_words = [word for index in item_indexes for word in item_words.pop(index, [])]
        block_grids = [grids[id(word)] for word in block_words if id(word) in grids]
        regions: dict[int, list[Word]] = defaultdict(list)
        for word in block_words:
            if id(word) not in grids:
                regions[region_indexes.get(id(word), 0)].append(word)
        parts: list[Element]
        if block_grids or (block.rows and not is_rtl and _is_prose(block, list(regions.values()))):
            parts = [*block_grids, *(p for key in sorted(regions) for p in _build_paragraphs(regions[key]))]
        elif block.rows:
            parts = list(_convert_table(block, page, block_words, is_rtl))
        else:
            parts = list(_convert_paragraph(block, page, block_words, is_rtl))
        elements |= {id(part): part for part in parts}
    elements |= {id(grid): grid for grid in grids.values()}
    return _repair_order([element for element in elements.values() if _is_legible(element)])


def _find_items(box: Box, words: list[Word]) -> list[int]:
    """The parser omits the item indexes of some blocks."""
    inside = (
        w for w in words if box.left < w.center < box.right and box.top < (w.top + w.bottom) / 2 < box.bottom
    )
    return sorted({word.item_index for word in inside})


def _is_legible(element: Element) -> bool:
    return isinstance(element, Grid) or len(_CONTROL_CHARS.findall(element.text)) * 5 < len(element.text)


def _get_box(block: LayoutBlock) -> Box:
    box = block.bbox
    return Box(box.x, box.y, box.x + box.width, box.y + box.height) if box else Box(0, 0, 0, 0)


def _is_prose(block: LayoutBlock, regions: list[list[Word]]) -> bool:
    """Detect numbered clauses and columns of prose that the parser mistook for a table."""
    rows = [[cell.text for cell in row if cell.text] for row in (block.header, *(block.rows or [])) if row]
    rows = [row for row in rows if len(row) > 1]
    if any(len(row[-1]) > _MIN_PROSE_CELL_CHARS for row in rows) and sum(
        bool(LIST_MARKER.fullmatch(row[0])) for row in rows
    ) * 2 > len(rows):
        return True
    if len(regions) > 1:
        return block.header is None
    divided_line_count = sum(len(line.segments) > 1 for words in regions for line in group_lines(words))
    return bool(regions) and divided_line_count * 2 <= len(rows)


def _convert_paragraph(
    block: LayoutBlock, page: ParsedPage, words: list[Word], is_rtl: bool
) -> list[Paragraph]:
    """Keep the parser's text, which has formulas and strikethrough, unless it joins several paragraphs."""
    text, box = get_paragraph_text(block, page), _get_box(block)
    paragraphs = _build_paragraphs(words)
    has_rotated_text = any(page.text_items[index].rotation for index in block.text_item_indices)
    if len(paragraphs) > 1 and not (is_rtl or has_rotated_text or block.lines or "~~" in text):
        return paragraphs
    style = get_common_style(words)
    line_count = sum(paragraph.line_count for paragraph in paragraphs) or 1
    has_cells = any(paragraph.has_cells for paragraph in paragraphs)
    is_heading = block.kind == "heading"
    # A text item has only its first font, but the Markdown shows where bold text ends.
    is_partly_bold = "**" in (block.text or "") and not (block.text or "").endswith("**")
    style = style._replace(is_bold=block.bold or (style.is_bold and not is_partly_bold))
    return [
        Paragraph(box.left, box.top, box.right, box.bottom, text, style, line_count, is_heading, has_cells)
    ]


def _convert_table(
    block: LayoutBlock, page: ParsedPage, words: list[Word], is_rtl: bool
) -> Iterator[Element]:
    """Use the parser's cells. Leading and trailing rows with one cell are prose that the parser included."""
    cell_rows = [row for row in (block.header, *(block.rows or [])) if row]
    rows = [[get_cell_text(cell, page) for cell in row] for row in cell_rows]
    full_indexes = [index for index, row in enumerate(rows) if sum(map(bool, row)) > 1]
    start, end = (full_indexes[0], full_indexes[-1] + 1) if full_indexes else (0, 0)
    if is_rtl or not words:
        start, end = 0, len(rows)
    elif len(full_indexes) < 2:
        start = end = 0
    items = {index for row in cell_rows[start:end] for cell in row for index in cell.text_item_indices}
    if start < end:
        table_words = [word for word in words if word.item_index in items]
        box = merge_boxes(table_words) if table_words else _get_box(block)
        header, *body = _join_wrapped_rows(rows[start:end])
        is_certain = start == 0 and any(word.style.is_bold for word in table_words[:1])
        yield Grid(
            box.left,
            box.top,
            box.right,
            box.bottom,
            get_common_style(table_words),
            [],
            header,
            body,
            [],
            is_certain,
        )
    yield from _build_paragraphs([word for word in words if word.item_index not in items])


def _join_wrapped_rows(rows: list[list[str]]) -> list[list[str]]:
    """Rejoin a long cell whose sentence the parser continues in the next row."""
    joined = rows[:1]
    for row in rows[1:]:
        pairs = list(zip_longest(joined[-1], row, fillvalue=""))
        if any(
            len(above) > _MIN_PROSE_CELL_CHARS
            and not _SENTENCE_END.search(above)
            and cell[:1].islower()
            and " " in cell
            for above, cell in pairs
        ):
            joined[-1] = [join_lines(above, cell) for above, cell in pairs]
        else:
            joined.append(row)
    return joined


def _build_paragraphs(words: list[Word]) -> list[Paragraph]:
    lines = [part for line in group_lines(words) for part in _split_captions(line)]
    if not lines:
        return []
    right = max(line.right for line in lines)
    min_gap = min((max(0, b.top - a.bottom) for a, b in pairwise(lines)), default=0)
    groups: list[list[Line]] = []
    for line in lines:
        group = next((group for group in groups[:-3:-1] if group[-1].get_overlap(line) > 0), None)
        if group and not _starts_paragraph(group[-1], line, right, min_gap):
            group.append(line)
        else:
            groups.append([line])
    return list(map(_make_paragraph, groups))


def _split_captions(line: Line) -> Iterator[Line]:
    """Separate the captions of tables that stand side by side."""
    starts = [i for i, segment in enumerate(line.segments) if i and CAPTION_LABEL.match(segment.text)]
    for start, end in pairwise([0, *starts, len(line.segments)]):
        yield Line.from_segments(line.segments[start:end])


def _starts_paragraph(previous: Line, line: Line, right: float, min_gap: float) -> bool:
    gap, first_word = line.top - previous.bottom, line.words[0]
    if gap > min(min_gap + line.height * 0.5, line.height * 1.5):
        return True
    if first_word.text[0].islower():
        return False
    previous_style, style = get_common_style(previous.words), get_common_style(line.words)
    is_short = previous.right + first_word.width + line.height * 2 < right
    is_finished = bool(_SENTENCE_END.search(previous.words[-1].text))
    if previous_style != style and (is_short or is_finished or len(previous.words) < 9):
        return True
    if abs(previous.left - line.left) < 2 and previous.width < line.width * 0.6 and len(line.words) > 12:
        return True
    if style.is_bold and first_word.text.startswith("(") and line.words[-1].text.endswith(")"):
        return True
    return is_finished and (is_short or bool(LIST_MARKER.fullmatch(first_word.text)))


def _make_paragraph(lines: list[Line]) -> Paragraph:
    box = merge_boxes(lines)
    text = reduce(join_lines, (Segment.from_words(line.words).text for line in lines))
    style = get_common_style([word for line in lines for word in line.words])
    has_cells = any(
        len(line.segments) > 1 + (len(line.segments[0].text) <= _MAX_SECTION_NUMBER_CHARS) for line in lines
    )
    return Paragraph(box.left, box.top, box.right, box.bottom, text, style, len(lines), False, has_cells)


def _repair_order(elements: list[Element]) -> list[Element]:
    """Move each element before any that lies below it: the parser reads centered text as a second column."""
    ordered: list[Element] = []
    for element in elements:
        below = (
            index
            for index, other in enumerate(ordered)
            if other.top > element.bottom - 3 and other.top > element.top and other.get_overlap(element) > 0
        )
        index = next(below, len(ordered))
        if all(other.bottom > element.top or other.get_overlap(element) <= 0 for other in ordered[index:]):
            # Also skip short lines below the element, which do not reach under it.
            while 0 < index < len(ordered) and _is_between(ordered[index - 1], element, ordered[index]):
                index -= 1
            ordered.insert(index, element)
        else:
            ordered.append(element)
    return ordered


def _is_between(middle: Element, upper: Element, lower: Element) -> bool:
    return (
        isinstance(middle, Paragraph)
        and middle.line_count == 1
        and upper.bottom < middle.top < lower.top
        and upper.center < lower.center + lower.width / 8
    )
