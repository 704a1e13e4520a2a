"""Implements the model protocol on an in-process scheduler."""

import asyncio

import numpy as np

from localthought.engine.backend import Logits
from localthought.engine.prompt_encoder import PromptEncoder
from localthought.engine.protocol import Message, Prompt
from localthought.engine.scheduler import Request, Scheduler
from localthought.engine.token_model import TokenModel

# Enough event loop iterations for nested tasks to receive a result and submit their next requests.
_YIELDS_AFTER_RESULT = 12
_MAX_OPENING_TOKENS = 4
_MIN_WHITESPACE_PROBABILITY = 0.5


class Engine(TokenModel):
    """Runs scheduler steps on the caller's event loop, between its other tasks, instead of in a thread.

    The contents of a batch therefore depend only on the program, never on timing.
    """

    def __init__(self, scheduler: Scheduler, encoder: PromptEncoder, context_size: int) -> None:
        super().__init__(encoder, context_size)
        self.scheduler = scheduler
        self._futures: dict[Request, asyncio.Future[None]] = {}
        self._step_task: asyncio.Task[None] | None = None
        if encoder.can_start_reasoning and self._is_reasoning_model():
            encoder.disable_reasoning()
        # A prefix space makes a reply's first tokens depend on how the training data was concatenated.
        if encoder.vocabulary.adds_prefix_space:
            if tokens := self._probe_first_tokens("Hi!", _MAX_OPENING_TOKENS):
                encoder.set_reply_opening(tokens)
            scheduler.cache.clear()

    async def run_request(self, request: Request) -> None:
        """Run `request` in the same batches as all other outstanding requests."""
        self.scheduler.submit_request(request)
        self._futures[request] = asyncio.get_running_loop().create_future()
        if self._step_task is None or self._step_task.done():
            self._step_task = asyncio.create_task(self._step_until_idle())
        try:
            await self._futures[request]
        finally:
            del self._futures[request]
            self.scheduler.cancel_request(request)
        if request.error:
            raise request.error

    async def _step_until_idle(self) -> None:
        yield_count = _YIELDS_AFTER_RESULT
        while True:
            for _ in range(yield_count):
                await asyncio.sleep(0)
            if self.scheduler.is_idle:
                return
            try:
                finished = self.scheduler.step()
            except Exception as error:
                # Otherwise an exception in the scheduler would block every caller indefinitely.
                finished = list(self._futures)
                for request in finished:
                    request.error = error
            for request in finished:
                if not self._futures[request].done():
                    self._futures[request].set_result(None)
            yield_count = _YIELDS_AFTER_RESULT if finished else 1

    def _is_reasoning_model(self) -> bool:
        """Probe the model, because the reasoning and non-reasoning models of a family share one template."""
        tokens, tags = self._probe_first_tokens("Is 391 a prime number?", 1), self.encoder.reasoning_tags
        text = "".join(map(self.encoder.vocabulary.get_text, tokens)).strip()
        return bool(text and tags and tags.start.startswith(text))

    def _probe_first_tokens(self, question: str, max_tokens: int) -> list[int]:
        """Decode greedily through the first non-whitespace token. Stop early at improbable whitespace."""
        tokens: list[int] = []

        def sample_token(logits: Logits) -> int | None:
            token = int(logits.argmax())
            is_whitespace = self.encoder.vocabulary.get_text(token).isspace()
            if is_whitespace and 1 / np.exp(logits - logits[token]).sum() < _MIN_WHITESPACE_PROBABILITY:
                return None
            tokens.append(token)
            return token if is_whitespace else None

        prompt = self.encoder.encode_prompt(Prompt([Message("user", question)]))
        self.scheduler.submit_request(Request(prompt.tokens, max_tokens, sample_token))
        while not self.scheduler.is_idle:
            self.scheduler.step()
        return tokens
