"""Classify paragraphs as headings, assign their levels and choose the title."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import NamedTuple

from localthought.library.readers.document import Heading
from localthought.library.readers.layout.grid import Grid, join_lines
from localthought.library.readers.layout.lines import Style, merge_boxes
from localthought.library.readers.layout.page import Element, PageLayout, Paragraph

_MAX_HEADING_CHARS = 200
_MAX_HEADING_LINES = 4
_MAX_LABEL_CHARS = 70
_MIN_BODY_PARAGRAPH_CHARS = 200
_MIN_RUN_IN_HEADINGS = 3
_MAX_STACKED_HEADINGS = 3
_MIN_FORM_ELEMENTS = 25
_SECTION_NUMBER = re.compile(
    r"(?:[A-Z][a-z]+ |[A-Z]{3,} |§ ?)?(\d{1,2}(?:\.\d{1,2})+|\d{1,2}(?=[.)]? ))[.)]? ?(?=[^\W\d]|\")"
)
_RUN_IN_LABEL = re.compile(r"[^\W\d][^.:]{2,70}[.:](?= \S)")
_CLAUSE_NUMBER = re.compile(r"\d{1,2}[.)]")
# Browsers and filing systems print the source file's name above a document.
_FILE_NAME = re.compile(r"\w\.(?:html?|pdf|docx?|rtf|txt)\b")
_TRAILING_NUMBER = re.compile(r"[ .](\d{1,3})$")


def find_headings(pages: list[PageLayout], body_style: Style, excluded_ids: set[int]) -> dict[int, Paragraph]:
    """Return the headings by ID. In `pages`, join wrapped headings and split off run-in headings."""
    headings: dict[int, Paragraph] = {}
    has_run_in_headings = (
        sum(bool(_split_run_in_heading(p)) for page in pages for p in page.paragraphs) >= _MIN_RUN_IN_HEADINGS
    )
    for page in pages:
        elements: list[Element] = []
        for element, following in pairwise([*_join_heading_lines(page, body_style, excluded_ids), None]):
            if isinstance(element, Paragraph) and id(element) not in excluded_ids:
                if _is_heading(element, following, page, body_style):
                    headings[id(element)] = element
                elif has_run_in_headings and (parts := _split_run_in_heading(element)):
                    headings[id(parts[0])] = parts[0]
                    elements += parts
                    continue
            elements += [element] if element else []
        page.elements = elements
    return headings


def _join_heading_lines(page: PageLayout, body_style: Style, excluded_ids: set[int]) -> list[Element]:
    elements: list[Element] = []
    for element in page.elements:
        previous = elements[-1] if elements else None
        if (
            isinstance(previous, Paragraph)
            and isinstance(element, Paragraph)
            and excluded_ids.isdisjoint((id(previous), id(element)))
            and _is_wrapped_heading(previous, element, body_style)
        ):
            previous.text = join_lines(previous.text, element.text)
            previous.style = max(previous.style, element.style)
            previous.line_count += element.line_count
            box = merge_boxes([previous, element])
            previous.left, previous.right, previous.bottom = box.left, box.right, box.bottom
        else:
            elements.append(element)
    return elements


def _is_wrapped_heading(first: Paragraph, second: Paragraph, body_style: Style) -> bool:
    size = first.style.size
    is_same_style = first.style == second.style and first.style.is_bold
    if not (
        is_same_style or (abs(size - second.style.size) <= size * 0.1 and first.style.is_larger(body_style))
    ):
        return False
    if second.text.startswith("(") or _SECTION_NUMBER.match(second.text) or first.text.endswith((".", ":")):
        return False
    is_adjacent = abs(second.top - first.bottom) < size * 0.45 and first.get_overlap(second) > 0
    return is_adjacent and first.line_count + second.line_count < _MAX_HEADING_LINES


def _split_run_in_heading(paragraph: Paragraph) -> list[Paragraph]:
    """Split "12. Governing Law. This agreement ..." after its label. Return [] if there is no label."""
    text = paragraph.text
    if not (number := _SECTION_NUMBER.match(text)) or not (label := _RUN_IN_LABEL.match(text, number.end())):
        return []
    words = label[0].split()
    is_title_case = words[0][0].isupper() and all(word[0].isupper() for word in words if len(word) > 5)
    if len(words) > 9 or not words[-1][0].isupper() or not is_title_case or len(words[-1]) < 4:
        return []
    style = Style(paragraph.style.size, True, False)
    return [
        replace(paragraph, text=text[: label.end()], style=style),
        replace(paragraph, text=text[label.end() + 1 :]),
    ]


def _is_heading(paragraph: Paragraph, following: Element | None, page: PageLayout, body_style: Style) -> bool:
    text, style = paragraph.text, paragraph.style
    if len(text) > _MAX_HEADING_CHARS or paragraph.line_count > _MAX_HEADING_LINES or paragraph.has_cells:
        return False
    if sum(map(str.isalpha, text)) < 2 or text[0].islower() or text.endswith((",", ";")):
        return False
    if text.startswith(("- ", "•", "*")) or (text[0] in "([" and text[-1] in ")]") or _FILE_NAME.search(text):
        return False
    is_sentence = text.endswith((".", ":"))
    if style.is_larger(body_style) and not (is_sentence and len(text) > _MAX_LABEL_CHARS):
        return style.is_bold or not is_sentence
    if isinstance(following, Paragraph) and len(text) > 30 and following.text[0].islower():
        return False
    if style.is_bold and not body_style.is_bold:
        # The parser reports one font for a line, so a sentence may only start in bold.
        is_long = len(text) > _MAX_LABEL_CHARS
        is_prose = (is_sentence and is_long) or (
            (is_sentence or is_long) and _split_run_in_heading(paragraph)
        )
        return style.size >= body_style.size * 0.85 and not is_prose
    if (
        is_sentence
        or paragraph.line_count > 1
        or len(text) > _MAX_LABEL_CHARS
        or style.size < body_style.size * 0.95
    ):
        return False
    if style.is_italic and not body_style.is_italic:
        # Directly above a table, an italic line gives the units.
        return not isinstance(following, Grid)
    return paragraph.is_parsed_heading or (text.isupper() and page.is_centered(paragraph))


class _Section(NamedTuple):
    style: Style
    number: list[int]
    is_uppercase: bool

    def contains(self, other: _Section) -> bool:
        """Whether this heading is visibly more prominent than `other`."""
        if self.number and other.number[: len(self.number)] == self.number:
            return len(other.number) > len(self.number)
        if self.style.is_larger(other.style) or other.style.is_larger(self.style):
            return self.style.size > other.style.size
        if other.is_uppercase and not self.is_uppercase:
            return False
        if self.style.size > other.style.size * 1.08:
            return True
        return (self.style.is_bold, not self.style.is_italic) > (
            other.style.is_bold,
            not other.style.is_italic,
        )


class Outline:
    """Assigns heading levels. Only a visible difference nests headings: a wrong parent is worse than none."""

    def __init__(self, pages: Sequence[PageLayout], headings: dict[int, Paragraph]) -> None:
        page_numbers: dict[float, set[int]] = defaultdict(set)
        for page in pages:
            for paragraph in page.paragraphs:
                if id(paragraph) in headings:
                    page_numbers[paragraph.style.size].add(page.number)
        # A size that occurs on one page only, as on a cover, would otherwise contain all later sections.
        recurring_sizes = [size for size, numbers in page_numbers.items() if len(numbers) > 1]
        self._sizes = {
            size: max((other for other in recurring_sizes if other <= size), default=size)
            for size in page_numbers
        }
        self._open_sections: list[_Section] = []
        self._list_number: list[int] = []
        """The last numbered paragraph of the current section."""

    def add_heading(self, paragraph: Paragraph, is_stacked: bool) -> Heading:
        """`is_stacked` means that it directly follows another heading, which then contains it."""
        style = paragraph.style._replace(size=self._sizes[paragraph.style.size])
        section = _Section(style, _parse_section_number(paragraph.text), paragraph.text.isupper())
        self._close_preceding_section(section.number)
        sections = self._open_sections
        peer_count = sum(not other.contains(section) for other in sections)
        is_subtitle = is_stacked and sections and not section.number and not section.contains(sections[-1])
        if not (is_subtitle and peer_count < _MAX_STACKED_HEADINGS):
            self._open_sections = list(takewhile(lambda other: other.contains(section), sections))
        self._open_sections.append(section)
        self._list_number = []
        return Heading(len(self._open_sections), paragraph.text)

    def add_paragraph(self, paragraph: Paragraph) -> list[Heading]:
        """Return an empty heading if `paragraph` is the next numbered clause, which ends an open section."""
        if not _CLAUSE_NUMBER.match(paragraph.text):
            return []
        number, previous_number = _parse_section_number(paragraph.text), self._list_number
        self._list_number = number
        if _is_successor(number, previous_number) or not self._close_preceding_section(number):
            return []
        return [Heading(len(self._open_sections) + 1, "")]

    def _close_preceding_section(self, number: list[int]) -> bool:
        for index, section in enumerate(self._open_sections):
            if _is_successor(number, section.number):
                del self._open_sections[index:]
                return True
        return False


def _is_successor(number: list[int], previous: list[int]) -> bool:
    return bool(number) and previous == [*number[:-1], number[-1] - 1]


def _parse_section_number(text: str) -> list[int]:
    return list(map(int, match[1].split("."))) if (match := _SECTION_NUMBER.match(text)) else []


def find_title(page: PageLayout, headings: dict[int, Paragraph], body_style: Style) -> str:
    """Return the most prominent heading of the first page, or "". The metadata title is often a file name."""
    candidates = [p for p in page.paragraphs if id(p) in headings and p.top < page.height * 0.6]
    # A short line in the right corner is a reference, such as "Exhibit 4".
    candidates = [p for p in candidates if p.left < page.width * 0.7 or p.text.replace(" ", "").isalpha()]
    if not candidates:
        return ""
    size = max(candidate.style.size for candidate in candidates)
    candidates = [candidate for candidate in candidates if candidate.style.size == size]
    is_form = len(page.elements) > _MIN_FORM_ELEMENTS and candidates[0].style.is_larger(body_style)
    if is_form and len(candidates) > 1:
        return ""
    body = (e for e in page.elements if isinstance(e, Grid) or len(e.text) > _MIN_BODY_PARAGRAPH_CHARS)
    body_top = min((element.top for element in body), default=page.height)
    centered = [
        candidate for candidate in candidates if page.is_centered(candidate) and candidate.top < body_top
    ]
    # A heading that has the style of later ones is the first section.
    if not centered and sum(heading.style.size >= size for heading in headings.values()) > 1:
        return ""
    title = max(centered or candidates, key=lambda candidate: len(candidate.text))
    return "" if _is_table_of_contents(page.elements[page.elements.index(title) + 1 :][:8]) else title.text


def _is_table_of_contents(elements: Sequence[Element]) -> bool:
    """Detect entries that end in ascending page numbers."""
    lines: list[str] = []
    for element in elements:
        if isinstance(element, Paragraph):
            lines.append(element.text)
        elif len(element.columns) <= 3:
            lines += (" ".join(row).strip() for row in element.rows)
    numbers = [int(match[1]) for line in lines if (match := _TRAILING_NUMBER.search(line))]
    return len(numbers) >= max(3, len(lines) * 0.6) and numbers == sorted(numbers) and numbers[0] < 10
