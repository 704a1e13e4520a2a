"""Streams the model's replies into trace nodes, and stops a reply that repeats itself."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from localthought.engine import Model, Prompt, SamplingParams
from localthought.methods.core.recorder import RunRecorder
from localthought.text.sentences import split_sentences
from localthought.trace import Node

# Shorter repeats are legitimate in code, tables and refrains.
_MIN_LOOP_CHARS = 100
_MIN_NONLETTER_LOOP_CHARS = 400
_ITEM_NUMBER = re.compile(r"(?:^|(?<=Step ))\d{1,2}(?=[.):] |[.):]?\Z)", re.MULTILINE)
_LETTER = re.compile(r"[^\W\d_]")
_SENTENCE_OR_LINE_END = re.compile(r"[.!?。！？](?=\s)|(?=\n)")


@dataclass(frozen=True)
class NodeGenerator:
    model: Model
    seed: int
    recorder: RunRecorder

    async def generate_node_text(
        self,
        node: Node,
        prompt: Prompt,
        max_tokens: int,
        *,
        temperature: float = 0,
        stop: Sequence[str] = (),
        one_sentence: bool = False,
    ) -> None:
        """Append the reply to `node.text`. The sampling seed is derived from `node.id`."""
        sampling = SamplingParams(max_tokens, temperature, seed=self.seed << 32 | node.id, stop=stop)
        guard, trace = RepetitionGuard(), self.recorder.trace
        keeps_indentation = prompt.reply_start.endswith("\n")

        def append_text(text: str) -> None:
            if text := text if node.text or keeps_indentation else text.lstrip():
                trace.append_text(node, text)

        def on_text(piece: str) -> bool:
            append_text(guard.feed(piece))
            return guard.is_looping or (one_sentence and len(split_sentences(node.text)) > 1)

        reply = await self.model.generate(prompt, sampling, on_text)
        append_text(guard.finish())
        self.recorder.usage.add(reply.usage)
        node.truncated = reply.finish_reason == "length" and not guard.is_looping
        if one_sentence and len(node_sentences := split_sentences(node.text)) > 1:
            node.text, node.truncated = node_sentences[0], False
            node.notes.append("Stopped after its first sentence.")
        elif guard.is_looping:
            node.notes.append("Stopped where it began to repeat itself.")
        trace.notify_changed(node)

    async def get_yes_probability(self, prompt: Prompt) -> float:
        choice = await self.model.choose(prompt, ["Yes", "No"])
        self.recorder.usage.add(choice.usage)
        return choice.probabilities["Yes"]


def drop_truncated_sentence(node: Node) -> str:
    """Return `node.text` without a last sentence that hit the token limit: "in 202" would read as a fact."""
    node_sentences = split_sentences(node.text)
    if node.truncated and len(node_sentences) > 1:
        return node.text.rpartition(node_sentences[-1])[0].rstrip()
    return node.text


class RepetitionGuard:
    """Forwards a streamed reply, but buffers its suffix while that repeats earlier text."""

    def __init__(self) -> None:
        self.is_looping = False
        self._text = ""
        self._released_length = self._repeat_start = 0

    def feed(self, piece: str) -> str:
        """Return the text that is now known not to be part of a loop."""
        if self.is_looping:
            return ""
        self._text += piece
        # List items that differ only in their number are a loop too.
        text = _ITEM_NUMBER.sub(lambda number: "#" * len(number[0]), self._text)
        start = self._repeat_start
        while text.find(text[start:]) == start < len(text):
            start += 1
        repeat = text[start:]
        period = start - text.rfind(repeat, 0, len(text) - 1)
        min_chars = _MIN_LOOP_CHARS if _LETTER.search(repeat) else _MIN_NONLETTER_LOOP_CHARS
        if len(repeat) >= max(period, min_chars):
            self.is_looping = True
            # The repeat can begin in the middle of a sentence that is new.
            end = _SENTENCE_OR_LINE_END.search(text, max(self._find_text_end(start) - 1, 0), start + period)
            return self._release_until(end.end() if end else start)
        self._repeat_start = start
        return self._release_until(self._find_text_end(start))

    def finish(self) -> str:
        """Return the buffered text, unless it is a loop."""
        return "" if self.is_looping else self._release_until(len(self._text))

    def _find_text_end(self, limit: int) -> int:
        return len(self._text[:limit].rstrip())

    def _release_until(self, end: int) -> str:
        released = self._text[self._released_length : end]
        self._released_length = end
        return released
