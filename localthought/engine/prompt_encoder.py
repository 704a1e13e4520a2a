"""Converts prompts and labels to token ids."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from localthought.engine.cache import get_common_prefix_length
from localthought.engine.chat_template import ChatTemplate
from localthought.engine.markers import MarkerEscaper
from localthought.engine.protocol import Message, Prompt
from localthought.engine.vocabulary import Vocabulary
from localthought.errors import UsageError

_MAX_RECORDED_REPLIES = 256


@dataclass(frozen=True)
class EncodedText:
    text: str
    tokens: list[int]
    has_reply_start: bool = False


@dataclass(frozen=True)
class _ReplyOpening:
    """How the model starts a reply, where the template's text does not determine the tokens."""

    whitespace_tokens: list[int]
    """Generated before the first word. LLaMA 2 Chat generates one space token, 29871."""
    separator: str
    """The space that is part of the first word's tokens, or the empty string."""


class PromptEncoder:
    def __init__(self, vocabulary: Vocabulary, template: ChatTemplate) -> None:
        self.vocabulary = vocabulary
        self._template = template
        self._escaper = MarkerEscaper(vocabulary, template)
        self._recorded_replies: deque[EncodedText] = deque(maxlen=_MAX_RECORDED_REPLIES)
        self.reasoning_tags = tags = self._escaper.reasoning_tags
        terminator = template.reply_terminator
        is_plain_text = vocabulary.control_tokens.isdisjoint(vocabulary.encode(terminator))
        self.stop_strings = [terminator] if terminator and is_plain_text else []
        """The reply terminator, if the model generates it as plain text."""
        self._opening: _ReplyOpening | None = None
        self._reasoning_prefill = ""
        self.can_start_reasoning = False
        """Whether the generation prompt lets the model start its reply with hidden reasoning."""
        if tags:
            generation_prompt = template.delimiters[-1].rstrip()
            if generation_prompt.endswith(tags.start):
                self._reasoning_prefill = f"\n{tags.end}\n\n"
            else:
                self.can_start_reasoning = not generation_prompt.endswith(tags.end)

    def disable_reasoning(self) -> None:
        """Prefill every reply with an empty reasoning block."""
        if tags := self.reasoning_tags:
            self._reasoning_prefill = f"{tags.start}\n\n{tags.end}\n\n"

    def set_reply_opening(self, tokens: list[int]) -> None:
        """Start every reply like the generated `tokens`: any whitespace tokens, then a word's first token."""
        *whitespace_tokens, word_token = tokens
        word = self.vocabulary.get_text(word_token)
        if not word.removeprefix(" ").isalnum():
            return
        if self.vocabulary.encode(f" {word}", is_continuation=True) == tokens[-2:] and not word.startswith(
            " "
        ):
            # A digit or a rare letter has no token with a leading space, so that space belongs to the word.
            self._opening = _ReplyOpening(whitespace_tokens[:-1], " ")
        else:
            self._opening = _ReplyOpening(whitespace_tokens, " " if word.startswith(" ") else "")

    def encode_prompt(self, prompt: Prompt) -> EncodedText:
        escape_markers = self._escaper.escape_markers
        messages = [Message(message.role, escape_markers(message.content)) for message in prompt.messages]
        conversation = self._template.render_messages(messages) + self._reasoning_prefill
        reply_start = escape_markers(prompt.reply_start)
        text = conversation + self._template.reply_separator + reply_start if reply_start else conversation

        # A reply's sampled tokens can differ from the tokenization of its text. Reuse them to hit the cache.
        # `copy` is atomic, which matters because other threads count tokens while the engine records replies.
        replies = [reply for reply in self._recorded_replies.copy() if text.startswith(reply.text)]
        prefix = max(replies, key=lambda reply: len(reply.text), default=None)
        # A recorded prefix that extends into this reply already contains the opening.
        if not self._opening or (prefix and len(prefix.text) > len(conversation)):
            return EncodedText(text, self._encode_text(text, prefix), bool(reply_start))
        tokens = self._encode_text(conversation, prefix) + self._opening.whitespace_tokens
        if reply_start:
            # Encoded separately, because the tokenizer would merge two spaces into a different token.
            tokens += self.vocabulary.encode(self._opening.separator + reply_start, is_continuation=True)
        return EncodedText(text, tokens, bool(reply_start))

    def _encode_text(self, text: str, prefix: EncodedText | None) -> list[int]:
        if prefix:
            return prefix.tokens + self.vocabulary.encode(text[len(prefix.text) :], is_continuation=True)
        tokens = self.vocabulary.encode(text)
        if self.vocabulary.requires_bos and tokens[:1] != [self.vocabulary.bos_token]:
            tokens.insert(0, self.vocabulary.bos_token)
        return tokens

    def record_reply(self, prompt: EncodedText, reply: str, tokens: list[int]) -> None:
        """Store the sampled tokens of `reply`, excluding any after its visible end, such as a stop string."""
        pieces = [self.vocabulary.get_bytes(token) for token in tokens]
        visible_bytes = reply.strip().encode()
        while pieces:
            data = b"".join(pieces)
            if visible_bytes.startswith(data.lstrip()) and data.decode(errors="ignore").encode() == data:
                text = data.decode()
                if self._opening and not prompt.has_reply_start and text.strip():
                    # A later turn renders the reply with the template's whitespace instead of the model's.
                    text = self._template.reply_separator + text.lstrip()
                all_tokens = prompt.tokens + tokens[: len(pieces)]
                self._recorded_replies.append(EncodedText(prompt.text + text, all_tokens))
                return
            pieces.pop()

    def encode_choice(self, prompt: Prompt, labels: Sequence[str]) -> tuple[list[int], list[int]]:
        """Return the prompt's tokens with the labels' common prefix, and the next token of each label."""
        reply_start = prompt.reply_start.rstrip(" ")
        prompt_tokens = self.encode_prompt(Prompt(prompt.messages, reply_start)).tokens
        if reply_start:
            separator = "" if reply_start.endswith("\n") else " "
        elif self._opening:
            separator = self._opening.separator
        else:
            has_space = self.vocabulary.has_implicit_space_after(prompt_tokens[-1])
            separator = " " if has_space else self._template.reply_separator
        texts = [separator + self._escaper.escape_markers(label) for label in labels]
        encodings = [self.vocabulary.encode(text, is_continuation=True) for text in texts]
        prefix_length = min((get_common_prefix_length(encodings[0], other) for other in encodings), default=0)
        label_tokens = [tokens[prefix_length] for tokens in encodings if len(tokens) > prefix_length]
        if len(labels) < 2 or len(set(label_tokens)) < len(labels):
            raise UsageError(f"One token cannot distinguish labels={list(labels)}. Use letters or digits.")
        return prompt_tokens + encodings[0][:prefix_length], label_tokens
