"""The interface between reasoning methods and a model. It uses messages; token ids stay in the engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from localthought.errors import UsageError


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant"]
    content: str


@dataclass(frozen=True)
class Prompt:
    messages: Sequence[Message]
    reply_start: str = ""
    """A prefix of the reply, which the model continues."""

    def followed_by(self, reply: str, request: str) -> Prompt:
        """Return the next turn's prompt, which reuses this cached prefix. `reply` includes `reply_start`."""
        return Prompt([*self.messages, Message("assistant", reply), Message("user", request)])


@dataclass(frozen=True)
class SamplingParams:
    max_tokens: int
    temperature: float = 0.0
    """Zero selects greedy decoding."""
    top_p: float = 1.0
    min_p: float = 0.05
    seed: int = 0
    stop: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, is_valid, constraint in (
            ("max_tokens", self.max_tokens >= 1, "at least 1"),
            ("temperature", self.temperature >= 0, "at least 0"),
            ("top_p", 0 < self.top_p <= 1, "in (0, 1]"),
            ("min_p", 0 <= self.min_p <= 1, "in [0, 1]"),
            ("seed", self.seed >= 0, "at least 0"),
            ("stop", not isinstance(self.stop, str) and "" not in self.stop, "a list of non-empty strings"),
        ):
            if not is_valid:
                raise UsageError(f"{name} must be {constraint}, got {getattr(self, name)!r}.")


@dataclass
class Usage:
    prompt_tokens: int = 0
    cached_tokens: int = 0
    """The part of `prompt_tokens` that came from the prefix cache."""
    generated_tokens: int = 0
    drafted_tokens: int = 0
    accepted_tokens: int = 0
    seconds: float = field(default=0.0, compare=False)
    """The duration of each step that included the request, weighted by its fraction of the batch's tokens."""
    batches: dict[int, int] = field(default_factory=dict)
    """The number of sequences in each step that included the request, by step number."""

    def add(self, other: Usage) -> None:
        self.prompt_tokens += other.prompt_tokens
        self.cached_tokens += other.cached_tokens
        self.generated_tokens += other.generated_tokens
        self.drafted_tokens += other.drafted_tokens
        self.accepted_tokens += other.accepted_tokens
        self.seconds += other.seconds
        self.batches |= other.batches


@dataclass(frozen=True)
class Reply:
    text: str
    finish_reason: Literal["stop", "length"]
    usage: Usage


@dataclass(frozen=True)
class Choice:
    probabilities: dict[str, float]
    """The probability of each label. They sum to 1."""
    usage: Usage


class Model(Protocol):
    """Concurrent calls are batched. Cancelling a call releases its resources."""

    @property
    def context_size(self) -> int:
        """The maximum number of tokens in a prompt and its reply combined."""

    def count_tokens(self, prompt: Prompt) -> int: ...

    async def generate(
        self, prompt: Prompt, sampling: SamplingParams, on_text: Callable[[str], bool | None] | None = None
    ) -> Reply:
        """Generate a reply, excluding `reply_start`. The chunks passed to `on_text` concatenate to its text.

        `on_text` can return True to stop generation.
        """

    async def choose(self, prompt: Prompt, labels: Sequence[str]) -> Choice:
        """Return the probability that the reply continues with each label, from one forward pass."""
