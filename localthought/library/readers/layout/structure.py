"""Assemble the pages' elements into a document, with what depends on several pages."""

from collections import Counter

from localthought.library.readers.document import Block, Document, Page, Table
from localthought.library.readers.layout.captions import attach_captions, continue_table
from localthought.library.readers.layout.grid import Grid, join_lines
from localthought.library.readers.layout.headings import Outline, find_headings, find_title
from localthought.library.readers.layout.lines import Style
from localthought.library.readers.layout.page import Element, PageLayout, Paragraph
from localthought.library.readers.layout.running_text import remove_running_text


def build_document(pages: list[PageLayout]) -> Document:
    body_style = _find_body_style(pages)
    running_ids = remove_running_text(pages, body_style)
    headings = find_headings(pages, body_style, running_ids)
    title = find_title(pages[0], headings, body_style) if pages else ""
    outline = Outline(pages, headings)
    non_body_ids = running_ids | set(headings)
    blocks: list[Block] = []
    previous_grid: Grid | None = None
    for page in pages:
        blocks.append(Page(page.number))
        elements = attach_captions(page.elements, non_body_ids)
        content = [element for element in elements if id(element) not in running_ids]
        continue_table(previous_grid, content)
        previous_grid = content[-1] if content and isinstance(content[-1], Grid) else None
        for previous, element in zip([None, *elements], elements, strict=False):
            if isinstance(element, Grid):
                blocks.append(_make_table(element))
            elif id(element) in headings:
                blocks.append(outline.add_heading(element, is_stacked=id(previous) in headings))
            elif (
                isinstance(last := blocks[-1], str)
                and running_ids.isdisjoint((id(previous), id(element)))
                and (_is_continuation(last, element.text) or _is_next_line(previous, element))
            ):
                blocks[-1] = join_lines(last, element.text)
            else:
                blocks += [*outline.add_paragraph(element), element.text]
        blocks += page.extra_paragraphs
    return Document(title, blocks)


def _find_body_style(pages: list[PageLayout]) -> Style:
    """Return the style of the most characters. Cells count a quarter: tables often use smaller type."""
    char_counts: Counter[Style] = Counter()
    for element in (element for page in pages for element in page.elements):
        char_counts[element.style] += (
            sum(len(cell) for row in element.rows for cell in row) // 4
            if isinstance(element, Grid)
            else len(element.text)
        )
    return max(char_counts, key=char_counts.__getitem__, default=Style(0, False, False))


def _make_table(grid: Grid) -> Table:
    header, rows = (grid.header, grid.rows) if grid.rows else ([], [grid.header])
    return Table(header, rows, "\n".join(grid.caption_lines))


def _is_continuation(previous: str, text: str) -> bool:
    """Detect a sentence that was split by a column break or a font change."""
    is_unfinished = previous[-1:].isalnum() or previous.endswith((",", "-", ";", ")", "،"))
    is_caseless = text[:1].isalpha() and not text[:1].isupper() and len(previous) > 60
    return is_unfinished and (text[:1].islower() or is_caseless)


def _is_next_line(previous: Element | None, paragraph: Paragraph) -> bool:
    """Detect a paragraph that the parser split at a hanging indent."""
    if not isinstance(previous, Paragraph) or previous.style != paragraph.style or len(previous.text) < 100:
        return False
    is_adjacent = abs(paragraph.top - previous.bottom) < previous.style.size * 0.4
    return is_adjacent and previous.text[-1].isalpha() and paragraph.text[0].isalpha()
