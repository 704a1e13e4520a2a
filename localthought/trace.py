"""The graph of steps that led to an answer. The terminal view, the pages and the JSON all read it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

Shortcut = Literal["merged", "pruned", "supported", "settled"]


@dataclass
class Node:
    id: int
    parents: list[int]
    round: int
    kind: str
    """question, thought, correction, integration, answer, or one that a method adds."""
    text: str = ""
    strategy: str | None = None
    score: float | None = None
    """The lookahead score, from 0 to 1."""
    level: str | None = None
    """The retrieval level of its search."""
    evidence: list[int] = field(default_factory=list)
    """Passage ids."""
    shortcut: Shortcut | None = None
    notes: list[str] = field(default_factory=list)
    """Why a shortcut was taken, and what was omitted or truncated."""
    truncated: bool = False
    """Whether the text reached its token limit."""


class EventPassage(Protocol):
    """A `library.Hit`, which this layer cannot import."""

    @property
    def id(self) -> int: ...

    def to_json(self) -> dict[str, object]: ...


@dataclass(frozen=True)
class Event:
    type: Literal["added", "text", "changed"]
    node: Node
    text: str = ""
    """For the type "text": the piece that was appended."""
    passages: Sequence[EventPassage] = ()
    """For the other types: the passages that the model first read since the previous such event."""


class Trace:
    def __init__(self, listener: Callable[[Event], None] | None = None) -> None:
        self.nodes: list[Node] = []
        self._listener = listener or (lambda event: None)
        self._queued_passages: list[EventPassage] = []

    def add(
        self, kind: str, parents: Sequence[Node], round: int, *, text: str = "", strategy: str | None = None
    ) -> Node:
        node = Node(len(self.nodes), [parent.id for parent in parents], round, kind, text, strategy)
        self.nodes.append(node)
        self._emit_node_event("added", node)
        return node

    def append_text(self, node: Node, text: str) -> None:
        node.text += text
        self._listener(Event("text", node, text))

    def add_note(self, node: Node, text: str, shortcut: Shortcut | None = None) -> None:
        node.notes.append(text)
        node.shortcut = shortcut or node.shortcut
        self.notify_changed(node)

    def notify_changed(self, node: Node) -> None:
        self._emit_node_event("changed", node)

    def queue_passage(self, passage: EventPassage) -> None:
        self._queued_passages.append(passage)

    def _emit_node_event(self, event_type: Literal["added", "changed"], node: Node) -> None:
        passages, self._queued_passages = self._queued_passages, []
        self._listener(Event(event_type, node, passages=passages))
