"""Assign the segments of a table's lines to columns, column names and rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from localthought.library.readers.document import LINE_END_HYPHEN
from localthought.library.readers.layout.lines import Box, Line, Segment, Style, get_common_style, merge_boxes


@dataclass(slots=True)
class Grid(Box):
    style: Style
    columns: list[Box]
    header: list[str]
    """Empty if the table has no header on this page."""
    rows: list[list[str]]
    caption_lines: list[str]
    is_header_certain: bool = True
    """False if `header` is only the first row, and may be data that continues from the previous page."""


def join_lines(first: str, second: str) -> str:
    if first.endswith("-") and first[-2:-1].isalnum() and second[:1].isalnum():
        return f"{first[:-1]}{LINE_END_HYPHEN}{second}"
    return f"{first} {second}".strip()


def find_columns(lines: Sequence[Line]) -> list[Box]:
    """Merge overlapping segments, fullest lines first. A segment that spans two columns changes neither."""
    columns: list[Box] = []
    for line in sorted(lines, key=lambda line: -len(line.segments)):
        for segment in line.segments if len(line.segments) > 1 else ():
            match find_overlaps(segment, columns):
                case []:
                    columns.append(merge_boxes([segment]))
                case [index]:
                    columns[index] = merge_boxes([columns[index], segment])
    columns.sort(key=lambda column: column.left)
    # An indented label or a centered dash may not overlap its column, but never shares a line with it.
    for index in range(len(columns) - 1, 0, -1):
        pair = first, second = columns[index - 1 : index + 1]
        is_shared = any(all(find_overlaps(column, line.segments) for column in pair) for line in lines)
        if not is_shared and second.left - first.right < lines[0].height * 1.5:
            columns[index - 1 : index + 1] = [merge_boxes(pair)]
    return columns


def find_overlaps(box: Box, others: Sequence[Box]) -> list[int]:
    return [index for index, other in enumerate(others) if other.left < box.right and box.left < other.right]


def _find_nearest(box: Box, others: Sequence[Box]) -> int:
    return max(range(len(others)), key=lambda index: box.get_overlap(others[index]))


def build_grid(header_lines: Sequence[Line], body_lines: Sequence[Line], columns: list[Box]) -> Grid:
    columns = list(columns)
    # A column may be empty in every row, and then only its name shows it.
    if header_lines and len(names := header_lines[-1].segments) > len(columns):
        unmatched = [name for name in names if not find_overlaps(name, columns)]
        if len(names) == len(columns) + len(unmatched):
            columns = sorted([*columns, *(merge_boxes([name]) for name in unmatched)], key=lambda c: c.left)
    header, caption_lines = _build_header(header_lines, columns)
    box = merge_boxes([*header_lines, *body_lines])
    rows = _build_rows(body_lines, columns)
    if (
        len(header_lines) == 1
        and len(columns) % 2 == 0
        and header
        and header[0].endswith(":")
        and rows[0][0].endswith(":")
    ):
        header, rows = [], [header, *rows]  # A form: labels and their values.
    style = get_common_style([word for line in body_lines for word in line.words])
    return Grid(box.left, box.top, box.right, box.bottom, style, columns, header, rows, caption_lines)


def _build_header(lines: Sequence[Line], columns: list[Box]) -> tuple[list[str], list[str]]:
    """Return the column names, each with its group labels, and the labels that apply to all columns."""
    header = [""] * len(columns)
    caption_lines: list[str] = []
    extents = list(columns)
    for line in reversed(lines):
        segments = [part for segment in line.segments for part in _split_cells(segment, columns)]
        spans = _find_spans(segments, extents, header)
        for segment, span in reversed(list(zip(segments, spans, strict=True))):
            if len(span) == len(columns) - 1 > 1 and len(lines) > 1:
                caption_lines.insert(0, segment.text)
                continue
            for index in span:
                header[index] = join_lines(segment.text, header[index])
            if len(span) == 1 and not any(i != span[0] for i in find_overlaps(segment, extents)):
                extents[span[0]] = merge_boxes([extents[span[0]], segment])
    return (header if any(header) else []), caption_lines


def _find_spans(segments: list[Segment], columns: list[Box], names: list[str]) -> list[list[int]]:
    """Return the indexes of the columns that each header segment names. `names` are from the lines below."""
    if len(segments) == len(columns):
        return [[index] for index in range(len(columns))]
    has_stub = segments[0].left < columns[0].center and segments[0].right < columns[1].left
    labels, spans = (segments[1:], [[0]]) if has_stub else (segments, [])
    if len(labels) in (0, len(columns) - 1):
        return spans + [[index + 1] for index in range(len(labels))]
    pitch = min((second.center - first.center for first, second in pairwise(columns[1:])), default=0)
    groups = _find_repeated_groups(names, len(labels))
    centers = [merge_boxes(columns[index] for index in group).center for group in groups]
    if groups and all(abs(label.center - x) < pitch * 0.7 for label, x in zip(labels, centers, strict=True)):
        return spans + groups
    groups = [[] for _ in labels]
    for index, column in enumerate(columns[1:], 1):
        groups[min(range(len(labels)), key=lambda i: abs(labels[i].center - column.center))].append(index)
    for label, group in zip(labels, groups, strict=True):
        overlaps = [index for index in find_overlaps(label, columns) if index]
        # The widest range of columns over which the label is centered.
        ranges = [group[i:j] for i in range(len(group)) for j in range(i + 2, len(group) + 1)]
        centered = [
            r for r in ranges if abs(merge_boxes(columns[i] for i in r).center - label.center) < pitch * 0.4
        ]
        span = max(centered, key=len, default=[])
        # Otherwise the label is the first line of one column's name.
        is_dated = all(any(map(str.isdigit, name)) for name in names[1:] if name)
        is_over_all = len(labels) == 1 and span == group and (is_dated or len(label.words) > 1)
        if span and (len(overlaps) > 1 or (not overlaps and any(names)) or is_over_all):
            spans.append(span)
        else:
            spans.append(overlaps if len(overlaps) > 1 else [_find_nearest(label, columns[1:]) + 1])
    return spans


def _find_repeated_groups(names: list[str], group_count: int) -> list[list[int]]:
    """Return the indexes of `group_count` equal runs of several names that end `names`, or []."""
    for size in range((len(names) - 1) // group_count, 1, -1) if group_count > 1 else ():
        start = len(names) - size * group_count
        if all(names[-size:]) and names[start:] == names[-size:] * group_count:
            return [list(range(index, index + size)) for index in range(start, len(names), size)]
    return []


def _split_cells(segment: Segment, columns: list[Box]) -> Iterator[Segment]:
    """Split a segment that spans columns: in a narrow table, cells are little more than a space apart."""
    if len(find_overlaps(segment, columns)) < 2 or segment.is_number:
        yield segment
        return
    starts = [0]
    for position, (previous, word) in enumerate(pairwise(segment.words), 1):
        index = _find_nearest(word, columns)
        is_aligned = abs(word.left - columns[index].left) < 0.5 and word.item_index != previous.item_index
        is_separate = is_aligned or word.left - previous.right > word.height * 0.35
        if is_separate and index > _find_nearest(previous, columns):
            starts.append(position)
    yield from (Segment.from_words(segment.words[start:end]) for start, end in pairwise([*starts, None]))


def _get_cells(line: Line, columns: list[Box]) -> list[str]:
    cells = [""] * len(columns)
    for segment in [part for whole in line.segments for part in _split_cells(whole, columns)]:
        overlaps = find_overlaps(segment, columns)
        if segment.is_number:
            index = _find_nearest(segment, columns)
        elif overlaps:
            index = overlaps[0]
        else:
            index = (
                0 if segment.right < columns[1].left - segment.height * 3 else _find_nearest(segment, columns)
            )
        cells[index] = f"{cells[index]} {segment.text}".strip()
    return cells


def _build_rows(lines: Sequence[Line], columns: list[Box]) -> list[list[str]]:
    line_cells = [_get_cells(line, columns) for line in lines]
    rows: list[list[str]] = []
    for index, (line, cells) in enumerate(zip(lines, line_cells, strict=True)):
        if rows and _is_shared_label(lines[index - 1 : index + 2], line_cells[index - 1 : index + 2]):
            rows[-1] = list(map(join_lines, rows[-1], cells, strict=True))
            line_cells[index + 1] = list(map(join_lines, cells, line_cells[index + 1], strict=True))
        elif rows and _is_wrapped(lines[index - 1], line, rows[-1], cells, columns):
            rows[-1] = list(map(join_lines, rows[-1], cells, strict=True))
        else:
            rows.append(cells)
    return rows


def _is_shared_label(lines: Sequence[Line], cells: Sequence[list[str]]) -> bool:
    """Whether the middle one of three lines holds merged cells, centered between two rows of values."""
    if len(lines) < 3 or any(
        middle and (above or below) for above, middle, below in zip(*cells, strict=True)
    ):
        return False
    is_overlapping = all(lower.top < upper.bottom - lower.height * 0.2 for upper, lower in pairwise(lines))
    return is_overlapping and all(any(s.is_number for s in line.segments) for line in (lines[0], lines[2]))


def _is_wrapped(previous: Line, line: Line, row: list[str], cells: list[str], columns: list[Box]) -> bool:
    """Whether `line`, which has `cells`, continues `row`, which ends with the line `previous`."""
    gap = (line.top - previous.bottom) / line.height
    if gap > 0.6:
        return False
    is_label = not any(cells[1:])
    if not any(row[1:]):
        is_full = previous.right + line.words[0].width > columns[0].right and len(previous.words) > 4
        is_same_style = previous.segments[0].style == line.segments[0].style
        return not row[0].endswith(":") and (
            not cells[0] or cells[0][0].islower() or (is_full and is_same_style)
        )
    if is_label:
        # Values that are centered vertically overlap both lines of their label.
        return cells[0][0].islower() or gap < -0.3
    is_sparse = sum(map(bool, cells)) < sum(map(bool, row))
    return not cells[0] and is_sparse and not any(segment.is_number for segment in line.segments)
