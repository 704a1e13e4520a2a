"""Unicode normalization for extracted text, search and storage."""

import re
import unicodedata

_ANSI_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Control characters, soft hyphens, zero-width spaces, direction marks, surrogates and private-use icons.
_INVISIBLE = re.compile(
    "[\0-\x08\x0e-\x1f\x7f-\x9f\xad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ud800-\uf8ff\ufeff]"
)
_SPACES = re.compile("[\xa0\u2000-\u200a\u202f]")
_HYPHENS = re.compile("[\u2010\u2011]")
_LINE_BREAKS = re.compile("\r\n?|[\v\f\u2028\u2029]")
# Latin ligatures, Hebrew and Arabic presentation forms, and Kangxi radicals, which PDFs use for Han.
_PRESENTATION_FORMS = re.compile("[\u2f00-\u2fd5\ufb00-\ufdff\ufe70-\ufefc]+")

# TeX PDFs yield this character for the ff ligature if their font has no character map.
_UNMAPPED_FF = re.compile("(?<=[a-zA-Z])↵(?=[a-z])")
# Latin, Greek and Cyrillic accents, Hebrew and Arabic vowel marks, soft hyphens and invisible joiners.
_OPTIONAL_MARKS = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0640\u00ad\u200c\u200d]")


def clean_text(text: str) -> str:
    if text.isascii() and text.replace("\n", "").isprintable():
        return text
    text = _INVISIBLE.sub("", _ANSI_ESCAPE.sub("", text))
    text = _LINE_BREAKS.sub("\n", _HYPHENS.sub("-", _SPACES.sub(" ", text)))
    text = _PRESENTATION_FORMS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    return unicodedata.normalize("NFC", _UNMAPPED_FF.sub("ff", text))


def format_superscript(prefix: str, script: str) -> str:
    """Prefix digits with "^", so that 10⁶ does not become 106 and a footnote marker is a separate token."""
    is_attached = prefix[-1:].isalnum() or (prefix[-1:] in (".", ",") and prefix[-2:-1].isdigit())
    return f"^{script}" if is_attached and re.match(r"[-−+]?\d", script) else script


def format_strikethrough(text: str) -> str:
    """Wrap `text` in "~~", so that deleted text is not read as current."""
    return text.replace(text.strip(), f"~~{text.strip()}~~") if text.strip() else text


def fold_text(text: str) -> str:
    """Remove differences of case, accent and width. Stored keyword indexes depend on the exact output."""
    if text.isascii():
        return text.lower()
    unmarked = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", unmarked)


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which SQLite and the tokenizers reject."""
    return text.encode(errors="replace").decode()
