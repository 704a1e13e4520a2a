"""Remove page numbers and running headers and footers."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from localthought.library.readers.layout.lines import Style
from localthought.library.readers.layout.page import PageLayout, Paragraph

_MARGIN_FRACTION = 0.12
_MAX_LINES = 3
_MAX_CHARS = 200
_MAX_FLOATING_FOOTER_CHARS = 40
# A header that occurs less often may be the heading of a section that spans a few pages.
_MIN_RUNNING_HEADER_PAGES = 8
_PAGE_NUMBER = re.compile(r"[- ]*(?:(?:[A-Z]-)?\d{1,3}|[ivx]{1,5})[- ]*|\d{1,3} ?/ ?\d{1,3}")
_INTEGER = re.compile(r"(?<![\w.,-])\d{1,6}(?![\w,-]|\.\d)")

type _Occurrence = tuple[int, Paragraph]


def remove_running_text(pages: list[PageLayout], body_style: Style) -> set[int]:
    """Modify `pages`. Return the IDs of the running text that remains, such as each first occurrence."""
    removed_ids = {id(paragraph) for page in pages for paragraph in _iter_page_numbers(page, body_style)}
    running_ids: set[int] = set()
    for (_, is_header, is_removable), group in _group_occurrences(pages).items():
        # Alternating headers repeat on every second page.
        repeats = [
            paragraph
            for (previous_number, previous), (number, paragraph) in pairwise(group)
            if 0 < number - previous_number <= 2
            and paragraph.style == previous.style
            and (not is_header or abs(paragraph.top - previous.top) < 12)
        ]
        if not repeats or len(repeats) < min(2, len(pages) - 1):
            continue
        if is_removable:
            removed_ids.update(map(id, repeats))
        is_frequent = len(group) >= min(_MIN_RUNNING_HEADER_PAGES, len(pages) / 2)
        if not is_header or (is_frequent and not group[0][1].style.is_larger(body_style)):
            running_ids.update(id(paragraph) for _, paragraph in group)
    for page in pages:
        # A repeated line below content, such as the units under each statement's heading, is content too.
        content = (e for e in page.elements if id(e) not in removed_ids and id(e) not in running_ids)
        content_top = min((element.bottom - 3 for element in content), default=page.height)
        nested_ids = {id(e) for e in page.elements if content_top < e.top < page.height * _MARGIN_FRACTION}
        removed_ids -= nested_ids
        running_ids -= nested_ids
        # On a page with nothing else, the text is content.
        page.elements = [e for e in page.elements if id(e) not in removed_ids] or page.elements
    return running_ids - removed_ids


def _iter_page_numbers(page: PageLayout, body_style: Style) -> Iterator[Paragraph]:
    edge_ids = set(map(id, _iter_edge_paragraphs(page)))
    for paragraph in page.paragraphs:
        # Documents printed from HTML also have their original page numbers between paragraphs.
        is_positioned = id(paragraph) in edge_ids or page.is_centered(paragraph)
        if (
            is_positioned
            and _PAGE_NUMBER.fullmatch(paragraph.text)
            and not paragraph.style.is_larger(body_style)
        ):
            yield paragraph


def _iter_edge_paragraphs(page: PageLayout) -> Iterator[Paragraph]:
    """Yield the short paragraphs in the top and bottom margins, and a numbered footer that ends the text."""
    margin = page.height * _MARGIN_FRACTION
    lowest = max(page.elements, key=lambda element: element.top, default=None)
    for paragraph in page.paragraphs:
        text = paragraph.text
        is_in_margin = paragraph.bottom < margin or paragraph.top > page.height - margin
        is_footer = (
            paragraph is lowest
            and len(text) < _MAX_FLOATING_FOOTER_CHARS
            and page.is_centered(paragraph)
            and _INTEGER.search(text)
        )
        if (is_in_margin or is_footer) and paragraph.line_count <= _MAX_LINES and len(text) <= _MAX_CHARS:
            yield paragraph


def _group_occurrences(pages: list[PageLayout]) -> dict[tuple[str, bool, bool], list[_Occurrence]]:
    """Group by (text, is_header, is_removable), ignoring one number that advances with the page number."""
    groups: dict[tuple[str, bool, bool], list[_Occurrence]] = defaultdict(list)
    for page in pages:
        for paragraph in _iter_edge_paragraphs(page):
            text, is_header = paragraph.text, paragraph.bottom < page.height * _MARGIN_FRACTION
            groups[text, is_header, True].append((page.number, paragraph))
            for match in _INTEGER.finditer(text):
                offset = page.number - int(match[0])
                # "Invoice 2" in bold and "Invoice 1002" may identify their pages, so they are kept.
                is_removable = offset >= 0 and not (is_header and paragraph.style.is_bold)
                if is_removable or len(text) > _MAX_FLOATING_FOOTER_CHARS:
                    key = f"{text[: match.start()]}\0{offset}{text[match.end() :]}"
                    groups[key, is_header, is_removable].append((page.number, paragraph))
    return groups
