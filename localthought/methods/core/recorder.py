"""The record of one question's run: the only mutable state that its steps share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter

from localthought.engine import Usage
from localthought.library.types import Hit
from localthought.methods.core.question import HistoryPassage
from localthought.progress import Reporter
from localthought.trace import Node, Trace


@dataclass
class RunRecorder:
    trace: Trace = field(default_factory=Trace)
    reporter: Reporter = field(default_factory=Reporter)
    usage: Usage = field(default_factory=Usage)
    non_model_seconds: float = 0.0
    """The time spent on searches and verification."""
    passages: dict[int, Hit] = field(default_factory=dict)
    """Each document passage that the model has read, by id."""
    abstention_ids: set[int] = field(default_factory=set)
    """The nodes that decline to answer."""

    def record_passages(self, passages: Sequence[Hit]) -> list[int]:
        """Record that the model reads `passages`, and return the ids of those that are from documents."""
        document_passages = [hit for hit in passages if not isinstance(hit, HistoryPassage)]
        for hit in document_passages:
            if hit.id not in self.passages:
                self.trace.queue_passage(hit)
            recorded = self.passages.setdefault(hit.id, hit)
            # An excerpt is replaced only by a longer excerpt of the same passage.
            if recorded.text in hit.text and len(hit.text) > len(recorded.text):
                self.passages[hit.id] = hit
        return list(dict.fromkeys(hit.id for hit in document_passages))

    def record_evidence(self, node: Node, passages: Sequence[Hit]) -> None:
        """Record that `node` is generated from `passages`."""
        node.evidence = self.record_passages(passages)
        self.trace.notify_changed(node)

    def note_passages(self, node: Node, reason: str, passages: Sequence[Hit]) -> None:
        """Add one note that lists `passages`, unless there are none or `node` already has it."""
        note = f"{reason}: {', '.join(f'passage {hit.id} of {hit.path.name}' for hit in passages)}."
        if passages and note not in node.notes:
            self.trace.add_note(node, note)

    @contextmanager
    def measure_time(self) -> Iterator[None]:
        start = perf_counter()
        yield
        self.non_model_seconds += perf_counter() - start
