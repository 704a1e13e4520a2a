"""PowerPoint presentations, slide by slide."""

import io
import zipfile
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from pptx.opc.constants import RELATIONSHIP_TYPE
from pptx.package import Package
from pptx.shapes.group import GroupShape

from localthought.library.readers.document import Block, Document, Heading, Page
from localthought.library.readers.metadata import CORE_PROPERTIES_PART, read_core_properties
from localthought.library.readers.parse_context import ParseContext
from localthought.library.readers.tables import Span, parse_grid

_DRAWING_NS = "{http://schemas.openxmlformats.org/drawingml/2006/main}"


def read_slides(data: bytes, context: ParseContext) -> list[Document]:
    # pptx.Presentation() rejects slide shows (.ppsx) and templates, which have the same parts.
    main_part: Any = _open_package(data).main_document_part
    blocks: list[Block] = []
    titles: list[str] = []
    for slide_number, slide in enumerate(main_part.presentation.slides, 1):
        context.report_progress()
        title = slide.shapes.title
        titles.append(title.text_frame.text if title is not None and title.has_text_frame else "")
        blocks += [Page(slide_number), Heading(1, titles[-1])]
        blocks += [block for shape in slide.shapes if shape != title for block in _parse_shape(shape)]
        blocks += _iter_smartart_text(slide)
        if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame) and notes.text.strip():
            blocks.append(f"Speaker notes: {notes.text}")
    return [Document(titles[0] if titles else "", blocks, read_core_properties(data))]


def _open_package(data: bytes) -> Package:
    try:
        return Package.open(io.BytesIO(data))
    except SyntaxError:
        # python-pptx parses the core properties eagerly, so retry without them in case they are malformed.
        with (
            zipfile.ZipFile(io.BytesIO(data)) as source,
            zipfile.ZipFile(output := io.BytesIO(), "w") as copy,
        ):
            for name in set(source.namelist()) - {CORE_PROPERTIES_PART}:
                copy.writestr(name, source.read(name))
        return Package.open(output)


def _parse_shape(shape: Any) -> Iterator[Block]:
    if isinstance(shape, GroupShape):
        for child in shape.shapes:
            yield from _parse_shape(child)
    elif shape.has_text_frame:
        yield shape.text_frame.text.strip()
    elif getattr(shape, "has_table", False):
        yield from _parse_table(shape.table)
    elif getattr(shape, "has_chart", False):
        yield from _parse_chart(shape.chart)


def _parse_table(table: Any) -> list[Block]:
    rows = [list(row.cells) for row in table.rows]
    spans = (
        Span(row_index, column, cell.span_height, cell.span_width)
        for row_index, row in enumerate(rows)
        for column, cell in enumerate(row)
        if cell.is_merge_origin
    )
    return parse_grid(([cell.text for cell in row] for row in rows), spans)


def _parse_chart(chart: Any) -> Iterator[Block]:
    if chart.has_title and chart.chart_title.has_text_frame:
        yield chart.chart_title.text_frame.text
    try:
        plots = [(list(plot.categories), list(plot.series)) for plot in chart.plots]
    except ValueError, NotImplementedError:
        # python-pptx does not support every chart type.
        return
    for categories, series_list in plots:
        grid = [["", *categories]]
        for series in series_list:
            grid.append([series.name, *("" if value is None else f"{value:.15g}" for value in series.values)])
        yield from parse_grid(grid)


def _iter_smartart_text(slide: Any) -> Iterator[str]:
    """SmartArt text is stored in a separate package part."""
    for relation in slide.part.rels.values():
        if relation.reltype == RELATIONSHIP_TYPE.DIAGRAM_DATA:
            for paragraph in ElementTree.fromstring(relation.target_part.blob).iter(f"{_DRAWING_NS}p"):
                yield "".join(run.text or "" for run in paragraph.iter(f"{_DRAWING_NS}t"))
