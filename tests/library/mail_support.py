"""Builds messages and mailboxes as text."""

from datetime import UTC, datetime
from email.utils import format_datetime

ORLA, PAVO, UNA = (
    "Orla Venn <orla@example.org>",
    "Pavo Reck <pavo@example.org>",
    "Una Dressel <una@example.org>",
)


def format_message(sender, date, subject, body, **headers):
    """`date` is ISO 8601, in UTC by default. An underscore in a header's keyword becomes a hyphen."""
    timestamp = datetime.fromisoformat(date)
    timestamp = timestamp.replace(tzinfo=timestamp.tzinfo or UTC)
    headers = {"From": sender, "Date": format_datetime(timestamp), "Subject": subject, **headers}
    return "".join(f"{name.replace('_', '-')}: {value}\n" for name, value in headers.items()) + f"\n{body}\n"


def format_mbox(messages):
    return "".join(f"From list@example.org  Mon Mar  3 09:00:00 2031\n{message}\n" for message in messages)
