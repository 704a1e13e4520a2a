"""Plain text, source code, JSON, and JSON Lines with one document per line."""

import json
import re
from contextlib import suppress

lazy import chardet

from localthought.library.readers.document import Block, Document
from localthought.library.readers.parse_context import ParseContext, ParseError, format_ranges

_BLANK_LINES = re.compile(r"\n(?:[^\S\n]*\n)+")
_ANSI_COLOR = re.compile(rb"\x1b\[[0-9;]*m")
_JSON_ESCAPES = re.compile(r"\\\\|((?:\\u[0-9a-fA-F]{4})+)")
# chardet would pick rarer code pages for some Western text whose only non-ASCII character is £ or ’.
_ENCODINGS = (
    "utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 "
    "koi8-r iso8859-1 iso8859-2 cp932 euc-jp iso2022_jp gb18030 big5hkscs cp949"
)


def decode_text(data: bytes) -> str:
    # ANSI color codes contain enough control characters for chardet to classify a log as binary.
    data = _ANSI_COLOR.sub(b"", data)
    encoding = chardet.detect(
        data, prefer_superset=True, include_encodings=_ENCODINGS.split(), max_bytes=len(data) or 1
    )["encoding"]
    if encoding is None:
        raise ParseError("is a binary file of no known format")
    return data.decode(encoding, errors="replace")


def split_paragraphs(text: str) -> list[Block]:
    paragraphs = _BLANK_LINES.split("\n".join(text.splitlines()))
    return [paragraph.strip("\n").rstrip() for paragraph in paragraphs if paragraph.strip()]


def read_text(data: bytes, context: ParseContext) -> list[Document]:
    return [Document("", split_paragraphs(decode_text(data)))]


def read_json(data: bytes, context: ParseContext) -> list[Document]:
    """Read as text, but decode Unicode escapes, which no search would match."""
    source = decode_text(data)
    text = _JSON_ESCAPES.sub(lambda match: json.loads(f'"{match[1]}"') if match[1] else match[0], source)
    return [Document("", split_paragraphs(text))]


def read_json_lines(data: bytes, context: ParseContext) -> list[Document]:
    text = decode_text(data)
    if text.lstrip().startswith("["):
        # A single JSON array with a JSON Lines extension.
        with suppress(ValueError, RecursionError):
            return [_parse_record(record) for record in json.loads(text, strict=False)]
    documents, invalid_lines = [], []
    # Not splitlines(): JSON strings may contain an unescaped U+2028.
    for line_number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        if line_number % 10_000 == 0:
            context.report_progress()
        # Concatenated files have a byte order mark at each boundary.
        if line := line.strip("\ufeff \t"):
            try:
                documents.append(_parse_record(json.loads(line, strict=False)))
            except ValueError, RecursionError:
                invalid_lines.append(line_number)
    if invalid_lines:
        line_ranges = format_ranges("line", invalid_lines)
        context.warnings.append(f"has invalid JSON on {line_ranges}; each line must be one whole record")
    return documents


def _parse_record(record: object) -> Document:
    if not isinstance(record, dict):
        return Document("", split_paragraphs(_format_value(record)))
    fields = {name.strip().lower(): value for name, value in record.items()}
    title = _format_value(fields.get("title"))
    if "text" in fields:
        return Document(title, split_paragraphs(_format_value(fields["text"]) or title))
    lines = (f"{name}: {_format_value(value)}" for name, value in record.items())
    return Document(title, split_paragraphs("\n".join(lines)))


def _format_value(value: object) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return " ".join(value)
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
