"""HTML files, and the HTML of mail and of rendered Markdown."""

import re
from dataclasses import replace

from selectolax.lexbor import LexborHTMLParser, LexborNode

from localthought.library.readers.document import (
    Block,
    Document,
    Heading,
    Table,
    get_block_text,
    normalize_space,
)
from localthought.library.readers.metadata import make_file_record
from localthought.library.readers.parse_context import ParseContext, ParseError
from localthought.library.readers.tables import (
    MAX_CAPTION_CHARS,
    MAX_SPANNED_CELLS,
    Span,
    attach_captions,
    parse_grid,
)
from localthought.library.readers.text import decode_text
from localthought.text.normalize import format_strikethrough, format_superscript

_IGNORED_SELECTOR = (
    "script, style, noscript, template, svg, iframe, nav, select, rt, rp, annotation, "
    "[role=navigation], [role=search], [style*='display:none'], [style*='display: none']"
)
_BLOCK_TAG_NAMES = (
    "address article aside blockquote caption center dd details div dl dt fieldset figcaption figure footer "
    "form header hr legend li main ol p section summary table tbody td tfoot th thead tr ul"
)
_BLOCK_TAGS = frozenset(_BLOCK_TAG_NAMES.split())
_HEADING_LEVELS = {f"h{level}": level for level in range(1, 7)}
# XHTML allows these self-closing tags, but an HTML parser leaves them open, consuming the rest of the page.
_SELF_CLOSED = re.compile(r"<(?:script|style|title|iframe|textarea)\b[^<>]*/>")
_FILE_NAME = re.compile(r"\S+\.(?:x?html?|docx?|pdf|rtf|txt)", re.IGNORECASE)
_WHITESPACE = re.compile(r"\s+")
_MAX_SPAN = 100
_TAG = re.compile(r"<(/?)[a-zA-Z]")
_NESTING_TAG = re.compile(r"</?(?!script\b|style\b)[a-z][^<>]*>", re.IGNORECASE)
# Beyond the first depth only text is kept. Beyond the second parsing is slow, so later tags are stripped.
_MAX_STRUCTURE_DEPTH, _MAX_DOM_DEPTH = 300, 10_000


def read_html(data: bytes, context: ParseContext) -> list[Document]:
    dom = _build_dom(_SELF_CLOSED.sub("", decode_text(data)))
    title = dom.css_first("head > title")
    title_text = title.text().strip() if title else ""
    document = Document.from_blocks(
        _extract_blocks(dom), "" if _FILE_NAME.fullmatch(title_text) else title_text
    )
    document.record = make_file_record(_get_meta_content(dom, "author"))
    return [document]


def _get_meta_content(dom: LexborHTMLParser, name: str) -> str:
    return ", ".join(
        filter(None, (node.attributes.get("content") for node in dom.css(f"meta[name={name} i]")))
    )


def parse_html(source: str) -> list[Block]:
    return _extract_blocks(_build_dom(source))


def _build_dom(source: str) -> LexborHTMLParser:
    """Parse time is quadratic in depth, so the depth is checked each time the open tag count doubles."""
    open_tag_count, next_check = 0, _MAX_DOM_DEPTH + 1
    for tag in _TAG.finditer(source) if len(source) > _MAX_DOM_DEPTH else ():
        if open_tag_count >= next_check:
            next_check *= 2
            # Only the parser knows which tags close implicitly.
            if _get_last_node_depth(LexborHTMLParser(source[: tag.start()])) > _MAX_DOM_DEPTH:
                rest = _NESTING_TAG.sub(" ", source[tag.start() :])
                return LexborHTMLParser(source[: tag.start()] + rest)
        open_tag_count += -1 if tag[1] else 1
    return LexborHTMLParser(source)


def _get_last_node_depth(dom: LexborHTMLParser) -> int:
    depth, node = 0, dom.root
    while node is not None:
        depth, node = depth + 1, node.last_child
    return depth


def _extract_blocks(dom: LexborHTMLParser) -> list[Block]:
    if dom.body is None:
        return []
    # Remove descendants first: removing an ancestor frees them.
    for node in reversed(dom.body.css(_IGNORED_SELECTOR)):
        if node.tag != "body":
            node.decompose(recursive=False)
    return attach_captions(_BlockCollector().collect_blocks(dom.body, 0))


class _BlockCollector:
    """Walks the DOM, joining inline text into paragraphs."""

    def __init__(self) -> None:
        self._blocks: list[Block] = []
        self._inline_parts: list[str] = []
        self._list_marker = ""

    def collect_blocks(self, node: LexborNode, depth: int) -> list[Block]:
        self._visit_children(node, depth)
        self._end_paragraph()
        return self._blocks

    def _visit_children(self, node: LexborNode, depth: int) -> None:
        start = node.attributes.get("start") or ""
        number = int(start) if start.isdecimal() else 1
        for child in node.iter(include_text=True):
            if child.tag == "li":
                self._end_paragraph()
                self._list_marker = f"{number}. " if node.tag == "ol" else "- "
                number += 1
            self._visit_node(child, depth + 1)
            if child.tag == "li":
                self._list_marker = ""

    def _visit_node(self, node: LexborNode, depth: int) -> None:
        tag = node.tag
        if tag == "-text":
            self._inline_parts.append(_WHITESPACE.sub(" ", node.text_content or ""))
        elif not node.is_element_node:
            return
        elif depth > _MAX_STRUCTURE_DEPTH:
            self._add_blocks(normalize_space(node.text(separator=" ")))
        elif tag == "br":
            self._inline_parts.append("\n")
        elif tag == "sup":
            self._inline_parts.append(format_superscript("".join(self._inline_parts[-2:]), node.text()))
        elif tag in ("del", "s", "strike"):
            self._inline_parts.append(format_strikethrough(_WHITESPACE.sub(" ", node.text())))
        elif tag == "input" and node.attributes.get("type") == "checkbox":
            self._inline_parts.append("[x] " if "checked" in node.attributes else "")
        elif tag == "pre":
            for line_break in node.css("br"):
                line_break.replace_with("\n")
            self._add_blocks(node.text().strip("\n"))
        elif tag in _HEADING_LEVELS:
            if text := _flatten_text(node, depth).strip("¶# "):
                self._add_blocks(Heading(_HEADING_LEVELS[tag], text))
        elif tag == "table" and not _is_layout_table(node):
            self._add_blocks(*_parse_table(node, depth))
        elif tag in _BLOCK_TAGS:
            self._end_paragraph()
            self._visit_children(node, depth)
            self._end_paragraph()
        else:
            self._visit_children(node, depth)

    def _add_blocks(self, *blocks: Block) -> None:
        self._end_paragraph()
        self._blocks += blocks

    def _end_paragraph(self) -> None:
        if text := "\n".join(map(normalize_space, "".join(self._inline_parts).split("\n"))).strip():
            self._blocks.append(self._list_marker + text)
            self._list_marker = ""
        self._inline_parts = []


def _flatten_text(node: LexborNode, depth: int) -> str:
    return normalize_space(" ".join(map(get_block_text, _BlockCollector().collect_blocks(node, depth))))


def _is_layout_table(table: LexborNode) -> bool:
    # The selection includes the table itself.
    return len(table.css("table, h1, h2, h3, pre")) > 1


def _parse_table(table: LexborNode, depth: int) -> list[Block]:
    caption = " ".join(_flatten_text(child, depth) for child in table.iter() if child.tag == "caption")
    blocks = parse_grid(*_extract_grid(table, depth))
    if len(caption) > MAX_CAPTION_CHARS or not any(isinstance(block, Table) for block in blocks):
        return [caption, *blocks]
    return [
        replace(b, caption=f"{caption}\n{b.caption}".strip()) if isinstance(b, Table) else b for b in blocks
    ]


def _extract_grid(table: LexborNode, depth: int) -> tuple[list[list[str]], list[Span]]:
    rows = table.css("tr")
    grid: list[dict[int, str]] = [{} for _ in rows]
    spans: list[Span] = []
    spanned_cells = 0
    for row_index, row in enumerate(rows):
        column = 0
        for cell in row.iter():
            if cell.tag not in ("td", "th"):
                continue
            while column in grid[row_index]:
                column += 1
            span = Span(row_index, column, _get_span(cell, "rowspan"), _get_span(cell, "colspan"))
            spanned_rows = grid[row_index : row_index + span.row_count]
            spanned_cells += span.column_count * (len(spanned_rows) - 1)
            if spanned_cells > MAX_SPANNED_CELLS:
                raise ParseError(f"has row spans that exceed the limit of {MAX_SPANNED_CELLS:,} cells")
            for spanned_row in spanned_rows:
                spanned_row.update(dict.fromkeys(range(column, column + span.column_count), ""))
            grid[row_index][column] = _flatten_text(cell, depth + 3)
            if span.row_count * span.column_count > 1:
                spans.append(span)
    return [[cells.get(column, "") for column in range(max(cells, default=-1) + 1)] for cells in grid], spans


def _get_span(cell: LexborNode, attribute: str) -> int:
    value = (cell.attributes.get(attribute) or "").strip()
    return max(1, min(int(value), _MAX_SPAN)) if value.isdecimal() else 1
