"""Sentence boundaries, and the splitting of text into spans that fit a token limit."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator

# The leading character class lets the regex engine skip all other positions.
_SENTENCE_END = re.compile(
    r"""[.!?。！？।؟\n] (?:
        # ASCII terminators, except after a title, a month, a list number or an initial.
        (?<!\b[A-Z][a-z]\.) (?<!\b(?:Mrs|Jan|Feb|Aug|Sep|Oct|Nov|Dec)\.) (?<!^\d\d\.) (?<!^[ #][ #][ ]\d\.)
        (?: (?<=[^\s.]{2}[.!?]) | (?<=[ .]\d[.!?]) ) ["”')]? \s+ (?![a-z])
        | (?<=^No\.) [ ] (?=[A-Z])
        | (?<=[。！？]) | (?<=[।؟]) [!"”')»]*
        # Line breaks, except those that wrap a sentence.
        | (?<=\n) (?: (?<!.{60}[a-z,]\n) (?![a-z]) | (?=\s|[-*+•#]|\d+[.)][ ]|[^\n:]{1,30}:[ ]) )
    )""",
    re.MULTILINE | re.VERBOSE,
)
# Footnote markers and closing quotes that follow a terminator.
_ASCII_TRAILER = re.compile(r"""[.!?]["”)]*(?:['’\]]|\[\d+\])+(?=\s+[^\sa-z])""")
_CJK_TRAILER = re.compile("[。！？][」”]")
_TABLE_ROW = re.compile(r"^(.* \| .*|\|.*)$", re.MULTILINE)
_PARAGRAPH_END = re.compile(r"\n\s*\n")
_LINE_END = re.compile(r"\n")
_CLAUSE_END = re.compile(r"[,;:]\s|[，、；]")
_WHITESPACE = re.compile(r"\s")
# Below this ratio the text is code, a log or a list, and is split at line breaks.
_MIN_PROSE_SENTENCES_PER_LINE = 0.2


def split_sentences(text: str) -> list[str]:
    """Split `text` into sentences, which are exact substrings. A table row is one sentence."""
    parts = []
    for index, block in enumerate(_TABLE_ROW.split(text)):
        ends = [] if index % 2 else [match.end() for match in _SENTENCE_END.finditer(block)]
        parts += [block[start:end].strip() for start, end in zip([0, *ends], [*ends, None], strict=True)]
    return [part for part in parts if part]


def is_table_row(sentence: str) -> bool:
    return bool(_TABLE_ROW.fullmatch(sentence))


def split_spans(
    text: str, token_starts: list[int], max_tokens: int, max_chars: int
) -> Iterator[tuple[int, int, int]]:
    """Yield (start, end, token count) of spans of similar size. Greedy filling would leave a short tail."""
    text, start = _mask_trailers(text), 0
    while start < len(text):
        first_token = bisect_left(token_starts, start)
        remaining = len(token_starts) - first_token
        end = target = min(len(text), start + max_chars)
        if remaining > max_tokens:
            end = max(start + 1, min(end, token_starts[first_token + max_tokens]))
            target = token_starts[first_token + remaining // math.ceil(remaining / max_tokens)]
        if end < len(text):
            end = _choose_boundary(text, start + (end - start) // 3, target, end)
        yield start, end, bisect_left(token_starts, end) - first_token
        start = end


def _mask_trailers(text: str) -> str:
    """Rewrite "end.[3] Next" and "完。」" so that `_SENTENCE_END` includes the trailer. Offsets are kept."""
    text = _ASCII_TRAILER.sub(lambda match: match[0][0].ljust(len(match[0])), text)
    return _CJK_TRAILER.sub(lambda match: match[0][::-1], text)


def _choose_boundary(text: str, min_end: int, target: int, max_end: int) -> int:
    """Of the strongest kind of boundary in range, return the first from `target` on, or else the last."""

    def find_ends(pattern: re.Pattern[str], *, skip_line_breaks: bool = False) -> list[int]:
        matches = (match for match in pattern.finditer(text, min_end, max_end + 1) if match.end() <= max_end)
        return [match.end() for match in matches if not (skip_line_breaks and match[0] == "\n")]

    sentence_ends, line_ends = find_ends(_SENTENCE_END, skip_line_breaks=True), find_ends(_LINE_END)
    is_prose = len(sentence_ends) >= len(line_ends) * _MIN_PROSE_SENTENCES_PER_LINE
    ends = (
        find_ends(_PARAGRAPH_END)
        or (sentence_ends if is_prose else line_ends)
        or find_ends(_CLAUSE_END)
        or find_ends(_WHITESPACE)
        or [max_end]
    )
    return next((end for end in ends if end >= target), ends[-1])
