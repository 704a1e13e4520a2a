"""Forces several models to give the same replies, so that a benchmark compares equal work.

Logits differ in their last digits from one batch shape to another. One different token changes the
rest of a tree and its number of rounds, which would hide the difference between two engines.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from unittest.mock import patch

from localthought.engine import Choice, Model, Prompt, Reply, SamplingParams
from localthought.engine.backend import Logits
from localthought.engine.generation import Sampler


@dataclass
class ReplyRecording:
    """Records the first result of each call. Later models do the same work, but return that result."""

    replies: dict[str, Reply] = field(default_factory=dict)
    choices: dict[str, dict[str, float]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.replies) + len(self.choices)

    @contextmanager
    def force_replies(self, model: Model) -> Iterator[Model]:
        """An in-process model is forced token by token. A server's reply is replaced after it arrives."""
        forced_model = _ForcedModel(model, self)

        class ForcedSampler(Sampler):
            def sample(self, logits: Logits) -> int:
                return next(forced_model.forced_tokens[self._sampling.seed], super().sample(logits))

        with patch("localthought.engine.generation.Sampler", ForcedSampler):
            yield forced_model


class _ForcedModel:
    def __init__(self, model: Model, recording: ReplyRecording) -> None:
        self._model, self._recording = model, recording
        self.context_size, self.count_tokens = model.context_size, model.count_tokens
        self.forced_tokens: dict[int, Iterator[int]] = {}
        """The remaining forced tokens, keyed by seed, which is unique among the calls of a question."""

    async def generate(
        self, prompt: Prompt, sampling: SamplingParams, on_text: Callable[[str], bool | None] | None = None
    ) -> Reply:
        call = repr((prompt, sampling))
        recorded = self._recording.replies.get(call)
        if not recorded:
            self.forced_tokens[sampling.seed] = iter(())
            self._recording.replies[call] = reply = await self._model.generate(prompt, sampling, on_text)
            return reply
        if encoder := getattr(self._model, "encoder", None):
            text = recorded.text + encoder.vocabulary.eos_text
            self.forced_tokens[sampling.seed] = iter(encoder.vocabulary.encode(text, is_continuation=True))
            actual = await self._model.generate(prompt, sampling, on_text)
            # A reply truncated at max_tokens may re-encode to fewer tokens, and would then report "stop".
            return replace(actual, finish_reason=recorded.finish_reason)
        actual = await self._model.generate(
            prompt, replace(sampling, max_tokens=recorded.usage.generated_tokens + 1)
        )
        if on_text:
            on_text(recorded.text)
        return replace(recorded, usage=actual.usage)

    async def choose(self, prompt: Prompt, labels: Sequence[str]) -> Choice:
        choice = await self._model.choose(prompt, labels)
        return Choice(self._recording.choices.setdefault(repr(prompt), choice.probabilities), choice.usage)
