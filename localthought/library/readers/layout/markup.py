"""Convert the text of the parser's blocks, which is Markdown, to the text that the page shows."""

import re
from itertools import pairwise

from liteparse import LayoutBlock, LayoutCell, ParsedPage
lazy from pylatexenc.latex2text import LatexNodes2Text

from localthought.library.readers.document import LINE_END_HYPHEN, normalize_space
from localthought.text.normalize import format_superscript

# A LaTeX command, subscript or superscript distinguishes a formula from two currency amounts.
_FORMULA = re.compile(r"\$((?=[^$]*?(?:(?<!\\)\\[a-zA-Z]|(?<!\\)[_^]\{))[^$]+)\$")
_SUPERSCRIPT = re.compile(r"<sup>(.*?)</sup>")
_ESCAPE_OR_EMPHASIS = re.compile(r"\\([\\*_])|\*")
_ADDED_MARKUP = ("<u>", "</u>", "<sub>", "</sub>", "`")
_HYPHENATED_WORD = re.compile(r"(\w+)-$")
_WORD = re.compile(r"\w+")


def get_paragraph_text(block: LayoutBlock, page: ParsedPage) -> str:
    if block.lines:
        return "\n".join(block.lines)
    lines = [page.text_items[index].text.strip() for index in block.text_item_indices]
    text = block.text or ""
    text = _mark_hyphens(text if block.kind == "heading" else _strip_markup(text, lines), lines)
    return f"{block.marker if block.ordered else '-'} {text}" if block.kind == "list_item" else text


def get_cell_text(cell: LayoutCell, page: ParsedPage) -> str:
    """Remove only added underline tags: the parser does not escape `*` or `_` in cells."""
    has_literal_tag = any("u>" in page.text_items[index].text for index in cell.text_item_indices)
    return normalize_space(render_formulas(cell.text if has_literal_tag else re.sub("</?u>", "", cell.text)))


def has_formula(text: str) -> bool:
    return "$" in text and bool(_FORMULA.search(text))


def render_formulas(text: str) -> str:
    """Replace the LaTeX that the parser generates for formulas with plain text."""
    return _FORMULA.sub(lambda match: LatexNodes2Text().latex_to_text(match[1]), text)


def _strip_markup(text: str, lines: list[str]) -> str:
    """Remove markup that the parser added. Markup that also occurs in the source `lines` is kept."""
    source_text = " ".join(lines)
    text = _FORMULA.sub(lambda match: re.sub(r"[\\*]", r"\\\g<0>", render_formulas(match[0])), text)
    for markup in _ADDED_MARKUP:
        if markup not in source_text:
            text = text.replace(markup, "")
    text = _ESCAPE_OR_EMPHASIS.sub(lambda match: match[1] or "", text)
    if "<sup>" not in source_text:
        return _SUPERSCRIPT.sub(lambda match: format_superscript(text[: match.start()], match[1]), text)
    return text


def _mark_hyphens(text: str, lines: list[str]) -> str:
    """Mark line-end hyphens, all of which the parser drops, including the one in "well-known"."""
    for line, next_line in pairwise(lines):
        if (left := _HYPHENATED_WORD.search(line[-40:])) and (right := _WORD.match(next_line)):
            pattern = rf"(?<!\w){left[1]}(?:- )?{right[0]}(?!\w)"
            text = re.sub(pattern, f"{left[1]}{LINE_END_HYPHEN}{right[0]}", text, count=1)
    return text
