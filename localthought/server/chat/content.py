"""Builds the content of a chat reply: the answer and its source list, as sanitized Markdown.

Sanitizing stops a client that renders Markdown from loading a resource named by a document or the model.
It inserts a space into each such construct, which hides no text and needs no detection of code spans.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from localthought.answer import Answer
from localthought.grounding.citations import Citation
from localthought.library import Hit
from localthought.text.normalize import replace_surrogates
from localthought.trace import Event

_RESOURCE_PATTERN = re.compile(
    r"""
    !(?=\[)                                         # an image
    | <(?=style|script) | <(?=[a-z])(?![^<>=\r\n]{0,80}>)  # a tag that may have attributes
    """,
    re.IGNORECASE | re.VERBOSE,
)
# Clients render these fenced blocks as diagrams, which can reference images or data files.
_DIAGRAM_FENCE_PATTERN = re.compile(r"((?:```|~~~)[ \t]*)(?=mermaid|vega|plantuml)", re.IGNORECASE)
_PARTIAL_MATCH_PATTERN = re.compile(r"(?:!|<[^<>=\r\n]{0,80}|(?<![`~])[`~]+[ \t]*[a-zA-Z]{0,7})\Z")
_SOURCES_HEADING = "**Sources**"
_SOURCES_PATTERN = re.compile(rf"^{re.escape(_SOURCES_HEADING)}\r?\n\r?\n- ", re.MULTILINE)
_MAX_LISTED_LOCATIONS = 8


def sanitize_markdown(text: str) -> str:
    return _DIAGRAM_FENCE_PATTERN.sub(r"\1text ", _RESOURCE_PATTERN.sub(r"\g<0> ", text))


class MarkdownSanitizer:
    """Incremental `sanitize_markdown`. Buffers a suffix that the next chunk could turn into a match."""

    def __init__(self) -> None:
        self._buffer = ""

    def feed_chunk(self, chunk: str) -> str:
        text = self._buffer + chunk
        partial_match = _PARTIAL_MATCH_PATTERN.search(text)
        end = partial_match.start() if partial_match else len(text)
        self._buffer = text[end:]
        return sanitize_markdown(text[:end])

    def flush_buffer(self) -> str:
        return sanitize_markdown(self._buffer)


def strip_sources(reply: str) -> str:
    """Remove the source list from an earlier reply. A model that saw it would imitate it."""
    starts = [match.start() for match in _SOURCES_PATTERN.finditer(reply)]
    return reply[: starts[-1]].rstrip() if starts else reply


def _format_sources(answer: Answer, notes: Sequence[str]) -> str:
    """Return the Markdown source list, or "" if no documents were used."""
    items = "\n".join(f"- {' '.join(item.split())}" for item in (*_iter_source_items(answer), *notes))
    return replace_surrogates(f"\n\n{_SOURCES_HEADING}\n\n{items}") if items else ""


def _iter_source_items(answer: Answer) -> Iterator[str]:
    if answer.selection:
        yield answer.selection.format_summary()
    for location, citations in groupby(answer.citations, _format_location):
        yield f"{location}: " + " ".join(f'"{citation.quote}"' for citation in citations)
    for sentence in answer.sentences:
        if sentence.supported is False:
            yield f'**Not supported** by the documents: "{sentence.text}"'
    if answer.passages and not answer.citations and not answer.abstained:
        locations = list(dict.fromkeys(map(_format_location, answer.passages)))
        omitted_count = len(locations) - _MAX_LISTED_LOCATIONS
        suffix = f"; and {omitted_count:,} more" if omitted_count > 0 else ""
        listing = "; ".join(locations[:_MAX_LISTED_LOCATIONS])
        yield f"No sentence of the documents supports this answer. The model read {listing}{suffix}."


def _format_location(source: Citation | Hit) -> str:
    page = f", page {source.page}" if source.page else ""
    return f"`{source.path}`{page}{source.format_mail_suffix()}"


class ContentBuilder:
    """Builds one choice's content. Streaming and non-streaming replies both use it, so they are identical.

    `stop_sequences` also apply to text that the model did not generate, because clients rely on that.
    """

    def __init__(self, stop_sequences: Sequence[str]) -> None:
        self._stop_sequences = stop_sequences
        self._sanitizer = MarkdownSanitizer()
        self._consumed_text = ""

    def process_event(self, event: Event) -> str:
        """Return the content that can be sent after `event`."""
        is_answer = event.type == "text" and event.node.kind == "answer"
        return self._sanitizer.feed_chunk(self._consume_text(event.node.text)) if is_answer else ""

    def finish_content(self, answer: Answer, notes: Sequence[str]) -> str:
        """Return all content that `process_event` has not returned."""
        remainder, sources = self._consume_text(answer.text), _format_sources(answer, notes)
        if not any(stop in sources for stop in self._stop_sequences):
            remainder += sources
        return self._sanitizer.feed_chunk(remainder) + self._sanitizer.flush_buffer()

    def _consume_text(self, text: str) -> str:
        """Return the unconsumed part of `text`, up to the first stop sequence."""
        text = text[: min((text.index(stop) for stop in self._stop_sequences if stop in text), default=None)]
        delta, self._consumed_text = text[len(self._consumed_text) :], text
        return delta
