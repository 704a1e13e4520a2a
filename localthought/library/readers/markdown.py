"""Markdown and Jupyter notebooks."""

import json
import re

from markdown_it import MarkdownIt
from markdown_it.common.html_blocks import block_names
from markdown_it.token import Token

from localthought.library.readers.document import Block, Document
from localthought.library.readers.parse_context import ParseContext
from localthought.library.readers.text import decode_text, split_paragraphs
from localthought.library.readers.web import parse_html
from localthought.text.normalize import clean_text

_MAX_NESTING_DEPTH = 100
# The reference rule would drop footnotes, and lines such as "[Status]: approved".
_PARSER = MarkdownIt("commonmark", {"breaks": True, "maxNesting": _MAX_NESTING_DEPTH})
_PARSER.enable("table").disable("reference")
_FRONT_MATTER = re.compile(r"---\n(\w[\w -]*:.*?)\n(?:---|\.\.\.)(?:\n|$)", re.DOTALL)
_TITLE_FIELD = re.compile(r"^title: *(.+)", re.MULTILINE)
_TAG_NAME = re.compile(r"\s*</?([a-zA-Z][\w-]*)")
_INLINE_TAGS = "a abbr b br code del em font i img ins kbd mark pre s small span strong sub sup u"
_LIKELY_PLACEHOLDERS = {"title", "base", "link", "param", "option", "dir", "address"}
_MARKUP_TAGS = {*block_names, *_INLINE_TAGS.split()} - _LIKELY_PLACEHOLDERS
_MAX_LINK_URLS = 2


def read_markdown(data: bytes, context: ParseContext) -> list[Document]:
    source = "\n".join(line.rstrip() for line in clean_text(decode_text(data)).splitlines())
    if front_matter := _FRONT_MATTER.match(source):
        title = field[1].strip("\"' ") if (field := _TITLE_FIELD.search(front_matter[1])) else ""
        document = Document.from_blocks(_parse_markdown(source[front_matter.end() :]), title)
        document.blocks.insert(0, front_matter[1])
        return [document]
    return [Document.from_blocks(_parse_markdown(source))]


def read_notebook(data: bytes, context: ParseContext) -> list[Document]:
    blocks: list[Block] = []
    for cell in json.loads(decode_text(data))["cells"]:
        source = "".join(cell.get("source", ""))
        blocks += _parse_markdown(source) if cell["cell_type"] == "markdown" else split_paragraphs(source)
        for output in cell.get("outputs", []):
            output_lines = output.get("text") or output.get("data", {}).get("text/plain", "")
            blocks += split_paragraphs("".join(output_lines))
    return [Document.from_blocks(blocks)]


def _parse_markdown(source: str) -> list[Block]:
    tokens = _PARSER.parse(source)
    if any(token.level >= _MAX_NESTING_DEPTH - 1 for token in tokens):
        # The parser drops content below maxNesting, and within a list all content after it.
        return split_paragraphs(source)
    for token in tokens:
        _keep_placeholder(token)
        if token.children:
            for child in token.children:
                _keep_placeholder(child)
            _keep_intraword_asterisks(token.children)
            _keep_underscores(token.children)
            token.children += _make_url_tokens(token.children)
    return parse_html(_PARSER.renderer.render(tokens, _PARSER.options, {}))


def _keep_placeholder(token: Token) -> None:
    """Treat unknown tags as text, as in `ssh <host>` or `List<String>`."""
    if token.type in ("html_inline", "html_block"):
        tag = _TAG_NAME.match(token.content)
        if tag and tag[1].lower() not in _MARKUP_TAGS:
            token.type = "code_block" if token.type == "html_block" else "text"


def _keep_intraword_asterisks(inline: list[Token]) -> None:
    """CommonMark reads 2*3*4 as emphasis, which would leave 234."""
    for before, marker, after in zip(inline, inline[1:], inline[2:], strict=False):
        neighbors = before.content[-1:], after.content[:1]
        if marker.markup == "*" and all(char.isascii() and char.isalnum() for char in neighbors):
            marker.type, marker.content = "text", "*"


def _keep_underscores(inline: list[Token]) -> None:
    """CommonMark reads __init__.py as bold."""
    for token in inline:
        if token.markup == "__":
            token.type, token.content = "text", "__"


def _make_url_tokens(inline: list[Token]) -> list[Token]:
    """Return URLs to append to a paragraph, where they split no sentence. Many would dilute its text."""
    text = "".join(token.content for token in inline)
    urls = [str(token.attrs["href"]) for token in inline if token.type == "link_open"]
    if len(urls) > _MAX_LINK_URLS:
        return []
    return [Token("text", "", 0, content=f" ({url})") for url in urls if "://" in url and url not in text]
