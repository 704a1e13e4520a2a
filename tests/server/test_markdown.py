"""Sanitized Markdown references no resource, as checked with a real renderer and HTML parser."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from selectolax.lexbor import LexborHTMLParser

from localthought.server.chat.content import MarkdownSanitizer, sanitize_markdown

UNSAFE_MARKDOWN = [
    "![a](x.png)",
    "![a][b]\n\n[b]: x.png",
    "![b]\n\n[b]: x.png",
    "<img src=x.png>",
    "<div>\n<IMG/src=x.png>",
    "> <img\n> src=x.png>",
    '<div title=">" style="background:url(x.png)">',
    "<style>@import 'x.css'</style>",
    "<video poster=x.png>",
    "```mermaid\nflowchart\nA@{ img: 'x.png' }\n```",
    "~~~ vega-lite\n{}\n~~~",
]
FRAGMENTS = [*UNSAFE_MARKDOWN, *"![]()<>=`~\\ \n", "img", " src", "=x", "```", "mermaid", "style", "a" * 79]


def is_loading_resource(markdown):
    page = LexborHTMLParser(MarkdownIt("commonmark").render(markdown))
    return bool(page.css("[src*=x], [style*=x], [poster], style, .language-mermaid, .language-vega-lite"))


@pytest.mark.parametrize("text", UNSAFE_MARKDOWN)
def test_sanitizer_disables_resource_loading(text):
    assert is_loading_resource(text) and not is_loading_resource(sanitize_markdown(text))


@settings(max_examples=400)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=8), st.integers(1, 9))
def test_incremental_sanitizer_matches_batch_for_any_chunk_size(fragments, chunk_size):
    text, sanitizer = "".join(fragments), MarkdownSanitizer()
    chunks = (text[start : start + chunk_size] for start in range(0, len(text), chunk_size))
    output = "".join(map(sanitizer.feed_chunk, chunks)) + sanitizer.flush_buffer()
    assert output == sanitize_markdown(text)
    assert not is_loading_resource(output)


def test_prose_and_common_code_are_unchanged():
    text = "Yes! [1] a < b, <a@b.example>, [link](x)\n```cpp\n#include <stdio.h>\nmap<int, int> m;\n```"
    assert sanitize_markdown(text) == text
