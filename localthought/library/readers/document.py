"""The output of every reader: documents, each a flat list of blocks in reading order."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from localthought.library.types import EMPTY_RECORD, DocumentRecord

LINE_END_HYPHEN = "\ufffe"
"""Marks a hyphen at the end of a PDF line. Chunking decides whether the joined word keeps it."""

_BROKEN_WORD = re.compile(rf"(-?)\b(\w+){LINE_END_HYPHEN}(?=(\w+))")
_WORD = re.compile(rf"[\w{LINE_END_HYPHEN}]+")
_COMPOUND_WORD = re.compile(r"\b(?=(\w+-\w+))")


@dataclass(frozen=True, slots=True)
class Heading:
    level: int
    """1 is the top level. A heading closes every open section of its level or deeper."""
    text: str


@dataclass(frozen=True, slots=True)
class Page:
    """The blocks that follow are on this page or slide."""

    number: int


@dataclass(frozen=True, slots=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    caption: str = ""
    """The line above the header, which often gives the year or the unit."""


type Block = str | Heading | Page | Table


@dataclass(slots=True)
class Document:
    title: str
    """Taken from the content, not the file name, so that renaming a file changes no passage."""
    blocks: list[Block]
    record: DocumentRecord = EMPTY_RECORD

    @classmethod
    def from_blocks(cls, blocks: list[Block], title: str = "") -> Self:
        """Default `title` to a leading heading, unless that is the first of several chapters."""
        if not title and blocks and isinstance(first := blocks[0], Heading):
            is_section = [isinstance(block, Heading) and block.level <= first.level for block in blocks[1:]]
            if not any(is_section) or is_section[0]:
                title = first.text
        return cls(title, blocks)

    def count_chars(self) -> int:
        return sum(len(get_block_text(block).strip()) for block in self.blocks)

    def map_text(self, transform: Callable[[str], str]) -> Document:
        """Return a copy with `transform` applied to each string. Drop the paragraphs that become empty."""
        blocks: list[Block] = []
        for block in self.blocks:
            match block:
                case str():
                    if (text := transform(block)).strip():
                        blocks.append(text)
                case Heading():
                    blocks.append(Heading(block.level, normalize_space(transform(block.text))))
                case Table():
                    header, *rows = ([transform(cell) for cell in row] for row in (block.header, *block.rows))
                    blocks.append(Table(header, rows, transform(block.caption)))
                case _:
                    blocks.append(block)
        record = self.record
        if record != EMPTY_RECORD:
            names = "author", "subject", "recipients", "message_id", "parent_id", "thread"
            values: dict[str, Any] = {key: transform(text) for key in names if (text := getattr(record, key))}
            record = replace(record, **values)
        return Document(normalize_space(transform(self.title)), blocks, record)


@dataclass
class ParseResult:
    """The result of parsing one file."""

    path: Path
    documents: list[Document] = field(default_factory=list)
    skip_reason: str | None = None
    """The reason why `documents` is empty."""
    warnings: list[str] = field(default_factory=list)
    """One message for each omitted part, with the reason."""
    used_ocr: bool = False
    """Whether installing Tesseract or changing its languages could change the result."""
    is_retryable: bool = False
    """Whether the failure may be transient, and not caused by the file's content."""


def get_block_text(block: Block) -> str:
    match block:
        case str():
            return block
        case Heading():
            return block.text
        case Table():
            return " ".join(cell for row in ([block.caption], block.header, *block.rows) for cell in row)
    return ""


def normalize_space(text: str) -> str:
    return " ".join(text.split())


def dehyphenate_document(document: Document, is_word: Callable[[str], bool]) -> Document:
    """Resolve line-end hyphens ("efficient", but "well-known") by the document's words, then by `is_word`."""
    texts = [get_block_text(block) for block in document.blocks]
    if not any(LINE_END_HYPHEN in text for text in texts):
        return document
    patterns = _WORD, _COMPOUND_WORD
    vocabulary = {word for text in texts for pattern in patterns for word in pattern.findall(text.lower())}

    def is_compound(left: str, right: str) -> bool:
        if (left + right).lower() in vocabulary:
            return False
        if f"{left}-{right}".lower() in vocabulary or not (left + right).isalpha():
            return True
        if right[0].isupper() != left[-1].isupper():
            return True
        # Syllables can be words by coincidence: short ones as in "sub-letting", long as in "frame-works".
        are_words = min(len(left), len(right)) > 3 and is_word(left) and is_word(right)
        return are_words and not any(is_word(left + right[:end]) for end in range(3, len(right) + 1))

    def join_word(match: re.Match[str]) -> str:
        leading_hyphen, left, right = match.groups()
        return leading_hyphen + left + ("-" if leading_hyphen or is_compound(left, right) else "")

    return document.map_text(lambda text: _BROKEN_WORD.sub(join_word, text).replace(LINE_END_HYPHEN, "-"))
