"""Word, OpenDocument, RTF, EPUB and legacy PowerPoint files."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from itertools import groupby
from xml.etree import ElementTree

import anydoc

from localthought.library.readers.document import Block, Document, Heading, get_block_text, normalize_space
from localthought.library.readers.metadata import read_core_properties
from localthought.library.readers.parse_context import MIB, ParseContext, ParseError
from localthought.library.readers.tables import Span, attach_captions, parse_grid
from localthought.text.normalize import format_strikethrough

_WORD_NS = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_TEXT_TAGS = (f"{_WORD_NS}t", f"{_WORD_NS}tab")
_AUXILIARY_PARTS = {"word/header": "Header", "word/footer": "Footer", "word/comments.": "Comment"}
_NO_BREAK_HYPHEN = re.compile(rb"<w:noBreakHyphen\s*/>")
_SUPERSCRIPT_NUMBER = re.compile(
    rb'"superscript"/>(?:<w:\w+[^<>]*/>)*</w:rPr><w:t(?: [^<>]*)?>(?=(?:[-+]|\xe2\x88\x92)?\d)'
)
_TEXT_PART = re.compile(r"word/\w+\.xml")
_MAX_PART_BYTES = 128 * MIB  # The limit that anydoc enforces.
_PAGE_NUMBER = re.compile(r"\W*(\d{1,3}\b\W*){0,2}")
_ROMAN_NUMERALS = {100: "c", 90: "xc", 50: "l", 40: "xl", 10: "x", 9: "ix", 5: "v", 4: "iv", 1: "i"}


def read_office(data: bytes, context: ParseContext) -> list[Document]:
    if is_docx := anydoc.format_from_bytes(data) == "docx":
        data = _patch_docx(data)
    try:
        parsed = anydoc.to_document(data)
    except anydoc.EncryptedError as error:
        raise ParseError.for_password() from error
    except anydoc.ResourceLimitError as error:
        raise ParseError(f"exceeds a parser limit ({error}); split it") from error
    notes = {note.id: note for note in parsed.notes}
    flattener = _TreeFlattener(notes)
    document = Document.from_blocks(attach_captions(list(flattener.flatten_blocks(parsed.blocks))))
    document.blocks += flattener.pop_notes(list(notes))
    if is_docx:
        document.blocks += _read_auxiliary_parts(data)
        document.record = read_core_properties(data)
    return [document]


class _TreeFlattener:
    """Flattens the parser's tree into blocks. A footnote follows the paragraph that references it."""

    def __init__(self, notes: dict[str, anydoc.Note]) -> None:
        self._notes = notes
        self._referenced_ids: list[str] = []

    def flatten_blocks(self, blocks: Sequence[anydoc.Block], *, with_notes: bool = True) -> Iterator[Block]:
        for block in blocks:
            if block.kind == "heading":
                yield Heading(block.level or 1, self._render_inlines(block.content or []))
            elif block.kind == "paragraph":
                if text := self._render_inlines(block.content or []).strip():
                    yield text
            elif block.list:
                yield from self._flatten_list(block.list)
            elif block.table:
                yield from self._flatten_table(block.table)
            elif block.blocks:
                yield from self.flatten_blocks(block.blocks)
            elif block.text:
                yield block.text
            if with_notes:
                note_ids, self._referenced_ids = self._referenced_ids, []
                yield from self.pop_notes(note_ids)

    def pop_notes(self, note_ids: list[str]) -> Iterator[str]:
        for note_id in note_ids:
            if (note := self._notes.pop(note_id, None)) and (text := self._join_blocks(note.blocks)):
                yield f"Note: {text}"

    def _join_blocks(self, blocks: Sequence[anydoc.Block]) -> str:
        return " ".join(map(get_block_text, self.flatten_blocks(blocks, with_notes=False)))

    def _render_inlines(self, content: Sequence[anydoc.Inline]) -> str:
        runs = groupby(content, lambda inline: bool(inline.style and inline.style.strike))
        texts = (("".join(map(self._render_inline, run)), is_struck) for is_struck, run in runs)
        return "".join(format_strikethrough(text) if is_struck else text for text, is_struck in texts)

    def _render_inline(self, inline: anydoc.Inline) -> str:
        match inline.kind:
            case "link":
                return self._render_inlines(inline.content or [])
            case "line_break":
                return "\n"
            case "checkbox":
                return "[x] " if inline.checked else "[ ] "
            case "note_ref":
                self._referenced_ids.append(inline.note_id or "")
        return inline.text or ""

    def _flatten_list(self, list_node: anydoc.List) -> Iterator[Block]:
        for number, item in enumerate(list_node.items, list_node.start):
            marker = item.marker_label or _format_list_marker(list_node.marker, number)
            match list(self.flatten_blocks(item.blocks)):
                case [str() as first, *rest] if not item.blocks[0].list:
                    yield from (f"{marker} {first}", *rest)
                case item_blocks:
                    yield from item_blocks

    def _flatten_table(self, table: anydoc.Table) -> Iterator[Block]:
        slots = table.grid
        cells = [slot.cell for row in slots for slot in row if slot.cell]
        if table.kind == "layout" or all(len(row) == 1 for row in slots):
            for cell in cells:
                yield from self.flatten_blocks(cell.blocks)
            return
        grid = [[self._join_blocks(slot.cell.blocks) if slot.cell else "" for slot in row] for row in slots]
        spans = (
            Span(row_index, column, slot.cell.row_span, slot.cell.col_span)
            for row_index, row in enumerate(slots)
            for column, slot in enumerate(row)
            if slot.cell and slot.cell.row_span * slot.cell.col_span > 1
        )
        yield from parse_grid(grid, spans)


def _format_list_marker(style: str, number: int) -> str:
    """Clauses are cited by their list markers, so these must match the printed document."""
    if style == "bullet":
        return "-"
    label = str(number)
    if style.endswith("alpha"):
        label = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    elif style.endswith("roman"):
        label = ""
        for value, letters in _ROMAN_NUMERALS.items():
            count, number = divmod(number, value)
            label += letters * count
    return f"{label.upper() if style.startswith('upper') else label}."


def _patch_docx(data: bytes) -> bytes:
    """The parser drops non-breaking hyphens and superscripts, so 10-20 would become 1020, and 10⁶ 106."""
    with zipfile.ZipFile(io.BytesIO(data)) as package:
        parts = [part for part in package.infolist() if _TEXT_PART.fullmatch(part.filename)]
        if any(part.file_size > _MAX_PART_BYTES for part in parts):
            raise ParseError.for_size_limit("has text that unpacks to", _MAX_PART_BYTES)
        texts = {part.filename: package.read(part) for part in parts}
        patched = {
            name: _SUPERSCRIPT_NUMBER.sub(rb"\g<0>^", _NO_BREAK_HYPHEN.sub(b"<w:t>-</w:t>", xml))
            for name, xml in texts.items()
        }
        if patched == texts:
            return data
        with zipfile.ZipFile(output := io.BytesIO(), "w") as patched_package:
            for name in dict.fromkeys(package.namelist()):
                patched_package.writestr(name, patched.get(name) or package.read(name))
    return output.getvalue()


def _read_auxiliary_parts(data: bytes) -> list[Block]:
    """Return the headers, footers and comments, which the parser omits."""
    lines: list[str] = []
    with zipfile.ZipFile(io.BytesIO(data)) as package:
        for prefix, label in _AUXILIARY_PARTS.items():
            for name in sorted(name for name in package.namelist() if name.startswith(prefix)):
                for paragraph in ElementTree.fromstring(package.read(name)).iter(f"{_WORD_NS}p"):
                    texts = (node.text or " " for node in paragraph.iter() if node.tag in _TEXT_TAGS)
                    text = normalize_space("".join(texts))
                    if not _PAGE_NUMBER.fullmatch(text):
                        lines.append(f"{label}: {text}")
    return [Heading(1, ""), *dict.fromkeys(lines)] if lines else []
