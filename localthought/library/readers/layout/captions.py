"""Give each table its caption and, where it continues an earlier table, that table's header."""

from collections.abc import Iterator, Sequence
from itertools import product

from localthought.library.readers.layout.grid import Grid, find_overlaps
from localthought.library.readers.layout.page import Element, Paragraph
from localthought.library.readers.tables import CAPTION_LABEL, MAX_CAPTION_CHARS
from localthought.text.sentences import split_sentences

_MAX_SUBTITLE_CHARS = 100
_MAX_CAPTION_GAP = 4


def attach_captions(elements: Sequence[Element], excluded_ids: set[int]) -> list[Element]:
    """Move captions from paragraphs into their tables. `excluded_ids` are headings and running text."""
    captioned_ids: set[int] = set()
    for paragraph, grid in _iter_numbered_captions(elements, excluded_ids):
        if captioned_ids.isdisjoint((id(grid), id(paragraph))):
            caption, paragraph.text = _split_caption(paragraph.text)
            grid.caption_lines.insert(0, caption)
            captioned_ids |= {id(grid), id(paragraph)}
    for index, element in enumerate(elements):
        if isinstance(element, Grid) and id(element) not in captioned_ids:
            _attach_introduction(element, elements[max(0, index - 3) : index], excluded_ids | captioned_ids)
    return [element for element in elements if isinstance(element, Grid) or element.text]


def _iter_numbered_captions(
    elements: Sequence[Element], excluded_ids: set[int]
) -> Iterator[tuple[Paragraph, Grid]]:
    """Yield the adjacent pairs of a numbered caption and a table, the most probable first."""
    grids = [element for element in elements if isinstance(element, Grid)]
    labeled = [e for e in elements if isinstance(e, Paragraph) and CAPTION_LABEL.match(e.text)]
    above: list[tuple[float, Paragraph, Grid]] = []
    below: list[tuple[float, Paragraph, Grid]] = []
    for paragraph, grid in product(labeled, grids):
        gap, is_below = _get_gap(paragraph, grid, elements), paragraph.top > grid.top
        # A heading such as "Note 3." starts a section, unless it is close below the table.
        is_section = id(paragraph) in excluded_ids and not (is_below and gap < 1 and ":" in paragraph.text)
        if gap < _MAX_CAPTION_GAP and not is_section:
            (below if is_below else above).append((gap, paragraph, grid))
    # A page puts all captions on the same side. Prefer the side that pairs more tables, then the closer one.
    for pairs in sorted((above, below), key=lambda pairs: (-len(pairs), sum(pair[0] for pair in pairs))):
        yield from ((paragraph, grid) for _, paragraph, grid in pairs)


def _attach_introduction(grid: Grid, preceding: Sequence[Element], excluded_ids: set[int]) -> None:
    """Use the short lines above `grid`, or the sentence that introduces it, as its caption."""
    top = grid.top
    for paragraph in reversed(preceding):
        if isinstance(paragraph, Grid) or id(paragraph) in excluded_ids:
            return
        rest, caption = _split_introduction(paragraph.text)
        is_adjacent = -1 < (top - paragraph.bottom) / _get_line_height(paragraph) < _MAX_CAPTION_GAP
        is_too_long = sum(map(len, [caption, *grid.caption_lines])) > MAX_CAPTION_CHARS + _MAX_SUBTITLE_CHARS
        if not caption or not is_adjacent or is_too_long:
            return
        grid.caption_lines.insert(0, caption)
        paragraph.text, top = rest, paragraph.top
        if rest or caption.endswith((".", ":")):
            return


def _get_line_height(paragraph: Paragraph) -> float:
    return max(1, paragraph.height / paragraph.line_count)


def _get_gap(paragraph: Paragraph, grid: Grid, elements: Sequence[Element]) -> float:
    """Return the vertical distance in lines, or infinity if the two are not adjacent."""
    top, bottom = min(paragraph.bottom, grid.bottom), max(paragraph.top, grid.top)
    is_separated = any(top <= e.top and e.bottom <= bottom and e.get_overlap(grid) > 0 for e in elements)
    if is_separated or paragraph.get_overlap(grid) <= 0:
        return float("inf")
    return (bottom - top) / _get_line_height(paragraph)


def _split_caption(text: str) -> tuple[str, str]:
    """Return the leading sentences that fit in `MAX_CAPTION_CHARS`, and the rest."""
    if len(text) <= MAX_CAPTION_CHARS:
        return text, ""
    head = text[:MAX_CAPTION_CHARS]
    end = len(head.rstrip().removesuffix(split_sentences(head)[-1]))
    if end < MAX_CAPTION_CHARS // 8:
        end = head.rfind(" ") % len(head)
    return text[:end].strip(), text[end:].strip()


def _split_introduction(text: str) -> tuple[str, str]:
    """Return the prose of a paragraph above a table, and its end if that introduces the table."""
    if len(text) <= _MAX_SUBTITLE_CHARS and not text.endswith((".", "。")):
        return "", text
    if not text.endswith((":", "：", ")", ").")):
        return text, ""
    start = text.rindex(split_sentences(text)[-1])
    return (text[:start].strip(), text[start:]) if len(text) - start <= MAX_CAPTION_CHARS else (text, "")


def continue_table(previous: Grid | None, elements: Sequence[Element]) -> None:
    """Copy headers to the tables in `elements` that continue one. `previous` ended the previous page."""
    label_count = 0
    for element in elements:
        if isinstance(element, Grid):
            if previous and previous.header:
                _inherit_header(previous, element, has_label=label_count > 0)
            previous, label_count = element, 0
        elif (label_count := label_count + 1) > 1 or len(element.text) > _MAX_SUBTITLE_CHARS:
            previous = None


def _inherit_header(previous: Grid, grid: Grid, has_label: bool) -> None:
    if grid.header == previous.header:
        if not has_label and set(grid.caption_lines) <= set(previous.caption_lines):
            grid.caption_lines = previous.caption_lines
        return
    is_new_table = grid.is_header_certain or has_label or grid.caption_lines
    if (grid.header and is_new_table) or any(map(CAPTION_LABEL.match, grid.caption_lines)):
        return
    rows = [grid.header, *grid.rows] if grid.header else grid.rows
    if grid.columns and previous.columns:
        # A column may be empty on this page, so columns are matched by position.
        matches = [find_overlaps(column, previous.columns) for column in grid.columns]
        indexes = [match[0] for match in matches if match]
        if len(set(indexes)) < len(matches):
            return
        cells = (dict(zip(indexes, row, strict=True)) for row in rows)
        rows = [[row.get(index, "") for index in range(len(previous.columns))] for row in cells]
        grid.columns = previous.columns
    elif len(rows[0]) != len(previous.header):
        return
    grid.header, grid.rows = previous.header, rows
    grid.caption_lines = (
        grid.caption_lines if has_label else [*previous.caption_lines, *grid.caption_lines][-4:]
    )
