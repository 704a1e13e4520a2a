"""Escapes message content that the model would otherwise parse as conversation structure."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from localthought.engine.chat_template import ChatTemplate
from localthought.engine.vocabulary import Vocabulary

WORD_JOINER = "\N{WORD JOINER}"


@dataclass(frozen=True)
class ReasoningTags:
    """The delimiters of a model's hidden reasoning."""

    start: str
    end: str


KNOWN_REASONING_TAGS = [
    ReasoningTags("<think>", "</think>"),
    ReasoningTags("<seed:think>", "</seed:think>"),
    ReasoningTags("[THINK]", "[/THINK]"),
    ReasoningTags("<|START_THINKING|>", "<|END_THINKING|>"),
    ReasoningTags("<|channel>thought", "<channel|>"),
    ReasoningTags("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
]


class MarkerEscaper:
    """Markers are a model's special tokens and its plain-text turn delimiters, such as LLaMA 2's `[INST]`.

    Tokenizing content separately from the template is insufficient: llama.cpp always matches added
    tokens, and plain-text markers are not special tokens.
    """

    def __init__(self, vocabulary: Vocabulary, template: ChatTemplate) -> None:
        special_texts = {vocabulary.get_text(token) for token in vocabulary.control_tokens}
        for text in map(vocabulary.get_text, vocabulary.added_tokens):
            # Some vocabularies also have ordinary words and runs of spaces as added tokens.
            if re.search(r"[<\[]", text) or (len(text.strip()) > 1 and text in "".join(template.delimiters)):
                special_texts.add(text)
        special_texts = {text for text in special_texts if text.strip()}
        self._markers = special_texts | _find_plain_markers(template.delimiters, special_texts)

        self.reasoning_tags: ReasoningTags | None = None
        for tags in KNOWN_REASONING_TAGS:
            if tags.start in special_texts or tags.start in template.source:
                self.reasoning_tags = tags
                self._markers |= {tags.start, tags.end}
                break
        self._lengths_by_first_char = defaultdict(set)
        for marker in self._markers:
            self._lengths_by_first_char[marker[0]].add(len(marker))
        self._first_char_pattern = re.compile("|".join(map(re.escape, self._lengths_by_first_char)) or "(?!)")

    def escape_markers(self, text: str) -> str:
        """Insert a word joiner after the first character of every marker. Other text is unchanged."""

        def escape_match(match: re.Match[str]) -> str:
            char, start = match[0], match.start()
            if char in self._markers:
                return "\N{REPLACEMENT CHARACTER}"
            candidates = (text[start : start + length] for length in self._lengths_by_first_char[char])
            return char if self._markers.isdisjoint(candidates) else char + WORD_JOINER

        return self._first_char_pattern.sub(escape_match, text)


def _find_plain_markers(delimiters: Sequence[str], special_texts: set[str]) -> set[str]:
    def split_lines(text: str) -> list[str]:
        for special_text in sorted(special_texts, key=len, reverse=True):
            text = text.replace(special_text, "\n")
        return [line.strip() for line in text.splitlines() if line.strip()]

    # Only the preamble's first line starts a turn. The others are system prompt text, such as "## Metadata".
    lines = split_lines(delimiters[0])[:1] + split_lines("\n".join(delimiters[1:]))
    # A bare word, such as ChatML's "user", starts a turn only after a special token.
    return {line for line in lines if re.search(r"\w", line) and not line.isalnum()}
