"""Parses the manual's Markdown pages."""

import re
import shlex
from itertools import pairwise, takewhile
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]

_COMMAND_PATTERN = re.compile(
    r"(?:^|\| )(?:[A-Z_]+=\S+ )*(?:localthought|python3 scripts/run\.py) (.*)", re.MULTILINE
)
_SHELL_OPERATORS = {"|", "<", ">", "&", "&&"}


def parse_tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def get_code_blocks(page, *languages):
    return [
        token.content for token in parse_tokens(page) if token.type == "fence" and token.info in languages
    ]


def get_links(page):
    inline = (child for token in parse_tokens(page) for child in token.children or ())
    return [target for child in inline if (target := child.attrGet("href") or child.attrGet("src"))]


def get_anchors(page):
    """Return the anchors that GitHub generates from the headings."""
    headings = (
        title.content for token, title in pairwise(parse_tokens(page)) if token.type == "heading_open"
    )
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def get_commands(page):
    """Yield the arguments of each localthought command in the shell examples."""
    script = "".join(get_code_blocks(page, "sh", "console")).replace("\\\n", " ")
    for line in _COMMAND_PATTERN.findall(re.sub(r"(?m)^\$ ", "", script)):
        yield list(takewhile(lambda word: word not in _SHELL_OPERATORS, shlex.split(line, comments=True)))
