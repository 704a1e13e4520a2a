"""The result of `ask`, and its JSON form."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from localthought.grounding.citations import Citation, Sentence
from localthought.library.types import Hit, Selection
from localthought.trace import EventPassage, Node


@dataclass(frozen=True)
class Stats:
    prompt_tokens: int
    cached_tokens: int
    """The part of `prompt_tokens` that was not computed again."""
    generated_tokens: int
    drafted_tokens: int
    accepted_tokens: int
    decode_steps: int
    max_batch: int
    """The maximum number of sequences in one decode step."""
    seconds: float
    busy_seconds: float
    """The time spent on this question alone: its fraction of each batch, searches and verification."""


@dataclass(frozen=True)
class Coverage:
    """How many of the selected passages and files the model read."""

    passages_read: int
    passages: int
    files_read: int
    files: int


@dataclass(frozen=True)
class Answer:
    question: str
    text: str
    method: str
    model: str
    abstained: bool
    truncated: bool
    """Whether the text reached its token limit."""
    citations: list[Citation]
    """The citations of all sentences, without duplicates."""
    sentences: list[Sentence]
    coverage: Coverage | None
    """None if no documents were involved."""
    passages: list[Hit]
    """The passages that the model read, without duplicates."""
    trace: list[Node]
    stats: Stats
    selection: Selection = field(default_factory=Selection)
    """The documents that the question names."""
    query: str = field(default="", compare=False)
    """What was searched for. It is not in the JSON."""
    history_entry: str = field(default="", compare=False, repr=False)
    """The user message that represents this turn in later prompts. It is not in the JSON."""

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(
            question=data["question"],
            text=data["answer"],
            method=data["method"],
            model=data["model"],
            abstained=data["abstained"],
            truncated=data["truncated"],
            citations=_parse_citations(data),
            sentences=[Sentence(**row | {"citations": _parse_citations(row)}) for row in data["sentences"]],
            coverage=data["coverage"] and Coverage(**data["coverage"]),
            passages=list(map(Hit.from_json, data["passages"])),
            trace=[Node(**node) for node in data["trace"]["nodes"]],
            stats=Stats(**data["stats"]),
            selection=Selection.from_json(data["selection"]),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "question": self.question,
            "answer": self.text,
            "method": self.method,
            "model": self.model,
            "abstained": self.abstained,
            "truncated": self.truncated,
            "citations": [citation.to_json() for citation in self.citations],
            "sentences": [sentence.to_json() for sentence in self.sentences],
            "coverage": self.coverage and asdict(self.coverage),
            "selection": self.selection.to_json(),
            "passages": list(map(serialize_passage, self.passages)),
            "trace": {"nodes": [asdict(node) for node in self.trace]},
            "stats": asdict(self.stats),
        }


def serialize_passage(passage: EventPassage) -> dict[str, Any]:
    """Include the id, which `Node.evidence` refers to."""
    return {"id": passage.id} | passage.to_json()


def _parse_citations(data: dict[str, Any]) -> list[Citation]:
    return [Citation(**item | {"path": Path(item["path"])}) for item in data["citations"]]
