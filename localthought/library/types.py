"""The inputs and results of indexing and search."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple, Self

lazy from localthought.text.periods import format_timestamp

DEFAULT_SEARCH_TOP_K = 5
"""The default hit count of the `search` command and route."""

_MAX_LISTED_DOCUMENTS = 5
_QUOTATION_HEADING = "Quoted text"
_MAX_DISPLAYED_RECIPIENT_CHARS = 200


class Level(StrEnum):
    """The granularity of a search. RATT's rounds progress from the first level to the last."""

    BROAD = "broad"
    """Background: adds document and section scores, and diversifies the sources."""
    TARGETED = "targeted"
    """The best-matching passages."""
    DETAILED = "detailed"
    """Exact details: favours literal matches of words, names and numbers."""


@dataclass(frozen=True)
class Query:
    text: str
    thought: str = ""
    """Searched together with `text`, but embedded separately, so that neither is truncated."""
    level: Level = Level.TARGETED


class DocumentKind(StrEnum):
    DOCUMENT = "document"
    MESSAGE = "message"
    ATTACHMENT = "attachment"
    QUOTATION = "quotation"
    """Text that a message quotes. Its author and date are those of the quoted message."""


@dataclass(frozen=True, slots=True)
class DocumentRecord:
    """A document's metadata. `store/schema_2.sql` describes the fields."""

    kind: DocumentKind = DocumentKind.DOCUMENT
    author: str | None = None
    date: str | None = None
    subject: str | None = None
    recipients: str | None = None
    message_id: str | None = None
    parent_id: str | None = None
    thread: str | None = None

    @property
    def is_mail(self) -> bool:
        return self.subject is not None


EMPTY_RECORD = DocumentRecord()


@dataclass(frozen=True, kw_only=True)
class MailHeaders:
    """The fields that hits and citations have for mail. Each is None if unknown, and all are outside mail."""

    sender: str | None = None
    date: str | None = None
    """ISO 8601."""
    subject: str | None = None
    """Empty for a message without one."""
    recipients: str | None = None

    def get_mail_headers(self) -> dict[str, str | None]:
        """Return the fields by name, or an empty dict outside mail."""
        if self.subject is None:
            return {}
        return {
            "sender": self.sender,
            "date": self.date,
            "subject": self.subject,
            "recipients": self.recipients,
        }

    def format_mail_suffix(self) -> str:
        """Return the text that follows the path in a citation, or "" outside mail."""
        parts = [self.sender, (self.date or "").partition("T")[0], self.subject and f"“{self.subject}”"]
        return "".join(f", {part}" for part in parts if part)


@dataclass(frozen=True)
class Hit(MailHeaders):
    id: int
    """Identifies the passage across searches."""
    path: Path
    page: int | None
    title: str
    heading: str
    text: str
    score: float

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(**{"id": 0, **data, "path": Path(data["path"])})

    def to_json(self) -> dict[str, object]:
        return {
            "path": str(self.path),
            "page": self.page,
            "title": self.title,
            "heading": self.heading,
            "text": self.text,
            "score": self.score,
            **self.get_mail_headers(),
        }

    def apply_record(self, record: DocumentRecord) -> Self:
        """Return a copy with the mail headers of `record`, if it has any."""
        if not record.is_mail:
            return self
        heading, recipients = self.heading, record.recipients
        if record.kind is DocumentKind.QUOTATION:
            heading = " > ".join(filter(None, [_QUOTATION_HEADING, heading]))
        if recipients and len(recipients) > _MAX_DISPLAYED_RECIPIENT_CHARS:
            recipients = recipients[:_MAX_DISPLAYED_RECIPIENT_CHARS] + "…"
        return replace(
            self,
            heading=heading,
            sender=record.author,
            date=record.date,
            subject=record.subject,
            recipients=recipients,
        )


@dataclass(frozen=True)
class Scope:
    """A filter on the passages that a search may return."""

    included_ids: frozenset[int] | None = None
    excluded_ids: frozenset[int] = frozenset()

    @property
    def is_unrestricted(self) -> bool:
        return self.included_ids is None and not self.excluded_ids

    def is_allowed(self, passage_id: int) -> bool:
        is_included = self.included_ids is None or passage_id in self.included_ids
        return is_included and passage_id not in self.excluded_ids


@dataclass(frozen=True)
class SelectedDocument:
    path: Path
    name: str
    """The words of the query that name it."""
    confidence: float
    """The fraction of the naming words that were found, divided among the documents that match equally."""


@dataclass(frozen=True)
class Selection:
    """The documents that a query names. It is false if the query names none."""

    documents: Sequence[SelectedDocument] = ()
    missing: Sequence[str] = ()
    """Names that no document has. With any, there are no `documents`, and a search finds nothing."""
    page: int | None = None
    naming_words: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    type_phrases: tuple[str, ...] = field(default=(), compare=False, repr=False)
    partial_match_ids: frozenset[int] = field(default=frozenset(), compare=False, repr=False)
    """The contents that match part of the query, such as another year's report."""
    has_similar_documents: bool = field(default=False, compare=False, repr=False)
    is_path_only: bool = field(default=False, compare=False, repr=False)
    """Whether a name is only in a document's path, and not in its text."""
    is_exclusive: bool = field(default=False, compare=False, repr=False)
    """False for short documents, such as a contact card, since another file may hold the answer."""

    def __bool__(self) -> bool:
        return bool(self.documents or self.missing)

    @property
    def ambiguous_names(self) -> list[str]:
        counts = Counter(document.name for document in self.documents)
        return [name for name, count in counts.items() if count > 1]

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        documents = [SelectedDocument(**item | {"path": Path(item["path"])}) for item in data["documents"]]
        return cls(tuple(documents), tuple(data["missing"]), data["page"])

    def to_json(self) -> dict[str, object]:
        return {
            "documents": [asdict(document) | {"path": str(document.path)} for document in self.documents],
            "missing": list(self.missing),
            "ambiguous": self.ambiguous_names,
            "page": self.page,
            "summary": self.format_summary(),
        }

    def format_summary(self) -> str:
        """Return one line for the user, or "" if nothing is selected."""
        if self.missing:
            return f"No document in the library matches {' and '.join(f'“{name}”' for name in self.missing)}."
        names = [document.path.name for document in self.documents]
        if len(set(names)) < len(names) or any(
            document.path.parent.name.casefold() in document.name.casefold() for document in self.documents
        ):
            names = [f"{document.path.parent.name}/{document.path.name}" for document in self.documents]
        listing = ", ".join(names[:_MAX_LISTED_DOCUMENTS])
        if len(names) > _MAX_LISTED_DOCUMENTS:
            listing += f" and {len(names) - _MAX_LISTED_DOCUMENTS:,} more"
        summary = f"Searched in {listing}{f', page {self.page}' if self.page else ''}." if names else ""
        return summary + "".join(f" Several documents match “{name}”." for name in self.ambiguous_names)


type Within = Sequence[str] | Selection
"""The files to read: those that match any of the globs, or a selection. If it is empty, all."""


@dataclass(frozen=True)
class SearchOutcome:
    query: str
    hits: list[Hit]
    selection: Selection

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(
            data["query"], list(map(Hit.from_json, data["hits"])), Selection.from_json(data["selection"])
        )

    def to_json(self) -> dict[str, object]:
        hits = [hit.to_json() for hit in self.hits]
        return {"query": self.query, "hits": hits, "selection": self.selection.to_json()}


class CorpusSize(NamedTuple):
    passage_count: int
    file_count: int


@dataclass(frozen=True, order=True)
class Problem:
    path: Path
    reason: str
    """A predicate whose subject is `path`, such as 'is empty'."""

    def __str__(self) -> str:
        return f"{self.path} {self.reason}"


@dataclass
class IndexReport:
    """File counts, except `embedded`. A rename within a source counts as one addition and one removal."""

    added: int = 0
    updated: int = 0
    removed: int = 0
    unchanged: int = 0
    embedded: int = 0
    """The number of passages embedded."""
    skipped: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    """Files that were only partially parsed."""

    @property
    def has_changes(self) -> bool:
        return bool(self.added or self.updated or self.removed)

    def to_json(self) -> dict[str, object]:
        return asdict(self)


def format_reranker_input(hit: Hit) -> str:
    date = hit.date and format_timestamp(hit.date.partition("T")[0])
    parts = [hit.title or hit.path.stem, hit.heading, hit.sender, date, hit.text, hit.recipients]
    return "\n".join(filter(None, parts))


@dataclass(frozen=True, slots=True)
class Passage:
    document: int
    """A zero-based index within the file."""
    section: int
    """A zero-based index within the file. A section belongs to one document."""
    title: str
    heading: str
    page: int | None
    text: str
    text_to_embed: str
    """`text`, prefixed with the title and headings."""
    record: DocumentRecord = EMPTY_RECORD
    keywords: str = ""
    """Text that only the keyword index has."""
