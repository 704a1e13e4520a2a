"""Find the lines of a region that form tables."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median

from localthought.library.readers.layout.grid import Grid, build_grid, find_columns, find_overlaps
from localthought.library.readers.layout.lines import (
    Box,
    Line,
    get_common_style,
    split_lines_at,
)
from localthought.library.readers.tables import CAPTION_LABEL

_MAX_ROW_GAP = 3
_MAX_CONSECUTIVE_LABELS = 7
_MAX_HEADER_LINES = 8
_MAX_COLUMNS = 60


def detect_tables(lines: list[Line], parsed_items: set[int]) -> Iterator[tuple[Grid, list[Line]]]:
    """Yield each table with its lines.

    `parsed_items` are the text items in the parser's tables. The parser uses ruling lines, so it keeps
    the tables of text whose cells wrap.
    """
    floor = 0
    for start, end in _iter_bodies(lines):
        if start < floor:
            continue
        is_numeric = _has_values(lines[start])
        columns = find_columns(lines[start:end])
        if not 2 <= len(columns) <= _MAX_COLUMNS:
            continue
        if is_numeric:
            start += end - start > 2 and _has_numeric_names(lines[start], columns)
            top, start = _find_header(lines, floor, start, columns)
        else:
            top, start = start, start + 1
        header, body = lines[top:start], lines[start:end]
        if not _is_table(header, body, columns, is_numeric):
            continue
        grid = build_grid(header, body, columns)
        if (gutter := _find_gutter(grid, lines[max(floor, top - 3) : end + 3])) is not None:
            for side in split_lines_at(lines[top:end], gutter):
                yield from detect_tables(side, parsed_items)
        elif not (_has_wrapped_text(body, columns) and body[0].words[0].item_index in parsed_items):
            grid.is_header_certain = is_numeric or _is_bold(header[0]) > _is_bold(body[0])
            yield grid, header + body
        floor = end


def _has_values(line: Line) -> bool:
    return any(segment.is_number for segment in line.segments[1:])


def _has_numeric_names(line: Line, columns: list[Box]) -> bool:
    """Detect column names such as model numbers: bold integers with no row label."""
    names = [segment.text for segment in line.segments if segment.is_number]
    return line.left > columns[0].right and _is_bold(line) and all(map(str.isdecimal, names))


def _is_bold(line: Line) -> bool:
    return get_common_style(line.words).is_bold


def _get_gap(upper: Line, lower: Line) -> float:
    return (lower.top - upper.bottom) / max(upper.height, lower.height)


def _iter_runs(lines: list[Line]) -> Iterator[list[int]]:
    """Yield the indexes of lines with several segments that no prose or wide gap separates."""
    run: list[int] = []
    for index, line in enumerate(lines):
        if run:
            last_cells = lines[run[-1]].segments
            is_prose = len(line.segments) == 1 and (
                CAPTION_LABEL.match(line.segments[0].text)
                or (line.left < last_cells[0].right and line.right > last_cells[-1].center)
            )
            is_distant = _get_gap(lines[index - 1], line) > _MAX_ROW_GAP
            if is_prose or is_distant or index - run[-1] > _MAX_CONSECUTIVE_LABELS + 1:
                yield run
                run = []
        if len(line.segments) > 1:
            run.append(index)
    if run:
        yield run


def _iter_bodies(lines: list[Line]) -> Iterator[tuple[int, int]]:
    """Yield line ranges. That of a numeric table starts at its first values, any other at its header."""
    for run in _iter_runs(lines):
        value_indexes = [index for index in run if _has_values(lines[index])]
        if len(value_indexes) * 4 < len(run) or (value_indexes and run.index(value_indexes[0]) > 8):
            yield run[0], _extend_body(lines, run[-1])
            continue
        start = value_indexes[0]
        for previous, index in pairwise([*value_indexes, run[-1] + 1]):
            between = range(previous + 1, index)
            header_index = next((i for i in between if _starts_header(lines, i, lines[previous])), None)
            if header_index is not None or index > run[-1]:
                last = max(i for i in run if i < (header_index or index))
                yield start, _extend_body(lines, last)
                start = index


def _starts_header(lines: list[Line], index: int, value_line: Line) -> bool:
    """Detect text above a column of numbers that is set apart from the rows before it."""
    line, previous = lines[index], lines[index - 1]
    numbers = [segment for segment in value_line.segments[1:] if segment.is_number]
    if line.right < numbers[0].left - line.height * 3 or line.segments[-1].is_number:
        return False
    if len(line.segments) == 1 and line.left < value_line.segments[0].right:
        return False
    return (
        _get_gap(previous, line) > 0.7 or len(previous.segments) == 1 or _is_bold(line) > _is_bold(previous)
    )


def _extend_body(lines: list[Line], last: int) -> int:
    """Return the end of the body, after the wrapped cells or unlabeled total below the line `last`."""
    cells, end = lines[last].segments, last + 1
    while end < len(lines) and len(lines[end].segments) == 1 and _get_gap(lines[end - 1], lines[end]) < 0.5:
        (segment,) = lines[end].segments
        overlaps = find_overlaps(segment, cells)
        is_wrapped = (
            overlaps != [0] or segment.text[0].islower() or _get_gap(lines[end - 1], lines[end]) < -0.3
        )
        if len(overlaps) != 1 or not is_wrapped or CAPTION_LABEL.match(segment.text):
            break
        end += 1
    return end


def _find_header(lines: list[Line], floor: int, first_row: int, columns: list[Box]) -> tuple[int, int]:
    """Return the range of header lines above `first_row`. The lines after the range are row labels."""
    row = lines[first_row]
    value_width = columns[-1].right - columns[1].left
    margin = max(value_width / (len(columns) - 1) * 0.6, row.height * 3)
    values_left = max(columns[1].left - margin, min(columns[0].right, columns[1].left - row.height))

    def is_label(line: Line) -> bool:
        is_left = line.left < columns[0].center or line.right < values_left
        return len(line.segments) == 1 and is_left and line.right < columns[1].right

    end = first_row
    while end > max(floor, first_row - _MAX_CONSECUTIVE_LABELS) and is_label(lines[end - 1]):
        if _get_gap(lines[end - 1], lines[end]) > 2 or CAPTION_LABEL.match(lines[end - 1].segments[0].text):
            break
        end -= 1
    top = end
    for index in range(end - 1, max(floor, end - _MAX_HEADER_LINES) - 1, -1):
        line = lines[index]
        gap, last = _get_gap(line, lines[index + 1]), line.segments[-1]
        if gap > (_MAX_ROW_GAP if top == end else 1.3) or CAPTION_LABEL.match(line.segments[0].text):
            break
        if is_label(line) and gap < 0.1 and top < end:
            continue
        is_title = len(line.segments) == 1 and last.style.size > row.segments[0].style.size * 1.15
        is_outside = last.center < values_left or (last.left < values_left - margin and len(last.words) > 3)
        if is_title or is_outside:
            break
        top = index
    if top < end:
        return top, end
    has_wrapped_label = end < first_row and row.segments[0].text[0].islower()
    return first_row - has_wrapped_label, first_row - has_wrapped_label


def _is_table(header: Sequence[Line], body: Sequence[Line], columns: list[Box], is_numeric: bool) -> bool:
    rows = [line for line in body if len(line.segments) > 1]
    if len(rows) < 2 - (is_numeric and bool(header)):
        return False
    # Wide spaces in prose do not line up.
    misaligned_count = sum(any(len(find_overlaps(s, columns)) > 1 for s in line.segments) for line in rows)
    if misaligned_count * 2 >= len(rows) and not is_numeric:
        return False
    if is_numeric:
        return misaligned_count < len(rows)
    if len(rows) < 3 and any(line.segments[0].text[0].islower() for line in (*header, *rows)):
        return False
    lengths = [[len(s.text) for line in rows for s in line.segments if s.get_overlap(c) > 0] for c in columns]
    long_column_count = sum(median(column) > 25 for column in lengths if column)
    # Long lines in every column are prose. Beside a single short column, they are a list or definitions.
    return long_column_count == 0 or len(columns) - long_column_count >= 2


def _has_wrapped_text(body: Sequence[Line], columns: list[Box]) -> bool:
    wrapped_count = sum(
        line.left > columns[0].right and not any(s.is_number for s in line.segments) for line in body
    )
    return wrapped_count * 5 > len(body)


def _find_gutter(grid: Grid, nearby_lines: Sequence[Line]) -> float | None:
    """Return the x coordinate between two tables that stand side by side."""
    segments = [segment for line in nearby_lines for segment in line.segments]
    captions = [segment for segment in segments if CAPTION_LABEL.match(segment.text)]
    for index in range(2, len(grid.columns) - 1):
        left, right = grid.columns[index - 1].right, grid.columns[index].left
        is_repeated = bool(grid.header and grid.header[0]) and grid.header[index] == grid.header[0]
        has_labels = sum(row[index][:1].isalpha() > row[index - 1][:1].isalpha() for row in grid.rows)
        has_captions = any(c.left > left for c in captions) and any(c.right < right for c in captions)
        if is_repeated or (has_captions and has_labels * 2 > len(grid.rows)):
            return (left + right) / 2
    return None
