"""Implements the model protocol on any executor of token-level requests."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from localthought.engine.generation import Generation, compute_softmax
from localthought.engine.prompt_encoder import PromptEncoder
from localthought.engine.protocol import Choice, Prompt, Reply, SamplingParams
from localthought.engine.scheduler import Request
from localthought.errors import ContextError


class TokenModel(ABC):
    def __init__(self, encoder: PromptEncoder, context_size: int) -> None:
        self.encoder = encoder
        self.context_size = context_size

    @abstractmethod
    async def run_request(self, request: Request) -> None:
        """Run `request` to completion, and update its `usage`."""

    def count_tokens(self, prompt: Prompt) -> int:
        return len(self.encoder.encode_prompt(prompt).tokens)

    async def generate(
        self, prompt: Prompt, sampling: SamplingParams, on_text: Callable[[str], bool | None] | None = None
    ) -> Reply:
        encoded = self.encoder.encode_prompt(prompt)
        generation = Generation(self.encoder, sampling, on_text, is_continuation=bool(prompt.reply_start))
        max_tokens = min(sampling.max_tokens, self._get_reply_budget(encoded.tokens))
        request = Request(encoded.tokens, max_tokens, generation.sample_token)
        await self.run_request(request)
        text = generation.finalize_text()
        self.encoder.record_reply(encoded, text, generation.tokens)
        request.usage.generated_tokens = len(generation.tokens)
        return Reply(text, generation.finish_reason, request.usage)

    async def choose(self, prompt: Prompt, labels: Sequence[str]) -> Choice:
        tokens, label_ids = self.encoder.encode_choice(prompt, labels)
        self._get_reply_budget(tokens)
        probabilities: list[float] = []
        request = Request(tokens, 1, lambda logits: probabilities.extend(compute_softmax(logits, label_ids)))
        await self.run_request(request)
        return Choice(dict(zip(labels, probabilities, strict=True)), request.usage)

    def _get_reply_budget(self, tokens: list[int]) -> int:
        if len(tokens) >= self.context_size:
            raise ContextError(
                f"The prompt has {len(tokens):,} tokens, and the model's context size is "
                f"{self.context_size:,}. Shorten the prompt or increase --context-size."
            )
        return self.context_size - len(tokens)
