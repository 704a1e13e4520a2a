"""Separates the text that a message's sender wrote from the text that the message quotes.

Quotations are marked by ">" prefixes, by <blockquote>, or by a copy of the original's headers above them.
The patterns match what mail clients generate, in their common localizations.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from localthought.library.readers.document import Block, normalize_space
from localthought.library.readers.text import split_paragraphs
from localthought.library.readers.web import parse_html
from localthought.text.numbers import MONTHS

_MAX_QUOTE_DEPTH = 100
_MAX_ATTRIBUTION_CHARS = 300
_MAX_HEADER_LINES = 40

# Emacs indents its quotations, and puts the author's initials before the ">".
_QUOTE_PREFIX = re.compile(r"(?: {1,4}[A-Z]{2,3}(?=>(?: |$))| {0,3})((?:> {0,2})*>) ?")
_BLOCKQUOTE_TAG = re.compile(r"<(/?)blockquote\b([^<>]*)>", re.IGNORECASE)
# Gmail indents the sender's own text with a borderless <blockquote>.
_INDENT_STYLE = re.compile(r"border: ?none[^\"']*padding: ?0", re.IGNORECASE)
# Private-use characters, which `clean_text` removes wherever they remain.
_QUOTE_START, _QUOTE_END = "\ue000", "\ue001"

_HEADER_LABELS = {
    "from": "from|von|de|da|van|från|fra|od|от|发件人|寄件者|差出人|보낸 사람",
    "date": "date|sent|datum|gesendet|envoyé|enviado|enviado el|enviada em|fecha|data|inviato|verzonden|"
    "skickat|sendt|wysłano|отправлено|дата|发送时间|日期|送信日時|보낸 날짜",
    "to": "to|an|à|para|a|aan|till|til|do|кому|收件人|宛先|받는 사람",
    "cc": "cc|kopie|копия|抄送|참조",
    "subject": "subject|betreff|objet|asunto|assunto|oggetto|onderwerp|ämne|emne|temat|тема|"
    "主题|主旨|件名|제목",
    "": "bcc|reply-to|importance|attachments",
}
_HEADER_NAMES = {label: name for name, labels in _HEADER_LABELS.items() for label in labels.split("|")}
_HEADER_LINE = re.compile(r"\s*\*?([^\W\d][\w -]{0,15}?)\s?[:：]\*?(.*)")
_SEPARATOR = re.compile(r"\s*(?:[-_]{2,}[^-_]{0,40}[-_]{2,}|Begin forwarded message:)\s*")
_VERB = re.compile(
    r"\b(?:wrote|writes|schrieb|a écrit|escribió|escreveu|ha scritto|schreef|skrev|napisał(?:\(a\)|a)?|"
    r"пишет|написал(?:\(а\)|а)?)(?!\w)|写道"
)
_ADDRESS = re.compile(r"[<(]\s?([^\s<>()]+)(?:@| at )([^\s<>()]+)\s?(?:<mailto:[^<>]*>\s?)?[>)]")
_MESSAGE_REFERENCE = re.compile(r"^In (?:message|article) <[^<>]*>,? ?(?:you\b)?")
_TIME = re.compile(r"\d:\d\d")
_DATE_PREFIX = re.compile(
    rf".*(?<![\w@.])\d[\d:./+-]*(?:st|nd|rd|th)?(?: (?:{'|'.join(MONTHS)})\b)?"
    r"(?: ?(?i:[ap]\.?m\b\.?))?(?: \(?[A-Z]{2,4}T\b\)?| (?:GMT|UTC)\b| Uhr\b)?(?=[\s,]|$)"
)


class Line(NamedTuple):
    depth: int
    """The number of quotations that enclose the line."""
    content: Block


@dataclass
class Contribution:
    """The text of one author."""

    headers: dict[str, str]
    """The lowercase names and the values of the headers that the quotation states."""
    lines: list[Block] = field(default_factory=list)

    def join_lines(self) -> list[Block]:
        blocks: list[Block] = []
        for is_text, group in itertools.groupby(self.lines, lambda line: isinstance(line, str)):
            lines = list(group)
            blocks += split_paragraphs("\n".join(map(str, lines))) if is_text else lines
        return blocks


def split_plain_lines(text: str, flowed_separator: str | None = None) -> list[Line]:
    """With format=flowed, `flowed_separator` replaces the trailing space and the break of a wrapped line."""
    lines: list[Line] = []
    wrapped_parts: list[str] = []
    parsed_lines = [_parse_line(line) for line in text.splitlines()]
    for (depth, content), (next_depth, _) in itertools.pairwise([*parsed_lines, (-1, "")]):
        if (
            flowed_separator is not None
            and depth == next_depth
            and content.endswith(" ")
            and content != "-- "
        ):
            wrapped_parts.append(content[:-1] + flowed_separator)
        else:
            lines.append(Line(depth, "".join([*wrapped_parts, content])))
            wrapped_parts = []
    return lines


def split_html_lines(source: str) -> list[Line]:
    is_quote_stack: list[bool] = []

    def mark_tag(tag: re.Match[str]) -> str:
        if tag[1]:
            return f"<p>{_QUOTE_END}</p>{tag[0]}" if is_quote_stack and is_quote_stack.pop() else tag[0]
        is_quote_stack.append(not _INDENT_STYLE.search(tag[2]))
        return f"{tag[0]}<p>{_QUOTE_START}</p>" if is_quote_stack[-1] else tag[0]

    lines, depth = [], 0
    for block in parse_html(_BLOCKQUOTE_TAG.sub(mark_tag, source)):
        if not isinstance(block, str):
            lines.append(Line(depth, block))
        elif block.endswith((_QUOTE_START, _QUOTE_END)) and not any(map(str.isalpha, block)):
            depth = max(0, depth + block.count(_QUOTE_START) - block.count(_QUOTE_END))
        else:
            lines += [Line(depth + line.depth, line.content) for line in split_plain_lines(block)]
            lines.append(Line(depth, ""))
    return lines


def split_contributions(lines: Sequence[Line]) -> list[Contribution]:
    """Return the sender's own text, followed by the text of each quoted message."""
    contributions = [Contribution({})]
    # The current contribution of each depth. An inline reply returns to the same quotation repeatedly.
    by_depth = {0: contributions[0]}

    def start_contribution(depth: int, headers: dict[str, str]) -> None:
        for deeper in [key for key in by_depth if key > depth]:
            del by_depth[deeper]
        by_depth[depth] = Contribution(headers)
        contributions.append(by_depth[depth])

    index = 0
    while index < len(lines):
        depth, content = lines[index]
        depth = min(depth, _MAX_QUOTE_DEPTH)  # Bounds the work of `start_contribution`.
        if introduction := _match_header_block(lines, index) or _match_attribution(lines, index):
            headers, index = introduction
            # The quoted text is either one level deeper, or all that follows at the same level.
            start_contribution(depth + (_get_next_depth(lines, index) > depth), headers)
        else:
            if depth not in by_depth:
                start_contribution(depth, {})
            if index and lines[index - 1].depth != depth:
                by_depth[depth].lines.append("")
            by_depth[depth].lines.append(content)
            index += 1
    return contributions


def _parse_line(line: str) -> tuple[int, str]:
    prefix = _QUOTE_PREFIX.match(line)
    is_operator = prefix and re.match(r">[=\d]", line.lstrip())  # Such as ">= 3" and ">50%".
    return (prefix[1].count(">"), line[prefix.end() :]) if prefix and not is_operator else (0, line)


def _get_next_depth(lines: Sequence[Line], start: int) -> int:
    """Return the depth of the next line that is not blank, or -1 if there is none."""
    following = (lines[index] for index in range(start, min(len(lines), start + _MAX_HEADER_LINES)))
    return next((line.depth for line in following if str(line.content).strip()), -1)


def _iter_texts(lines: Sequence[Line], start: int, limit: int) -> Iterator[str]:
    """Yield up to `limit` consecutive text lines that have the same depth."""
    for depth, content in lines[start : start + limit]:
        if depth != lines[start].depth or not isinstance(content, str):
            return
        yield content


def _parse_header_line(text: str) -> tuple[str, str] | None:
    match = _HEADER_LINE.match(text)
    name = _HEADER_NAMES.get(match[1].lower()) if match else None
    return (name, match[2].strip()) if match and name is not None else None


def _match_header_block(lines: Sequence[Line], start: int) -> tuple[dict[str, str], int] | None:
    """Return the headers that a top-posted reply or a forward copies, and the index of the next line."""
    first_text = str(lines[start].content)
    has_separator = bool(_SEPARATOR.fullmatch(first_text[:200])) and len(first_text) <= 200
    if not has_separator and not _parse_header_line(first_text):
        return None
    headers: dict[str, str] = {}
    end, name = start, None
    for index, text in enumerate(_iter_texts(lines, start, _MAX_HEADER_LINES), start):
        if (header := _parse_header_line(text)) and header[0] not in headers:
            (name, headers[header[0]]), end = header, index + 1
        elif not text.strip():
            name = None
        elif name in ("from", "to", "cc") and ("@" in text or ";" in text):  # A wrapped address list.
            headers[name], end = f"{headers[name]} {text}", index + 1
        elif index > start:
            break
    # An itinerary also has From, To and Date lines.
    is_mail = "subject" in headers or "@" in headers.get("from", "")
    return (headers, end) if is_mail and "from" in headers and len(headers) >= 3 - has_separator else None


def _match_attribution(lines: Sequence[Line], start: int) -> tuple[dict[str, str], int] | None:
    """Return the headers in a line such as "On DATE, NAME wrote:", and the index of the next line."""
    texts = list(_iter_texts(lines, start, 2))
    if not texts or not texts[0].strip():
        return None
    # A client may wrap the line after its date.
    is_wrapped = not texts[0].rstrip().endswith((":", "：", ".", "?", "!")) and _TIME.search(texts[0])
    line_count = len(texts) if is_wrapped and not _TIME.search(texts[-1]) else 1
    text = normalize_space(" ".join(texts[:line_count]))
    if not text.endswith((":", "：")) or len(text) > _MAX_ATTRIBUTION_CHARS:
        return None
    text = _MESSAGE_REFERENCE.sub("", text)
    verb, address, has_time = _VERB.search(text), _ADDRESS.search(text), bool(_TIME.search(text))
    if _get_next_depth(lines, start + line_count) > lines[start].depth:
        is_attribution = bool(verb or address)
    else:
        # Without a quotation below or around it, the line may be the sender's own prose.
        opens_quote = lines[start].depth > (lines[start - 1].depth if start else 0)
        is_attribution = bool(verb and (opens_quote or has_time))
    if not is_attribution:
        return None
    name = _extract_name(_ADDRESS.sub(" ", text[:-1]))
    sender = f"{name} <{address[1]}@{address[2]}>" if address else name
    return {"from": sender, "date": _ADDRESS.sub(" ", text)}, start + line_count


def _extract_name(attribution: str) -> str:
    """The name precedes the verb or follows it, and is after any date in that part."""
    for part in _VERB.split(attribution):
        date_prefix = _DATE_PREFIX.match(part)
        if name := part[date_prefix.end() if date_prefix else 0 :].strip(' ,，*"'):
            return name
    return ""
