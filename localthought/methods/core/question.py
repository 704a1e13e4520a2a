"""A question as the caller gives it, and as the methods receive it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from localthought.engine import Message
from localthought.library.types import Hit
from localthought.settings import Settings


@dataclass(frozen=True)
class Task:
    """How any method writes and checks one kind of problem. The defaults describe an ordinary question."""

    instructions: str = ""
    """Rules and examples. They replace the system message, so they are a cached prefix of every prompt."""

    step: str = ""
    """The request for one step, which replaces the method's default."""
    step_start: str = ""
    step_tokens: int = 64
    step_stop: Sequence[str] = ("\n",)
    depth: int | None = None
    """The number of steps in a solution."""
    check: Callable[[Sequence[str]], float | None] | None = None
    """Scores the steps so far, from 0 (invalid) to 1 (solved). With None, the model scores them."""

    answer: str = ""
    """The request for the final answer, which follows the question."""
    answer_start: str = ""
    answer_tokens: int | None = None
    answer_stop: Sequence[str] = ()
    canonical: Callable[[str], str] | None = None
    """Answers that it maps to the same text count as one in a vote."""

    def score_steps(self, steps: Sequence[str]) -> float | None:
        """Return `check(steps)`, or None if there is no checker or no step."""
        return self.check(steps) if self.check and steps else None


@dataclass(frozen=True)
class Question:
    text: str
    search: str = ""
    """The query for retrieval and verification, if it differs from `text`."""
    task: Task = field(default_factory=Task)
    context: Sequence[Hit] = ()
    """Passages in reading order, which replace the library."""
    history: Sequence[Message] = ()
    """The earlier turns of a conversation."""
    settings: Mapping[str, object] = field(default_factory=dict)
    """Settings for this question only, including `method`."""


@dataclass(frozen=True)
class ResolvedQuestion:
    """A question that needs no earlier turn or option to be understood."""

    original_text: str
    text: str
    """What prompts show: `original_text`, and for a follow-up also its standalone form."""
    query: str
    task: Task
    context: Sequence[Hit]
    history: Sequence[Message]
    settings: Settings
    templates: Mapping[str, Any]
    """The prompt templates by table, with the user's overrides."""
    root_id: int = 0
    """The trace node that reasoning starts from: the question, or its `follow-up` node."""


class HistoryPassage(Hit):
    """A conversation turn that is read as a passage. It is not from a document, so it is never cited."""
