"""Schemas of the native API. Requests reject unknown fields, which are probably typos.

Response schemas only generate the OpenAPI document. Tests validate the responses against them.
"""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model

from localthought.answer import Coverage, Stats
from localthought.engine import Message
from localthought.library import DirectoryGlob
from localthought.library import Hit as LibraryHit
from localthought.library.registry import LibraryDetails, Summary
from localthought.library.types import SelectedDocument
from localthought.methods.core.question import Question
from localthought.pipeline.history import Turn, convert_to_turns
from localthought.server import admission
from localthought.server.errors import ErrorDetail
from localthought.settings import PER_QUESTION_SETTINGS, Settings, drop_none_values
from localthought.trace import Node

_FORBID_EXTRA = ConfigDict(extra="forbid")
# Excluded for security: `prompts` is a path to read, and `method` can be a path to execute.
_SETTING_FIELDS: dict[str, Any] = {
    field.name: (field.type | None, None)  # type: ignore[operator]
    for field in fields(Settings)
    if field.name in set(PER_QUESTION_SETTINGS) - {"method", "prompts"}
}
QuestionSettings: Any = create_model("QuestionSettings", __config__=_FORBID_EXTRA, **_SETTING_FIELDS)


def _validate_path(text: str) -> str:
    if b"\0" in os.fsencode(text) or len(text) > admission.MAX_PATH_CHARS:
        raise ValueError(f"a path must have at most {admission.MAX_PATH_CHARS:,} characters and no NUL")
    return text


_PathText = Annotated[str, AfterValidator(_validate_path)]


class _ScopedRequest(BaseModel):
    model_config = _FORBID_EXTRA

    within: Annotated[list[_PathText], Field(max_length=admission.MAX_GLOBS)] | _PathText = Field(
        [], description="Globs of the files to search, as for `--in`."
    )
    directory: _PathText = Field("", description="The base directory for relative paths in `within`.")

    def resolve_globs(self) -> list[str]:
        patterns = [self.within] if isinstance(self.within, str) else self.within
        return [DirectoryGlob(glob, self.directory) for glob in patterns]


class SearchRequest(_ScopedRequest):
    query: str
    library: str | None = None
    top_k: int | None = None


class HistoryMessage(BaseModel):
    role: Literal["user", "assistant"]
    content: str


class ContextPassage(BaseModel):
    id: int
    path: Path = Field(description="A label only. The server does not open this path.")
    text: str
    page: int | None = None
    title: str = ""
    heading: str = ""
    score: float = 0.0
    sender: str | None = None
    date: str | None = None
    subject: str | None = None
    recipients: str | None = None


class AskRequest(_ScopedRequest):
    question: str
    method: str | None = None
    library: str | Literal[False] | None = Field(None, description="false: no library. null: the default.")
    history: list[HistoryMessage] = Field([], max_length=admission.MAX_MESSAGES)
    context: list[ContextPassage] = Field([], description="Passages to use instead of a library.")
    settings: QuestionSettings = QuestionSettings()
    stream: bool = False

    def build_question(self) -> Question:
        context = [LibraryHit(**dict(passage)) for passage in self.context]
        return Question(self.question, context=context, settings=drop_none_values(dict(self.settings)))

    def parse_history(self) -> list[Turn]:
        return convert_to_turns(Message(message.role, message.content) for message in self.history)


class FileRequest(BaseModel):
    path: _PathText


class MethodInfo(BaseModel):
    name: str
    needs_library: bool
    uses_library: bool


class QueueState(BaseModel):
    running: int
    waiting: int
    at_once: int
    places: int


class KvCellCounts(BaseModel):
    pool: int
    free: int
    cached: int
    active: int


class ServerStatus(BaseModel):
    version: str
    model: str
    context_size: int
    library: str | None
    method: str
    methods: list[MethodInfo]
    branches: int
    rounds: int
    limits: dict[str, int]
    max_request_bytes: int
    queue: QueueState
    kv_cells: KvCellCounts | None


class LibraryList(BaseModel):
    libraries: list[Summary]


@dataclass(frozen=True)
class LibraryDescription(Summary, LibraryDetails):
    """A library's summary, with its indexed and skipped files."""


class _MailHeaders(TypedDict, total=False):
    sender: Annotated[str | None, Field(description="Present only for mail, like the next three.")]
    date: Annotated[str | None, Field(description="ISO 8601.")]
    subject: str
    recipients: str | None


class SearchHit(_MailHeaders):
    path: str
    page: int | None
    title: str
    heading: str
    text: str
    score: float | None


class Hit(SearchHit):
    id: int


class Citation(_MailHeaders):
    path: str
    page: int | None
    quote: str


class Sentence(BaseModel):
    text: str
    supported: bool | None
    score: float | None
    citations: list[Citation]


class SelectionBody(BaseModel):
    documents: list[SelectedDocument]
    missing: list[str]
    ambiguous: list[str]
    page: int | None
    summary: str


class SearchResult(BaseModel):
    query: str
    hits: list[SearchHit]
    selection: SelectionBody
    notes: list[str]


class AnswerTrace(BaseModel):
    nodes: list[Node]


class AnswerBody(BaseModel):
    question: str
    answer: str
    method: str
    model: str
    abstained: bool
    truncated: bool
    citations: list[Citation]
    sentences: list[Sentence]
    coverage: Coverage | None
    selection: SelectionBody
    passages: list[Hit]
    trace: AnswerTrace
    stats: Stats


class AskResult(AnswerBody):
    notes: list[str]


class NodeEvent(BaseModel):
    type: Literal["added", "changed"]
    node: Node
    passages: list[Hit]


class TextEvent(BaseModel):
    type: Literal["text"]
    id: int
    text: str


class NoteEvent(BaseModel):
    type: Literal["note"]
    text: str


class TaskEvent(BaseModel):
    type: Literal["task"]
    id: int
    label: str
    total: int | None
    unit: str


class ProgressEvent(BaseModel):
    type: Literal["progress"]
    id: int
    amount: int


class DoneEvent(BaseModel):
    type: Literal["done"]
    id: int


class AnswerEvent(BaseModel):
    type: Literal["answer"]
    answer: AnswerBody


class ErrorEvent(BaseModel):
    type: Literal["error"]
    error: ErrorDetail


AskEvent = (
    NodeEvent | TextEvent | NoteEvent | TaskEvent | ProgressEvent | DoneEvent | AnswerEvent | ErrorEvent
)
