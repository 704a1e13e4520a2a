"""Converts the header values of a message to a `DocumentRecord`."""

import email.utils
import re
from collections.abc import Mapping

from localthought.library.readers.document import normalize_space
from localthought.library.types import DocumentKind, DocumentRecord
from localthought.text.normalize import fold_text
from localthought.text.periods import find_day

_MAX_HEADER_CHARS = 300
_MAX_RECIPIENT_CHARS = 10_000
# The reply and forward prefixes that mail clients add, in their common localizations.
_REPLY_PREFIX = (
    r"(?:re|fwd?|aw|wg|sv|vs|vb|tr|rv|res|enc|antw|odp|ynt|r|i|回复|回覆|答复|转发)(?:\[\d+\])? ?[:：]"
)
_SUBJECT_PREFIXES = re.compile(rf"(?:(?:\[[^\]]*\] ?)*{_REPLY_PREFIX} ?)+", re.IGNORECASE)
_LEADING_TAGS = re.compile(r"^(?:\[[^\]\d]*\] ?)+(?=.)")
# Pipermail writes "orla at example.org (Orla Venn)".
_COMMENT_NAME = re.compile(r"([^\s<>]+)(?:@| at )([^\s<>]+) \((.+)\)")
_MAILTO_LINK = re.compile(r"\s?[<\[(]mailto:([^\s<>\[\]()]+)[>\])]")
_MESSAGE_ID = re.compile(r"<([^<>\s]+)>")


def make_record(headers: Mapping[str, str], kind: DocumentKind = DocumentKind.MESSAGE) -> DocumentRecord:
    """`headers` maps lowercase header names to decoded values."""

    def get_value(name: str, max_chars: int = _MAX_HEADER_CHARS) -> str:
        return normalize_space(headers.get(name, ""))[:max_chars]

    recipients = ", ".join(filter(None, (get_value(name, _MAX_RECIPIENT_CHARS) for name in ("to", "cc"))))
    parent_ids = (
        _MESSAGE_ID.findall(get_value("in-reply-to"))
        or _MESSAGE_ID.findall(headers.get("references", ""))[-1:]
    )
    subject = get_value("subject")
    prefixes = _SUBJECT_PREFIXES.match(subject)
    return DocumentRecord(
        kind,
        author=_normalize_sender(get_value("from")) or None,
        date=_parse_date(get_value("date")),
        subject=subject,
        recipients=recipients or None,
        message_id=get_value("message-id").strip("<>") or None,
        parent_id=parent_ids[0] if parent_ids else "" if prefixes else None,
        thread=fold_text(_LEADING_TAGS.sub("", subject[prefixes.end() if prefixes else 0 :])) or None,
    )


def _normalize_sender(sender: str) -> str:
    """Return "Name <address>" if `sender` has both in another notation."""
    if match := _COMMENT_NAME.fullmatch(sender):
        return f"{match[3]} <{match[1]}@{match[2]}>"
    sender = _MAILTO_LINK.sub(
        lambda link: "" if link[1] in sender[: link.start()] else f" <{link[1]}>", sender
    )
    return re.sub(r"<\s*(.*?)\s*>", r"<\1>", sender.replace('"', "")).strip()


def _parse_date(text: str) -> str | None:
    """Return ISO 8601, with the sender's UTC offset. A date that is not in RFC 5322 form loses its time."""
    # The RFC 5322 parser accepts "9:00 PM", and takes PM for an unknown time zone.
    if not re.search(r"\d ?[AP]M\b", text, re.IGNORECASE):
        try:
            return email.utils.parsedate_to_datetime(text).isoformat()
        except ValueError, OverflowError:
            pass
    day = find_day(text)
    return day.isoformat() if day else None
