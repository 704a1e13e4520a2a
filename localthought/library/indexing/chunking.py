"""Splits documents into passages that follow their structure and fit the embedder's token limit."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby, repeat
from typing import NamedTuple

lazy from tokenizers import Tokenizer

from localthought.library.readers.document import Document, Heading, Page, Table, dehyphenate_document
from localthought.library.types import Passage
from localthought.text.sentences import split_spans

# Regardless of the embedder's limit, a passage must fit the reranker with a query, and several a prompt.
_MAX_PASSAGE_TOKENS = 384
# A tokenizer may map a blob of any length to one unknown token.
_MAX_CHARS_PER_TOKEN = 10
_MAX_HEADING_CHARS = 200
# Tokenizing uses about 100 bytes of memory per character.
_MAX_TOKENIZED_CHARS = 100_000


@dataclass
class _BlockGroup:
    """Consecutive blocks on the same page and under the same heading."""

    headings: list[Heading]
    page: int | None
    starts_section: bool
    leading_headings: list[Heading] = field(default_factory=list)
    """The headings that immediately precede `blocks`."""
    blocks: list[str | Table] = field(default_factory=list)


class _Fragment(NamedTuple):
    text: str
    token_count: int
    is_continuation: bool = False
    """Whether it is a later part of a split block, and therefore starts a passage."""


class Chunker:
    def __init__(self, tokenizer: Tokenizer, max_tokens: int) -> None:
        self._tokenizer = tokenizer
        self._max_tokens = min(max_tokens, _MAX_PASSAGE_TOKENS) - len(tokenizer.encode("").ids)

    def split_documents(self, documents: Sequence[Document]) -> Iterator[Passage]:
        section = -1
        for document_index, document in enumerate(documents):
            document = dehyphenate_document(document, self._is_single_token)
            title = document.title[:_MAX_HEADING_CHARS]
            for index, group in enumerate(_group_blocks(document)):
                section += group.starts_section or index == 0
                heading = " > ".join(heading.text for heading in group.headings)
                for text, text_to_embed in self._split_group(title, group):
                    yield Passage(document_index, section, title, heading, group.page, text, text_to_embed)

    def _split_group(self, title: str, group: _BlockGroup) -> Iterator[tuple[str, str]]:
        """Yield each passage's text, without and with its prefix."""
        labels = self._truncate_labels(title, [heading.text for heading in group.headings])
        budget = self._max_tokens - (self._count_tokens(_add_prefix(labels, "")) if labels else 0)
        leading_labels = [heading.text for heading in group.leading_headings]
        leading_text = "\n".join(leading_labels)
        # Reserve tokens for the leading headings, so that they do not form a passage by themselves.
        reserved_tokens = min(self._count_tokens(leading_text) + 1, budget // 3) if leading_text else 0
        fragments = list(self._split_text(leading_text, budget))
        for index, block in enumerate(group.blocks):
            fragments += self._split_block(block, budget if index else budget - reserved_tokens)
        for index, text in enumerate(_pack_fragments(fragments, budget, "\n\n")):
            prefix_labels = labels if index else [label for label in labels if label not in leading_labels]
            yield from self._enforce_limit(prefix_labels, text)

    def _truncate_labels(self, title: str, headings: list[str]) -> list[str]:
        """Fit the title and headings in a third of the token limit. Outer headings are dropped first."""
        labels = list(dict.fromkeys(label for label in (title, *headings) if label))
        while labels and self._count_tokens(_add_prefix(labels, "")) > self._max_tokens // 3:
            if len(labels) > 2:
                del labels[1]
            else:
                longest = max(labels, key=len)
                labels[labels.index(longest)] = longest[: len(longest) * 3 // 4].rstrip()
                labels = [label for label in labels if label]
        return labels

    def _split_block(self, block: str | Table, budget: int) -> Iterator[_Fragment]:
        """Return the fragments of `block`, each of at most `budget` tokens."""
        if isinstance(block, Table):
            parts = enumerate(self._split_table(block, budget))
            return (_Fragment(part, self._count_tokens(part), index > 0) for index, part in parts)
        return self._split_text(block, budget)

    def _split_text(self, text: str, budget: int) -> Iterator[_Fragment]:
        offset = 0
        while offset < len(text):
            window = text[offset : offset + _MAX_TOKENIZED_CHARS]
            starts = [start for start, _ in self._tokenizer.encode(window, add_special_tokens=False).offsets]
            spans = list(split_spans(window, starts, budget, budget * _MAX_CHARS_PER_TOKEN))
            if offset + len(window) < len(text):
                # The window ends at an arbitrary position, so its last span moves to the next window.
                spans.pop()
            for start, end, token_count in spans:
                if part := window[start:end].lstrip("\n" if offset + start == 0 else None).rstrip():
                    yield _Fragment(part, _adjust_token_count(part, token_count), offset + start > 0)
            offset += spans[-1][1]

    def _split_table(self, table: Table, budget: int) -> Iterator[str]:
        """Yield groups of rows, each under the caption and the header."""
        header = "\n".join(filter(None, (table.caption, _format_row(table.header))))
        row_budget = budget - self._count_tokens(header) - 1
        lines = [_Fragment(line, self._count_tokens(line)) for line in map(_format_row, table.rows)]
        row_fits = [line.token_count <= row_budget and row_budget >= budget // 3 for line in lines]
        if not any(row_fits):
            # Wide rows name only their non-empty columns, so the full header is emitted separately.
            yield from (fragment.text for fragment in self._split_text(header, budget))
        for fits, indexes in groupby(range(len(lines)), row_fits.__getitem__):
            if fits:
                rows = _attach_labels([(lines[i], table.rows[i]) for i in indexes], row_budget)
                yield from (
                    f"{header}\n{text}".lstrip("\n") for text in _pack_fragments(rows, row_budget, "\n")
                )
            else:
                for index in indexes:
                    yield from self._split_wide_row(table, table.rows[index], budget)

    def _split_wide_row(self, table: Table, row: list[str], budget: int) -> Iterator[str]:
        """Format a row that does not fit under its header as `column: value` lines."""
        pairs = zip(chain(table.header, repeat("")), row, strict=False)
        cells = [f"{name}: {cell}" if name else cell for name, cell in pairs if cell]
        prefix_lines = [table.caption] if 0 < self._count_tokens(table.caption) < budget // 3 else []
        # The first cell usually identifies the row, so every part repeats it.
        if table.header and len(cells) > 1 and self._count_tokens(cells[0]) < budget // 4:
            prefix_lines.append(cells.pop(0))
        prefix = "\n".join(prefix_lines)
        cell_budget = budget - self._count_tokens(prefix) - 1
        fragments = [fragment for cell in cells for fragment in self._split_text(cell, cell_budget)]
        return (f"{prefix}\n{part}".lstrip("\n") for part in _pack_fragments(fragments, cell_budget, "\n"))

    def _enforce_limit(self, labels: list[str], text: str) -> Iterator[tuple[str, str]]:
        """Recount the joined text: with some tokenizers it has more tokens than its fragments."""
        if not text.strip():
            return
        text_to_embed = _add_prefix(labels, text)
        if len(text) < 2 or self._count_tokens(text_to_embed) <= self._max_tokens:
            yield text, text_to_embed
        else:
            for start, end, _ in split_spans(text, [], self._max_tokens, len(text) * 2 // 3):
                yield from self._enforce_limit(labels, text[start:end].strip())

    def _is_single_token(self, word: str) -> bool:
        return len(self._tokenizer.encode(word, add_special_tokens=False)) == 1

    def _count_tokens(self, text: str) -> int:
        if len(text) > _MAX_TOKENIZED_CHARS:
            return _adjust_token_count(text, 0)  # The lower bound already exceeds any budget.
        return _adjust_token_count(text, len(self._tokenizer.encode(text, add_special_tokens=False)))


def _adjust_token_count(text: str, token_count: int) -> int:
    return max(token_count, math.ceil(len(text) / _MAX_CHARS_PER_TOKEN))


def _group_blocks(document: Document) -> Iterator[_BlockGroup]:
    group = _BlockGroup([], None, starts_section=True)
    for block in document.blocks:
        if isinstance(block, Page):
            if group.leading_headings or group.blocks:
                yield group
            # In a document without headings, each page is a section.
            group = _BlockGroup(group.headings, block.number, starts_section=not group.headings)
        elif isinstance(block, Heading) and len(block.text) <= _MAX_HEADING_CHARS:
            if group.blocks:
                yield group
                group = _BlockGroup(group.headings, group.page, starts_section=True)
            group.starts_section = True
            group.headings = [heading for heading in group.headings if heading.level < block.level]
            if block.text:
                group.headings.append(block)
                group.leading_headings.append(block)
        else:
            group.blocks.append(block.text if isinstance(block, Heading) else block)
    if group.leading_headings or group.blocks:
        yield group


def _pack_fragments(fragments: list[_Fragment], budget: int, separator: str) -> Iterator[str]:
    """Join consecutive fragments up to `budget` tokens, counting one token per `separator`."""
    texts: list[str] = []
    used_tokens = 0
    for text, token_count, is_continuation in fragments:
        if texts and (is_continuation or used_tokens + token_count > budget):
            yield separator.join(texts)
            texts, used_tokens = [], 0
        texts.append(text)
        used_tokens += token_count + 1
    if texts:
        yield separator.join(texts)


def _attach_labels(rows: list[tuple[_Fragment, list[str]]], budget: int) -> list[_Fragment]:
    """Join a row that only labels the rows below it, such as "Current assets", to the next row."""
    fragments: list[_Fragment] = []
    is_after_label = False
    for fragment, cells in rows:
        if is_after_label and (token_count := fragments[-1].token_count + fragment.token_count + 1) <= budget:
            fragments[-1] = _Fragment(f"{fragments[-1].text}\n{fragment.text}", token_count)
        else:
            fragments.append(fragment)
        is_after_label = len(cells) > 1 and not any(cells[1:])
    return fragments


def _format_row(cells: list[str]) -> str:
    return " | ".join(cells).rstrip(" |").lstrip()


def _add_prefix(labels: list[str], text: str) -> str:
    return f"{' > '.join(labels)}\n{text}" if labels else text
