"""Detect a file's format, enforce the size limits and call its reader, in the calling process."""

import copy
import gzip
import io
import pkgutil
import re
import stat
import zipfile
from pathlib import Path, PurePath

lazy import olefile

from localthought.library.readers.document import Document, ParseResult
from localthought.library.readers.parse_context import MIB, ParseContext, ParseError, ParseLimits
from localthought.text.normalize import clean_text

# Each format's reader, imported on first use, and its extensions. Any other extension is read as text.
_FORMATS = {
    "text": ("text:read_text", ""),
    "markdown": ("markdown:read_markdown", "md markdown mdown mkd mdx rmd qmd"),
    "notebook": ("markdown:read_notebook", "ipynb"),
    "html": ("web:read_html", "html htm xhtml"),
    "csv": ("sheets:read_delimited", "csv tsv tab psv"),
    "json": ("text:read_json", "json"),
    "jsonl": ("text:read_json_lines", "jsonl ndjson"),
    "pdf": ("pdf:read_pdf", "pdf"),
    "image": ("ocr:read_image", "png jpg jpeg tif tiff bmp gif webp"),
    "office": ("office:read_office", "docx docm dotx doc odt ott rtf epub ppt pps odp"),
    "pptx": ("slides:read_slides", "pptx pptm ppsx potx"),
    "xlsx": ("sheets:read_xlsx", "xlsx xlsm xltx"),
    "workbook": ("sheets:read_workbook", "xls xlsb ods"),
    "eml": ("mail:read_eml", "eml mht mhtml"),
    "mbox": ("mail:read_mbox", "mbox"),
    "msg": ("mail:read_msg", "msg"),
}
_UNSUPPORTED = {
    "is an archive; unpack it first": "zip 7z rar tar tgz bz2 xz zst",
    "is in an unsupported format; export it as PDF": "pages numbers heic heif avif djvu mobi azw3 one xps",
    "is a mail store; export its messages as .eml or .mbox": "pst ost",
    "is an audio or video file": "mp3 m4a wav flac ogg opus aac wma mp4 m4v mov avi mkv webm wmv mpg",
    "is a binary file": (
        "exe dll so dylib o a class jar pyc whl iso dmg img deb rpm msi apk ttf otf woff woff2 ico psd "
        "sqlite sqlite3 gguf safetensors onnx pt npy npz parquet"
    ),
}
_SUFFIX_FORMATS = {f".{ext}": name for name, (_, suffixes) in _FORMATS.items() for ext in suffixes.split()}
_SKIP_REASONS = {f".{ext}": reason for reason, suffixes in _UNSUPPORTED.items() for ext in suffixes.split()}

_ZIP, _OLE, _GZIP = b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b\x08"
_SIGNATURES = {b"%PDF-": "pdf", b"{\\rtf": "office", b"\x89PNG": "image", b"\xff\xd8\xff": "image"}
_ZIP_PARTS = {"ppt/presentation.xml": "pptx", "xl/workbook.xml": "xlsx", "xl/workbook.bin": "workbook"}
_OLE_STREAMS = {"__properties_version1.0": "msg", "Workbook": "workbook", "Book": "workbook"}
_PARSED_PART_SUFFIXES = (".xml", ".rels", ".bin", ".opf", "html", "mimetype")
_MAX_SNIFFED_BYTES = 64 * 1024
_HEADER_BLOCK = re.compile(rb"(?:[!-9;-~]+:.*\n(?:[ \t]+\S.*\n)*)+")
_HEADER_NAME = re.compile(rb"^[^\s:]+", re.MULTILINE)
_TRANSPORT_HEADERS = {b"message-id", b"received", b"return-path", b"mime-version"}

MBOX_SEPARATOR = re.compile(rb"^From (?=.{,300}$)\S+ (?=.*\d{4}).*\d\d:\d\d.*\n(?=[!-9;-~]+:)", re.MULTILINE)
PIPE_PATH = Path("context")
_MAX_IN_PROCESS_BYTES = 128 * 1024

type Source = Path | bytes
"""A file path, or bytes from a pipe. Piped bytes are read as text unless they have a known signature."""


def get_format(path: PurePath) -> str:
    """Return the format that the extension implies. Parsing depends only on this and on the file's bytes."""
    suffix = _get_suffix(path)
    return "other" if suffix in _SKIP_REASONS else _SUFFIX_FORMATS.get(suffix, "text")


def get_source_path(source: Source) -> Path:
    return source if isinstance(source, Path) else PIPE_PATH


def read_file(source: Source, context: ParseContext) -> ParseResult:
    path = get_source_path(source)
    try:
        _check_size(source, context.limits)
        documents = parse_bytes(get_format(path), _read_source(source), context)
    except ParseError as error:
        return ParseResult(path, skip_reason=clean_text(str(error)), used_ocr=context.used_ocr)
    except OSError as error:
        return ParseResult(path, skip_reason=f"cannot be opened ({error.strerror})", is_retryable=True)
    except MemoryError:
        return ParseResult(path, skip_reason="needs more memory than is free; split it", is_retryable=True)
    warnings = list(map(clean_text, context.warnings))
    return ParseResult(path, documents, warnings=warnings, used_ocr=context.used_ocr)


def needs_worker(source: Source, limits: ParseLimits) -> bool:
    """Return False for small plain text and for files rejected unread: neither can hang or exhaust memory."""
    try:
        size = _check_size(source, limits)
        if size > _MAX_IN_PROCESS_BYTES or get_format(get_source_path(source)) != "text":
            return True
        data = _read_source(source)
        return data.startswith((_ZIP, _OLE, _GZIP, *_SIGNATURES)) or bool(_detect_mail_format(data))
    except ParseError, OSError:
        return False


def parse_bytes(format_name: str, data: bytes, context: ParseContext) -> list[Document]:
    """Return normalized, non-empty documents, or raise `ParseError`."""
    if format_name == "other":
        raise ParseError("is in an unsupported format")
    try:
        if data.startswith(_GZIP):
            _check_gzip_size(data, context)
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read()
        if not data:
            raise ParseError("is empty")
        reader_name, _ = _FORMATS[_detect_format(format_name, data, context)]
        reader = pkgutil.resolve_name(f"{__package__}.{reader_name}")
        documents = [document.map_text(clean_text) for document in reader(data, context)]
    except ParseError, MemoryError, ImportError:
        raise
    except RecursionError:
        raise ParseError("is nested hundreds of levels deep, which exceeds the recursion limit") from None
    except Exception as error:
        # Third-party parsers raise arbitrary exception types on malformed input.
        raise ParseError.for_damage(error) from error
    char_counts = list(map(Document.count_chars, documents))
    context.check_char_count(sum(char_counts))
    if not any(char_counts):
        raise ParseError("; ".join(context.warnings) or "holds no text")
    return [document for document, char_count in zip(documents, char_counts, strict=True) if char_count]


def _get_suffix(path: PurePath) -> str:
    return PurePath(path.name.lower().removesuffix(".gz")).suffix


def _detect_format(format_name: str, data: bytes, context: ParseContext) -> str:
    """Prefer the content: programs export HTML as .xls or RTF as .doc, and downloads lose extensions."""
    if data.startswith(_ZIP):
        return _detect_zip_format(data, context)
    if data.startswith(_OLE):
        return _detect_ole_format(data)
    for signature, signature_format in _SIGNATURES.items():
        if data.startswith(signature):
            return signature_format
    if mail_format := _detect_mail_format(data):
        return mail_format
    if format_name in ("office", "workbook", "xlsx", "msg"):
        head = data[:2048].replace(b"\0", b"").lower()
        if head.startswith(b"mime-version:") or b"\nmime-version:" in head:
            return "eml"
        if b"<html" in head or b"<table" in head:
            return "html"
        return {"workbook": "csv", "msg": "text"}.get(format_name, format_name)
    return format_name


def _detect_mail_format(data: bytes) -> str | None:
    """List archives are published as .txt, and the messages of a Maildir have no extension."""
    head = data[:_MAX_SNIFFED_BYTES]
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        head = head.decode("utf-16", errors="replace").encode()
    head = head if b"\n" in head else head.replace(b"\r", b"\n")
    separator = MBOX_SEPARATOR.match(head.removeprefix(b"\xef\xbb\xbf").lstrip())
    block = _HEADER_BLOCK.match(separator.string[separator.end() :] if separator else head)
    names = set(_HEADER_NAME.findall(block[0].lower())) if block else set()
    # A memo has From, Date and Subject lines too, but no address.
    has_address = block and re.search(rb"(?im)^from:.*@", block[0])
    is_mail = separator or names & _TRANSPORT_HEADERS or (has_address and names >= {b"date", b"subject"})
    return ("mbox" if separator else "eml") if b"from" in names and is_mail else None


def _detect_zip_format(data: bytes, context: ParseContext) -> str:
    with zipfile.ZipFile(io.BytesIO(data)) as package:
        _check_zip_size(package, context)
        names = set(package.namelist())
        if "mimetype" in names:
            return "workbook" if b"spreadsheet" in package.read("mimetype") else "office"
    if "[Content_Types].xml" not in names and "META-INF/container.xml" not in names:
        raise ParseError(_SKIP_REASONS[".zip"])
    return next((format_name for part, format_name in _ZIP_PARTS.items() if part in names), "office")


def _detect_ole_format(data: bytes) -> str:
    with olefile.OleFileIO(io.BytesIO(data)) as container:
        if container.exists("EncryptedPackage"):
            raise ParseError.for_password()
        return next((name for stream, name in _OLE_STREAMS.items() if container.exists(stream)), "office")


def _check_gzip_size(data: bytes, context: ParseContext) -> None:
    """Measure by streaming decompression, in constant memory: gzip has no reliable size field."""
    size = 0
    with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
        while size <= context.remaining_unpack_bytes and (chunk := stream.read(MIB)):
            size += len(chunk)
    context.add_unpacked_bytes(size)


def _check_zip_size(package: zipfile.ZipFile, context: ParseContext) -> None:
    context.add_unpacked_bytes(sum(part.file_size for part in package.infolist()))
    for part in package.infolist():
        # Parsers decompress a whole part before they compare it with its declared size.
        if part.filename.endswith(_PARSED_PART_SUFFIXES) and not _has_declared_size(package, part):
            raise ParseError.for_damage(f"{part.filename} has a wrong size or compression method")


def _has_declared_size(package: zipfile.ZipFile, part: zipfile.ZipInfo) -> bool:
    if part.compress_type != zipfile.ZIP_DEFLATED:
        return part.compress_type == zipfile.ZIP_STORED
    if part.compress_size < MIB // 16:
        return True  # Deflate's maximum compression ratio is about 1,000:1.
    extended_part = copy.copy(part)
    extended_part.file_size += 1
    with package.open(extended_part) as stream:
        return sum(map(len, iter(lambda: stream.read(MIB), b""))) <= part.file_size


def _read_source(source: Source) -> bytes:
    return source.read_bytes() if isinstance(source, Path) else source


def _check_size(source: Source, limits: ParseLimits) -> int:
    if isinstance(source, bytes):
        size = len(source)
    elif reason := _SKIP_REASONS.get(_get_suffix(source)):
        raise ParseError(reason)
    elif stat.S_ISREG((stat_result := source.stat()).st_mode):
        size = stat_result.st_size
    else:
        raise ParseError("is not a regular file")
    if size > limits.max_file_bytes:
        raise ParseError.for_size_limit("takes", limits.max_file_bytes)
    return size
