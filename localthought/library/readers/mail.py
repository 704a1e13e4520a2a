"""Mail in .eml, .mbox and Outlook .msg files. Each attachment and quotation is a separate document."""

import email
import email.policy
import email.utils
import functools
import mimetypes
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from email.message import EmailMessage
from pathlib import PurePath
from typing import Any

lazy from oxmsg import Message

from localthought.library.readers.document import Document, Heading, Page, get_block_text, normalize_space
from localthought.library.readers.formats import MBOX_SEPARATOR, get_format, parse_bytes
from localthought.library.readers.mail_headers import make_record
from localthought.library.readers.mail_quotes import (
    Contribution,
    Line,
    split_contributions,
    split_html_lines,
    split_plain_lines,
)
from localthought.library.readers.parse_context import ParseContext, ParseError
from localthought.library.readers.text import decode_text
from localthought.library.types import DocumentKind, DocumentRecord

_HEADERS = ("from", "to", "cc", "date", "subject", "message-id", "in-reply-to", "references")
_BYTE_ORDER_MARKS = (b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")
_ESCAPED_FROM = re.compile(rb"^>(?=>*From )", re.MULTILINE)
_NON_WORD = re.compile(r"\W+")
_MAX_COMPARED_MESSAGES = 100
_BODY_TYPES = ("plain", "html")
_IGNORED_SUBTYPES = ("css", "pkcs7-signature", "x-pkcs7-signature", "pgp-signature")
_ENCRYPTED_TYPES = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
# Smaller inline images are assumed to be logos.
_MIN_INLINE_IMAGE_BYTES = 30_000


class _CachingPolicy(email.policy.EmailPolicy):
    # The default policy parses a header on every access, which takes two thirds of a mailbox's parse time.
    header_fetch_parse = staticmethod(functools.lru_cache(256)(email.policy.default.header_fetch_parse))


def read_eml(data: bytes, context: ParseContext) -> list[Document]:
    message = email.message_from_bytes(_normalize_bytes(data).lstrip(), policy=_CachingPolicy())
    if message.get_content_type() in _ENCRYPTED_TYPES:
        raise ParseError("is encrypted or S/MIME mail; save a decrypted copy from the mail client")
    headers = {name: _get_header(message, name) for name in _HEADERS}
    record = make_record(headers)
    body: list[Line] = []
    attachments: list[Document] = []
    for part in _iter_leaf_parts(message):
        media_type, name = part.get_content_type(), part.get_filename()
        content = _get_payload(part)
        if media_type in ("text/plain", "text/html") and not name and not part.is_attachment():
            body += [*_parse_body(part), Line(0, "")]
        elif not _is_ignored_part(part, content):
            attachments += _parse_attachment(name, media_type, content, record, context)
    if _is_web_archive(message.get_content_subtype(), headers):
        blocks = Contribution({}, [line.content for line in body]).join_lines()
        return [
            Document(document.title, document.blocks)
            for document in (Document(headers["subject"], blocks), *attachments)
        ]
    return _make_documents(record, body, attachments)


def read_mbox(data: bytes, context: ParseContext) -> list[Document]:
    documents: list[Document] = []
    char_count = 0
    thread_texts: dict[str | None, deque[str]] = defaultdict(lambda: deque(maxlen=_MAX_COMPARED_MESSAGES))
    messages = filter(bytes.strip, MBOX_SEPARATOR.split(_normalize_bytes(data)))
    for number, escaped_message in enumerate(messages, 1):
        message = _ESCAPED_FROM.sub(b"", escaped_message)
        part_context = replace(context, warnings=[])
        message_documents = _parse_part(f"message {number}", "eml", message, part_context, context)
        # Each message has a separate `max_unpacked_bytes` budget, unless the mailbox is itself an attachment.
        context.unpacked_bytes = part_context.unpacked_bytes if context.depth else 0
        for document in message_documents:
            _remove_repeated_text(document, thread_texts[document.record.thread])
        char_count += sum(map(Document.count_chars, message_documents))
        context.check_char_count(char_count)
        documents += message_documents
    return documents


def read_msg(data: bytes, context: ParseContext) -> list[Document]:
    message = Message.load(data)
    recipients = (" ".join(dict.fromkeys((to.name, to.email_address))).strip() for to in message.recipients)
    headers = {
        "from": _decode_header(message.sender or ""),
        "to": ", ".join(filter(None, recipients)),
        "date": email.utils.format_datetime(message.sent_date) if message.sent_date else "",
        "subject": message.subject,
    }
    transport_headers = {name.lower(): value for name, value in message.message_headers.items()}
    record = make_record(transport_headers | headers)
    body = split_html_lines(message.html_body) if message.html_body else split_plain_lines(message.body or "")
    attachments: list[Document] = []
    for attachment in message.attachments:
        name, media_type = attachment.file_name or "unnamed", attachment.mime_type or ""
        if (content := attachment.file_bytes) is None:
            context.warnings.append(f"attachment {name} is an Outlook item or a link; save it as a file")
        else:
            attachments += _parse_attachment(name, media_type, content, record, context)
    return _make_documents(record, body, attachments)


def _make_documents(record: DocumentRecord, body: list[Line], attachments: list[Document]) -> list[Document]:
    own_text, *quotations = split_contributions(body)
    subject = record.subject or ""
    documents = [Document(subject, own_text.join_lines(), record), *attachments]
    for quotation in quotations:
        quoted_record = make_record({"subject": subject} | quotation.headers, DocumentKind.QUOTATION)
        documents.append(Document(quoted_record.subject or "", quotation.join_lines(), quoted_record))
    if not any(map(Document.count_chars, documents)):
        documents[0].blocks = [subject]  # The subject is the whole message.
    return documents


def _remove_repeated_text(document: Document, thread_texts: deque[str]) -> None:
    """Record a message in `thread_texts`, or remove the paragraphs of a quotation that are recorded there."""
    texts = [_NON_WORD.sub("", get_block_text(block)) for block in document.blocks]
    if document.record.kind is DocumentKind.MESSAGE:
        thread_texts.appendleft("".join(texts))
    elif document.record.kind is DocumentKind.QUOTATION:
        pairs = zip(document.blocks, texts, strict=True)
        document.blocks = [
            block for block, text in pairs if not any(text in original for original in thread_texts)
        ]


def _normalize_bytes(data: bytes) -> bytes:
    """Remove a byte order mark, and convert the CR line breaks of classic Mac OS."""
    data = decode_text(data).encode() if data.startswith(_BYTE_ORDER_MARKS) else data
    return data if b"\n" in data else data.replace(b"\r", b"\n")


def _is_web_archive(subtype: str, headers: dict[str, str]) -> bool:
    """Browsers and Word save pages as MIME, with no addresses."""
    has_envelope = "@" in headers["from"] or headers["to"] or headers["message-id"]
    return not has_envelope and (subtype == "related" or not any(headers.values()))


def _get_header(message: Any, name: str) -> str:
    raw = ", ".join(value for key, value in message.raw_items() if key.lower() == name)
    if raw.isascii() and "=?" not in raw:
        return normalize_space(raw)
    return _decode_header(decode_text(raw.encode(errors="surrogateescape")))


def _decode_header(header: str) -> str:
    # Parse as unstructured text, like a subject: the address and date parsers fail on much real mail.
    return str(email.policy.default.header_factory("subject", normalize_space(header)))


def _iter_leaf_parts(message: Any) -> Iterator[EmailMessage]:
    """Yield the leaf MIME parts. Of alternative bodies, yield the last: usually HTML, which keeps tables."""
    if message.get_content_maintype() != "multipart" or not message.is_multipart():
        yield message
        return
    parts = list(message.iter_parts())
    if message.get_content_subtype() == "alternative":
        bodies = [part for part in parts if part.is_multipart() or part.get_content_subtype() in _BODY_TYPES]
        non_empty = [
            part for part in bodies if part.is_multipart() or any(line.content for line in _parse_body(part))
        ]
        parts = non_empty[-1:] + [part for part in parts if part not in bodies]
    for part in parts:
        yield from _iter_leaf_parts(part)


def _get_payload(part: Any) -> bytes:
    if part.is_multipart():
        return b"".join(child.as_bytes(policy=email.policy.compat32) for child in part.get_payload())
    return part.get_payload(decode=True) or b""


def _parse_body(part: EmailMessage) -> list[Line]:
    content, charset = _get_payload(part), part.get_content_charset("")
    try:
        # Mail clients label Windows-1252 text as ISO-8859-1, and decode it as Windows-1252.
        text = content.decode("cp1252" if charset == "iso-8859-1" else charset)
    except LookupError, UnicodeError:
        text = decode_text(content)
    if part.get_content_subtype() == "html":
        return split_html_lines(text)
    if str(part.get_param("format", "")).lower() == "flowed":
        return split_plain_lines(text, "" if str(part.get_param("delsp", "")).lower() == "yes" else " ")
    return split_plain_lines(text)


def _is_ignored_part(part: EmailMessage, content: bytes) -> bool:
    is_small_image = part.get_content_maintype() == "image" and len(content) < _MIN_INLINE_IMAGE_BYTES
    return part.get_content_subtype() in _IGNORED_SUBTYPES or (is_small_image and not part.is_attachment())


def _parse_attachment(
    name: str | None, media_type: str, content: bytes, record: DocumentRecord, context: ParseContext
) -> list[Document]:
    name = name or "unnamed"
    label = f"attachment {normalize_space(name)[:100]}"
    if context.depth >= (max_depth := context.limits.max_attachment_depth):
        context.warnings.append(f"{label} is nested deeper than the limit of {max_depth}")
        return []
    suffix = "" if PurePath(name).suffix else mimetypes.guess_extension(media_type) or ""
    format_name = "eml" if media_type == "message/rfc822" else get_format(PurePath(name + suffix))
    part_context = replace(context, depth=context.depth + 1, warnings=[])
    documents = _parse_part(label, format_name, content, part_context, context)
    context.unpacked_bytes = part_context.unpacked_bytes
    # Level 0 encloses the attachment's headings, so that every passage names the attachment.
    heading = Heading(0, f"Attachment: {name}")
    for document in documents:
        document.title = document.title or record.subject or ""
        if not document.record.is_mail:
            document.record = replace(record, kind=DocumentKind.ATTACHMENT)
        document.blocks.insert(isinstance(document.blocks[0], Page), heading)
    return documents


def _parse_part(
    label: str, format_name: str, content: bytes, part_context: ParseContext, context: ParseContext
) -> list[Document]:
    """Parse a message or attachment. A failure becomes a warning instead of failing the file."""
    context.report_progress()
    documents: list[Document] = []
    try:
        documents = parse_bytes(format_name, content, part_context)
    except ParseError as error:
        part_context.warnings = [str(error)]
    context.warnings += [f"{label} {warning}" for warning in part_context.warnings]
    context.used_ocr |= part_context.used_ocr
    return documents
