"""Converts logits to a reply: token sampling, label probabilities, and incremental text decoding."""

import codecs
import math
import random
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from localthought.engine.backend import Logits
from localthought.engine.markers import WORD_JOINER, ReasoningTags
from localthought.engine.prompt_encoder import PromptEncoder
from localthought.engine.protocol import SamplingParams
from localthought.errors import ModelError

_NON_FINITE_MESSAGE = "The model produced NaN or infinite logits. Its file may be corrupt: download it again."


class Sampler:
    """Consumes exactly one random number per token, so batching and drafts do not affect the RNG stream."""

    def __init__(self, sampling: SamplingParams) -> None:
        self._sampling = sampling
        self._rng = random.Random(sampling.seed)

    def sample(self, logits: Logits) -> int:
        sampling = self._sampling
        top_token = int(logits.argmax())
        max_logit = float(logits[top_token])
        if not math.isfinite(max_logit):
            raise ModelError(_NON_FINITE_MESSAGE)
        if sampling.temperature == 0:
            return top_token

        # Applying min_p first leaves few candidates, so the full vocabulary is never copied or sorted.
        min_logit = max_logit + sampling.temperature * math.log(max(sampling.min_p, 1e-12))
        tokens = np.flatnonzero(logits >= min_logit)
        weights = np.exp((logits[tokens].astype(np.float64) - max_logit) / sampling.temperature)
        if sampling.top_p < 1:
            order = np.argsort(-weights, kind="stable")
            nucleus = order[: np.searchsorted(weights[order].cumsum(), sampling.top_p * weights.sum()) + 1]
            tokens, weights = tokens[nucleus], weights[nucleus]
        cumulative_weights = weights.cumsum()
        return int(tokens[np.searchsorted(cumulative_weights, self._rng.random() * cumulative_weights[-1])])


def compute_softmax(logits: Logits, tokens: list[int]) -> list[float]:
    """Return the softmax restricted to `tokens`."""
    selected_logits = logits[tokens].astype(np.float64)
    if not np.isfinite(selected_logits.max()):
        raise ModelError(_NON_FINITE_MESSAGE)
    weights = np.exp(selected_logits - selected_logits.max())
    return [float(weight) for weight in weights / weights.sum()]


class ReplyDecoder:
    """Buffers incomplete characters, partial stop strings and trailing whitespace, and drops reasoning."""

    def __init__(self, stop: Sequence[str], tags: ReasoningTags | None, *, is_continuation: bool) -> None:
        self.text = ""
        self.is_stopped = False
        self.is_in_reasoning = False
        self._stop_strings = stop
        self._tags = tags
        self._is_continuation = is_continuation
        self._utf8_decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._partial_tag = ""
        self._buffer = ""

    def decode_bytes(self, data: bytes) -> str:
        """Return the new text that later input cannot change."""
        return self._drain_buffer(self._strip_reasoning(self._utf8_decoder.decode(data)), is_final=False)

    def flush(self) -> str:
        """Return the remaining text. A character that the token limit truncated is dropped."""
        remainder = "" if self.is_in_reasoning else self._partial_tag
        return "" if self.is_stopped else self._drain_buffer(remainder, is_final=True)

    def _strip_reasoning(self, text: str) -> str:
        if not self._tags:
            return text
        visible, remainder = "", self._partial_tag + text
        while (tag := self._tags.end if self.is_in_reasoning else self._tags.start) in remainder:
            before_tag, _, remainder = remainder.partition(tag)
            visible += "" if self.is_in_reasoning else before_tag
            self.is_in_reasoning = not self.is_in_reasoning
        end = _find_partial_match(remainder, [tag])
        self._partial_tag = remainder[end:]
        return visible + ("" if self.is_in_reasoning else remainder[:end])

    def _drain_buffer(self, text: str, *, is_final: bool) -> str:
        buffer = self._buffer + text.replace(WORD_JOINER, "")
        if not self.text and not self._is_continuation:
            buffer = buffer.lstrip()
        # Ignore stop strings in leading whitespace: a model may continue "Answer:" on the next line.
        start = 0 if self.text else len(buffer) - len(buffer.lstrip())
        if stop_indexes := [index for stop in self._stop_strings if (index := buffer.find(stop, start)) >= 0]:
            self.is_stopped, end = True, min(stop_indexes)
        else:
            end = len(buffer) if is_final else _find_partial_match(buffer, self._stop_strings)
        output = buffer[:end].rstrip()
        self._buffer = buffer[len(output) :]
        self.text += output
        return output


def _find_partial_match(text: str, markers: Sequence[str]) -> int:
    """Return the start of the longest suffix of `text` that is a prefix of a marker, else `len(text)`."""
    starts = range(max(0, len(text) - max(map(len, markers), default=0) + 1), len(text))
    return next((i for i in starts if any(marker.startswith(text[i:]) for marker in markers)), len(text))


class Generation:
    """The state of one reply: samples each token, emits its text and detects the end."""

    def __init__(
        self,
        encoder: PromptEncoder,
        sampling: SamplingParams,
        on_text: Callable[[str], bool | None] | None,
        *,
        is_continuation: bool,
    ) -> None:
        self.tokens: list[int] = []
        self.finish_reason: Literal["stop", "length"] = "length"
        self._vocabulary = encoder.vocabulary
        self._tags = encoder.reasoning_tags
        self._sampler = Sampler(sampling)
        stop_strings = [*sampling.stop, *encoder.stop_strings]
        self._decoder = ReplyDecoder(stop_strings, self._tags, is_continuation=is_continuation)
        self._on_text = on_text

    def sample_token(self, logits: Logits) -> int | None:
        token = self._sampler.sample(logits)
        is_control = token in self._vocabulary.control_tokens and not self._is_reasoning_token(token)
        # After visible text, a control token would start a hallucinated turn.
        if self._vocabulary.is_end_of_generation(token) or (is_control and self._decoder.text):
            self.finish_reason = "stop"
            return None
        self.tokens.append(token)
        if not is_control:
            self._emit_text(self._decoder.decode_bytes(self._vocabulary.get_bytes(token)))
        if self._decoder.is_stopped:
            self.finish_reason = "stop"
            return None
        return token

    def finalize_text(self) -> str:
        self._emit_text(self._decoder.flush())
        return self._decoder.text

    def _is_reasoning_token(self, token: int) -> bool:
        if not self._tags:
            return False
        return self._decoder.is_in_reasoning or self._vocabulary.get_text(token) in self._tags.start

    def _emit_text(self, text: str) -> None:
        if text and self._on_text and self._on_text(text):
            self._decoder.is_stopped = True
