"""Implements the model protocol over HTTP: builds request bodies, streams replies and scores labels."""

import re
import zlib
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, aclosing
from dataclasses import replace

from localthought.engine.generation import ReplyDecoder
from localthought.engine.markers import KNOWN_REASONING_TAGS, WORD_JOINER, ReasoningTags
from localthought.engine.protocol import Choice, Message, Prompt, Reply, SamplingParams, Usage
from localthought.engine.remote.client import CompletionClient, estimate_prompt_tokens, estimate_tokens
from localthought.engine.remote.discovery import ServedModel
from localthought.engine.remote.errors import RequestRejectedError, TransientError, build_reasoning_only_error
from localthought.engine.remote.responses import LabelScorer, ResponseChunk
from localthought.errors import ContextError, ModelError
from localthought.progress import Reporter

# Servers parse special tokens anywhere in a message. This matches those of the common templates.
_MARKER_PATTERN = re.compile(
    r"<(?=[|｜]|\w+\|>|/?s>|</?SYS>>|(?:start|end)_of_turn>|[be]os>)|\[(?=/?(?:INST|SYSTEM_PROMPT)\])"
)
# SmolLM3's template switches mode on these directives in a system message, and deletes them.
_DIRECTIVE_PATTERN = re.compile(r"/(?=think|no_think|system_override)")
# The limits of OpenAI's API.
_MAX_STOP_STRINGS = 4
_MAX_TOP_LOGPROBS = 20
# Ollama's smallest default. Ollama truncates a longer prompt silently.
_FALLBACK_CONTEXT_SIZE = 4096
_MAX_LABEL_SEARCH_TOKENS = 8


def _build_request_body(model: ServedModel, prompt: Prompt, sampling: SamplingParams) -> dict[str, object]:
    prefill = [Message("assistant", prompt.reply_start)] if prompt.reply_start else []
    body = {
        "model": model.name,
        "messages": [
            {"role": message.role, "content": _escape_content(message)}
            for message in (*prompt.messages, *prefill)
        ],
        "max_tokens": sampling.max_tokens,
        "temperature": sampling.temperature,
        **model.dialect.fields,
    }
    if sampling.temperature:
        body |= {"top_p": sampling.top_p, "seed": reduce_seed(sampling.seed)}
        body |= {"min_p": sampling.min_p} if model.dialect.has_min_p else {}
    if sampling.stop:
        body["stop"] = list(sampling.stop)[:_MAX_STOP_STRINGS]
    if prefill and model.dialect.has_continuation:
        body |= {"continue_final_message": True, "add_generation_prompt": False}
    return body


def _escape_content(message: Message) -> str:
    replacement = rf"\g<0>{WORD_JOINER}"
    content = _MARKER_PATTERN.sub(replacement, message.content)
    return _DIRECTIVE_PATTERN.sub(replacement, content) if message.role == "system" else content


def reduce_seed(seed: int) -> int:
    """Map `seed` to 31 bits. Seeds that differ only in their low bits, like node seeds, stay distinct."""
    high, low = divmod(seed, 1 << 31)
    return (zlib.crc32(str(high).encode()) + low) % (1 << 31)


def _emulate_continuation(prompt: Prompt, sampling: SamplingParams) -> tuple[Prompt, SamplingParams]:
    """Instruct the model to echo `reply_start`. The echo must not match `stop` or consume `max_tokens`."""
    reply_start = prompt.reply_start
    stop = [text for text in sampling.stop if text not in reply_start]
    return (
        _append_instruction(prompt, f"Begin your reply with exactly this, and go on:\n{reply_start}"),
        replace(sampling, max_tokens=sampling.max_tokens + estimate_tokens(reply_start), stop=stop),
    )


def _build_label_prompt(prompt: Prompt, labels: Sequence[str]) -> Prompt:
    question = f"What comes after this?\n{prompt.reply_start}\n\n" if prompt.reply_start else ""
    return _append_instruction(prompt, f"{question}Reply with only one of these: {', '.join(labels)}")


def _append_instruction(prompt: Prompt, instruction: str) -> Prompt:
    *history, last_message = prompt.messages
    if last_message.role != "user":
        return Prompt([*prompt.messages, Message("user", instruction)])
    return Prompt([*history, replace(last_message, content=f"{last_message.content}\n\n{instruction}")])


class PreambleFilter:
    """Removes what a server may stream before the reply: hidden reasoning and an echo of `reply_start`."""

    def __init__(self, reply_start: str, *, is_continued: bool) -> None:
        """If not `is_continued`, the model was instructed to echo `reply_start`, and may not comply."""
        self.has_reasoning = False
        self._reply_start, self._is_continued = reply_start, is_continued
        self._open_tags: ReasoningTags | None = None
        self._buffer = ""
        self._is_done = False

    def filter_text(self, text: str) -> str:
        """Return the new text that is known to belong to the reply."""
        if self._is_done:
            return text
        self._buffer += text.replace(WORD_JOINER, "")
        self._strip_reasoning()
        preambles = (self._reply_start.lstrip(), *(tags.start for tags in KNOWN_REASONING_TAGS))
        return "" if any(item.startswith(self._buffer.lstrip()) for item in preambles) else self.flush()

    def flush(self) -> str:
        if self._is_done or self._open_tags:
            return ""
        self._is_done = True
        text, echo = self._buffer.lstrip(), self._reply_start.strip()
        if echo and text.startswith(echo):
            return text.removeprefix(echo).removeprefix(self._reply_start[len(self._reply_start.rstrip()) :])
        if echo and not self._is_continued and not self._reply_start[-1].isspace():
            return f" {text}"
        return self._buffer

    def _strip_reasoning(self) -> None:
        if not self.has_reasoning:
            text = self._buffer.lstrip()
            matches = (tags for tags in KNOWN_REASONING_TAGS if text.startswith(tags.start))
            self._open_tags = next(matches, None)
            self.has_reasoning = self._open_tags is not None
        if self._open_tags and self._open_tags.end in self._buffer:
            self._buffer, self._open_tags = self._buffer.partition(self._open_tags.end)[2], None


class _ReplyStream:
    """The state of one streamed reply, which can span several requests."""

    def __init__(
        self,
        model: ServedModel,
        can_continue: Callable[[], Awaitable[bool]],
        prompt: Prompt,
        sampling: SamplingParams,
        on_text: Callable[[str], bool | None] | None,
    ) -> None:
        self._model, self._can_continue = model, can_continue
        self._prompt, self._sampling, self._on_text = prompt, sampling, on_text
        self._decoder = ReplyDecoder(sampling.stop, None, is_continuation=bool(prompt.reply_start))
        self._usage = Usage()
        self._received_text = ""
        self._finish_reason: str | None = None
        self._has_reasoning = False

    async def fetch_reply(self, client: CompletionClient) -> Reply:
        await client.call_with_retries(lambda: self._stream_remainder(client))
        if self._sampling.stop and self._finish_reason != "length" and not self._received_text.strip():
            # A server also matches stop strings in hidden reasoning and in leading whitespace.
            self._sampling, self._received_text = replace(self._sampling, stop=()), ""
            await client.call_with_retries(lambda: self._stream_remainder(client))
        self._emit_text(self._decoder.flush())
        is_truncated = self._finish_reason == "length" and not self._decoder.is_stopped
        if is_truncated and self._has_reasoning and not self._decoder.text:
            raise build_reasoning_only_error(self._model.address)
        return Reply(self._decoder.text, "length" if is_truncated else "stop", self._usage)

    async def _stream_remainder(self, client: CompletionClient) -> None:
        """Send one request. On a retry, the text received so far is appended to `reply_start`."""
        prompt = replace(self._prompt, reply_start=self._prompt.reply_start + self._received_text)
        used_tokens = self._usage.generated_tokens if self._received_text else 0
        sampling = replace(self._sampling, max_tokens=max(1, self._sampling.max_tokens - used_tokens))
        is_continued = not prompt.reply_start or await self._can_continue()
        preamble_filter = PreambleFilter(prompt.reply_start, is_continued=is_continued)
        if not is_continued:
            prompt, sampling = _emulate_continuation(prompt, sampling)
        body = _build_request_body(self._model, prompt, sampling)
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        body.update(self._model.dialect.stream_fields)
        self._finish_reason = None
        try:
            async with aclosing(client.stream_chunks(body, self._usage)) as chunks:
                async for chunk in chunks:
                    self._finish_reason = chunk.finish_reason or self._finish_reason
                    self._append_text(preamble_filter.filter_text(chunk.text))
                    self._has_reasoning |= chunk.has_reasoning or preamble_filter.has_reasoning
                    if self._decoder.is_stopped:
                        return
        except TransientError as error:
            if self._received_text and not self._finish_reason and not await self._can_continue():
                raise ModelError(f"{error} The server cannot resume a partial reply.") from error
            if not self._finish_reason:
                raise
        self._append_text(preamble_filter.flush())

    def _append_text(self, text: str) -> None:
        self._received_text += text
        self._emit_text(self._decoder.decode_bytes(text.encode(errors="replace")))

    def _emit_text(self, text: str) -> None:
        if text and self._on_text and self._on_text(text):
            self._decoder.is_stopped = True


class RemoteModel(AbstractContextManager["RemoteModel", None]):
    def __init__(
        self,
        model: ServedModel,
        *,
        context_size: int | None,
        timeout: float,
        max_concurrent_requests: int,
        reporter: Reporter,
    ) -> None:
        context_limits = filter(None, (context_size, model.context_size))
        self.context_size = min(context_limits, default=_FALLBACK_CONTEXT_SIZE)
        self._model, self._reporter = model, reporter
        self._client = CompletionClient(model.address, self.context_size, timeout, max_concurrent_requests)
        self._has_continuation: bool | None = model.dialect.has_continuation or None
        self._has_logprobs = True
        self._report_configuration(context_size)

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def count_tokens(self, prompt: Prompt) -> int:
        return estimate_prompt_tokens([*(message.content for message in prompt.messages), prompt.reply_start])

    async def generate(
        self, prompt: Prompt, sampling: SamplingParams, on_text: Callable[[str], bool | None] | None = None
    ) -> Reply:
        sampling = replace(sampling, max_tokens=min(sampling.max_tokens, self._get_reply_budget(prompt)))
        stream = _ReplyStream(self._model, self._can_continue, prompt, sampling, on_text)
        return await stream.fetch_reply(self._client)

    async def choose(self, prompt: Prompt, labels: Sequence[str]) -> Choice:
        """Request one token, and send further requests only if no label is among its top candidates."""
        scorer, usage = LabelScorer(labels), Usage()
        max_tokens = min(_MAX_LABEL_SEARCH_TOKENS, self._get_reply_budget(prompt))
        if self._has_logprobs and (not prompt.reply_start or await self._can_continue()):
            predictions = (await self._fetch_logprobs(prompt, 1, usage)).predictions
            if predictions and scorer.is_ambiguous(predictions):
                predictions = (await self._fetch_logprobs(prompt, max_tokens, usage)).predictions
            if probabilities := scorer.score_predictions(predictions):
                return Choice(probabilities, usage)

        reply = await self._fetch_logprobs(_build_label_prompt(prompt, labels), max_tokens, usage)
        if reply.has_reasoning and not reply.text.strip():
            raise build_reasoning_only_error(self._model.address)
        if probabilities := scorer.score_predictions(reply.predictions) or scorer.score_text(reply.text):
            if self._has_logprobs and not reply.predictions:
                self._has_logprobs = False
                self._reporter.report_message("The server returns no log-probabilities: scores are 0 or 1.")
            return Choice(probabilities, usage)
        raise ModelError(
            f"{self._model.name} returned none of the labels {', '.join(labels)}. "
            "Use an instruction-tuned model, on a server that returns log-probabilities."
        )

    async def _fetch_logprobs(self, prompt: Prompt, max_tokens: int, usage: Usage) -> ResponseChunk:
        body = _build_request_body(self._model, prompt, SamplingParams(max_tokens))
        body |= {"logprobs": True, "top_logprobs": _MAX_TOP_LOGPROBS}
        reply = await self._client.fetch_completion(body, usage)
        preamble_filter = PreambleFilter("", is_continued=True)
        text = preamble_filter.filter_text(reply.text) + preamble_filter.flush()
        if reply.has_reasoning or preamble_filter.has_reasoning:
            # The log-probabilities belong to reasoning tokens.
            return replace(reply, text=text, has_reasoning=True, predictions=[])
        return reply

    async def _can_continue(self) -> bool:
        if self._has_continuation is None:
            async with self._client.session.probe_lock:
                if self._has_continuation is None:
                    self._has_continuation = await self._probe_continuation()
        return self._has_continuation

    async def _probe_continuation(self) -> bool:
        """A continued one-token reply adds exactly one prompt token. A closed turn also adds delimiters."""
        token_counts = []
        for reply_start in ("", "Yes"):
            prompt = Prompt([Message("user", "Is water wet?")], reply_start)
            body = _build_request_body(self._model, prompt, SamplingParams(1))
            try:
                reply = await self._client.fetch_completion(body, Usage())
            except RequestRejectedError:
                return False
            token_counts.append(reply.usage.prompt_tokens if reply.usage else 0)
        return token_counts[1] - token_counts[0] == 1

    def _get_reply_budget(self, prompt: Prompt) -> int:
        token_count = self.count_tokens(prompt)
        if token_count >= self.context_size:
            raise ContextError(
                f"The prompt has up to {token_count:,} tokens, and the context size is "
                f"{self.context_size:,}. Shorten the prompt or increase --context-size."
            )
        return self.context_size - token_count

    def _report_configuration(self, requested_context_size: int | None) -> None:
        model, report = self._model, self._reporter.report_message
        if not model.address.is_loopback:
            suffix = "" if model.address.is_encrypted else ", unencrypted"
            report(f"Your questions and passages leave this machine: they go to {model.address.url}{suffix}.")
        if model.served_name != model.name:
            report(f"The server has one model, {model.served_name}, which is used instead of {model.name}.")
        if not (requested_context_size or model.context_size):
            report(
                f"The server does not report its context size, so {self.context_size:,} tokens are assumed. "
                "Set --context-size to override this."
            )
        elif requested_context_size and self.context_size < requested_context_size:
            report(f"The context is {self.context_size:,} tokens, the server's limit.")
