"""Group word boxes into segments, lines and text columns."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from statistics import median_low
from typing import NamedTuple, Self

from liteparse import TextItem

from localthought.library.readers.layout.markup import has_formula, render_formulas
from localthought.library.readers.tables import CAPTION_LABEL
from localthought.text.normalize import format_superscript

LIST_MARKER = re.compile(
    r"[^\w\s$€£¥(]|o|\(?(?:\d{1,2}|[a-zA-Z]|[ivx]{1,5})[.)]|\[\d+\]|\d{1,2}(?:\.\d{1,2})+\.?"
)
_NUMBER = re.compile(r"[-−+(\[$€£¥₹ ]*\.?\d(?:[\d.,' ]*\d)?[%)\]€x*†‡ ]*(?:\^?\(\w\))?|[$€£¥ ]*-+[ %]*")
_YEAR = re.compile(r"(?:19|20)\d\d(?:[ ^*]*\(\w\)|\**)")
_CURRENCY_SIGNS = frozenset("$€£¥₹")
_NUMBER_SUFFIXES = frozenset((")", "%", ")%", "%)"))
_LEADER = re.compile(r"[.·…]{5,}$|^[-_=]{5,}$")
_BOLD_FONT = re.compile(r"bold|black|heavy|demi|-medi(?!um)|cmbx|sfbx|[-,]bd", re.IGNORECASE)
_ITALIC_FONT = re.compile(r"ital|oblique|cmti|-it$", re.IGNORECASE)
_MIN_COLUMN_LINES = 3


class Style(NamedTuple):
    size: float
    is_bold: bool
    is_italic: bool

    def is_larger(self, other: Style) -> bool:
        return self.size > other.size * 1.12


@dataclass(slots=True)
class Box:
    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def center(self) -> float:
        return (self.left + self.right) / 2

    def get_overlap(self, other: Box) -> float:
        """Return the width of the horizontal overlap, which is negative for a gap."""
        return min(self.right, other.right) - max(self.left, other.left)


@dataclass(slots=True)
class Word(Box):
    text: str
    style: Style
    item_index: int
    """The index in the page's `text_items`."""


@dataclass(slots=True)
class Segment(Box):
    """Words on one line with no wide gap between them: a table cell, or a line of prose."""

    words: list[Word]
    text: str

    @classmethod
    def from_words(cls, words: list[Word]) -> Self:
        text = words[0].text
        for previous, word in pairwise(words):
            gap = word.left - previous.right
            is_raised = word.style.size < previous.style.size * 0.85 and (
                word.bottom < previous.bottom - previous.height * 0.25
            )
            if is_raised and gap < previous.height * 0.15:
                text += format_superscript(text, word.text)
            elif word.item_index != previous.item_index and gap < word.height * 0.1:
                text += word.text
            else:
                text += word.text if word.text == ")" else f" {word.text}"
        box = merge_boxes(words)
        return cls(box.left, box.top, box.right, box.bottom, words, text)

    @property
    def is_number(self) -> bool:
        """True for a dash, which stands for zero. False for a year, which is often a column name."""
        return bool(_NUMBER.fullmatch(self.text)) and not _YEAR.fullmatch(self.text)

    @property
    def style(self) -> Style:
        return get_common_style(self.words)


@dataclass(slots=True)
class Line(Box):
    segments: list[Segment]

    @classmethod
    def from_segments(cls, segments: list[Segment]) -> Self:
        box = merge_boxes(segments)
        return cls(box.left, box.top, box.right, box.bottom, segments)

    @property
    def words(self) -> list[Word]:
        return [word for segment in self.segments for word in segment.words]


def merge_boxes(boxes: Iterable[Box]) -> Box:
    lefts, tops, rights, bottoms = zip(*((b.left, b.top, b.right, b.bottom) for b in boxes), strict=True)
    return Box(min(lefts), min(tops), max(rights), max(bottoms))


def get_common_style(words: Sequence[Word]) -> Style:
    """Return the median size, and the emphasis that all words with letters share."""
    if not words:
        return Style(0, False, False)
    styles = [word.style for word in words if any(map(str.isalpha, word.text))] or [w.style for w in words]
    sizes, bold_flags, italic_flags = zip(*styles, strict=True)
    return Style(sorted(sizes)[len(sizes) // 2], all(bold_flags), all(italic_flags))


def extract_words(items: Sequence[TextItem]) -> list[Word]:
    """Return the horizontal words, without dot leaders and typed rules."""
    words: list[Word] = []
    for index, item in enumerate(items):
        if item.rotation or item.height <= 0:
            continue
        font_name = item.font_name or ""
        is_bold = bool(_BOLD_FONT.search(font_name))
        size = round((item.font_height or item.height) * 2) / 2
        style = Style(size, is_bold, bool(_ITALIC_FONT.search(font_name)))
        # A formula is in the item's text, but has no word box.
        is_complete = item.words and not has_formula(item.text)
        for box in item.words if is_complete else [item]:
            source_text = box.text.strip() if is_complete else render_formulas(box.text.strip())
            if text := _LEADER.sub("", source_text):
                right = box.x + box.width * len(text) / len(source_text)
                words.append(Word(box.x, item.y, right, item.y + item.height, text, style, index))
    # A spaced leader is a run of words that are each one dot. An ellipsis has up to four.
    runs = [(is_dot, list(run)) for is_dot, run in groupby(words, lambda word: word.text == ".")]
    return [word for is_dot, run in runs if not is_dot or len(run) < 5 for word in run]


def group_lines(words: Iterable[Word]) -> list[Line]:
    """Return lines from top to bottom."""
    groups: list[list[Word]] = []
    reference: Word | None = None
    for word in sorted(words, key=lambda word: word.top + word.bottom):
        overlap = min(reference.bottom, word.bottom) - max(reference.top, word.top) if reference else 0
        if reference and overlap > min(reference.height, word.height) * 0.55:
            groups[-1].append(word)
            # A superscript sorts first. A much taller word, such as a drop cap, would join two lines.
            if reference.height < word.height < reference.height * 1.8:
                reference = word
        else:
            groups.append([reference := word])
    return [Line.from_segments(_split_segments(sorted(group, key=lambda w: w.left))) for group in groups]


def _split_segments(words: list[Word]) -> list[Segment]:
    gaps = [word.left - previous.right for previous, word in pairwise(words)]
    groups = [[words[0]]]
    for index, (previous, word) in enumerate(pairwise(words)):
        gap, height = gaps[index], max(previous.height, word.height)
        next_gap = gaps[index + 1] if index + 1 < len(gaps) else None
        if gap < height * 0.25 and word.text not in _CURRENCY_SIGNS:
            is_boundary = False
        elif previous.text in _CURRENCY_SIGNS and len(groups[-1]) == 1:
            # Accounting formats align the sign at the left edge of the cell, far from its number.
            is_boundary = not _NUMBER.fullmatch(word.text) and word.text != "(" and gap > height
        elif word.text in _NUMBER_SUFFIXES and _NUMBER.fullmatch(previous.text):
            is_boundary = gap > height * 1.5
        elif word.text == "$" and next_gap is not None and _NUMBER.fullmatch(previous.text):
            is_boundary = True
        elif _NUMBER.fullmatch(previous.text) and _NUMBER.fullmatch(word.text):
            is_boundary = gap > max(height * 0.4, word.width / len(word.text) * 1.1)
        else:
            is_boundary = gap > height * 0.65 and not _is_justified_gap(gaps, index, words)
        if is_boundary:
            groups.append([])
        groups[-1].append(word)
    segments = [Segment.from_words(group) for group in groups]
    if len(segments) > 1 and not segments[1].is_number:
        label = segments[0].text
        is_marker = LIST_MARKER.fullmatch(label) or CAPTION_LABEL.fullmatch(label)
        if is_marker and len(segments) == 2:
            return [Segment.from_words(words)]
    return segments


def _is_justified_gap(gaps: list[float], index: int, words: list[Word]) -> bool:
    """Justification and fixed-width fonts widen all spaces, so the gap resembles its neighbors."""
    neighbors = gaps[max(0, index - 3) : index + 4]
    is_lowercase = any(word.text.islower() for word in words[max(0, index - 1) : index + 3])
    gap = gaps[index]
    return (
        is_lowercase
        and len(neighbors) > 2
        and gap < min(words[index].height * 1.6, median_low(neighbors) * 2.1)
    )


def split_lines_at(lines: Sequence[Line], x: float) -> tuple[list[Line], list[Line]]:
    """Return the lines on each side of `x`. Baselines may differ between the sides, so both are regrouped."""
    segments = [segment for line in lines for segment in line.segments]
    return (
        group_lines(word for segment in segments if segment.left < x for word in segment.words),
        group_lines(word for segment in segments if segment.left >= x for word in segment.words),
    )


def split_regions(lines: list[Line], page_width: float) -> Iterator[list[Line]]:
    """Separate columns of prose, so that a table in one column is not joined with the text beside it."""
    starts = [[s.left for s in line.segments if _is_prose(s, page_width)] for line in lines]
    left_margin = min((line.left for line in lines), default=0)
    candidates = [round(x) for line_starts in starts for x in line_starts if x > left_margin + page_width / 6]
    for gutter in sorted({x - 3 for x in candidates if candidates.count(x) >= 2}):
        crossing = [
            i for i, line in enumerate(lines) if any(s.left < gutter < s.right for s in line.segments)
        ]
        for before, end in pairwise([-1, *crossing, len(lines)]):
            start = before + 1
            prose = [s for line in lines[start:end] for s in line.segments if _is_prose(s, page_width)]
            left_count = sum(gutter - page_width / 10 < s.right <= gutter for s in prose)
            right_count = sum(gutter <= s.left < gutter + 20 for s in prose)
            if min(left_count, right_count) >= _MIN_COLUMN_LINES:
                start += _count_full_width_rows(lines[start:end], gutter, page_width)
                for part in (lines[:start], *split_lines_at(lines[start:end], gutter), lines[end:]):
                    yield from split_regions(part, page_width)
                return
    if lines:
        yield lines


def _is_prose(segment: Segment, page_width: float) -> bool:
    return segment.width > page_width / 5 and len(segment.text) > 15


def _count_full_width_rows(lines: list[Line], gutter: float, page_width: float) -> int:
    """Count the rows of a table above the columns that has a gap at `gutter` by coincidence."""
    count = next(i for i, line in enumerate(lines) if any(_is_prose(s, page_width) for s in line.segments))
    spanning_count = sum(line.left < gutter < line.right for line in lines[:count])
    return count if spanning_count >= max(3, count * 0.8) else 0
