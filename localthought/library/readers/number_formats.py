"""Apply a spreadsheet's number format to a cell's value."""

import datetime
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache
from typing import NamedTuple

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|general|[eE][-+]0+|.', re.IGNORECASE | re.DOTALL)
_CURRENCY = re.compile(r"\[\$([^\]-]*)")
_DIGIT_PLACEHOLDERS = ("0", "#", "?")
# A float has at most 309 integer digits, and a format at most 255 characters.
_ROUNDING = Context(prec=1000, rounding=ROUND_HALF_UP)


class _Section(NamedTuple):
    prefix: str
    pattern: str
    """The text from the first digit placeholder to the last, such as "#,##0.00"."""
    suffix: str
    exponent: int
    """The power of ten that scales the value: 2 for each percent sign, -3 for each trailing comma."""


def format_cell(value: object, number_format: str = "") -> str:
    """Return the value as the spreadsheet shows it, except that dates are ISO 8601."""
    match value:
        case bool():
            return str(value).upper()
        case datetime.datetime():
            return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
        case datetime.timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            text = f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}"
            return f"{text}:{seconds:02}" if seconds or "s" in number_format.lower() else text
        case int() | float():
            return _format_number(value, number_format)
    return str(value)


def _format_number(value: float, number_format: str) -> str:
    number = Decimal(str(value) if isinstance(value, int) else f"{value:.15g}")
    sections = _parse_format(number_format)
    # The sections are for positive values, negative values and zero.
    index = 1 if value < 0 else 2 if value == 0 else 0
    section = sections[index if index < len(sections) else 0] if sections else None
    if section is None or not number.is_finite() or not any(section[:3]):
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    digits = _format_digits(abs(number).scaleb(section.exponent), section.pattern)
    text = " ".join(f"{section.prefix}{digits}{section.suffix}".split())
    # Some formats mark a negative value only by its color.
    return f"-{text}" if value < 0 and (len(sections) == 1 or section == sections[0]) else text


def _format_digits(number: Decimal, pattern: str) -> str:
    if not pattern.strip("?"):
        return f"{number:.0f}" if pattern and number else ""
    if "e" in pattern.lower() or "/" in pattern:
        # "General", scientific notation and fractions keep all digits.
        return f"{float(number):.15g}"
    integer_pattern, _, fraction_pattern = pattern.partition(".")
    decimal_count = sum(map(fraction_pattern.count, _DIGIT_PLACEHOLDERS))
    rounded = _ROUNDING.quantize(number, Decimal(1).scaleb(-decimal_count))
    integer, _, fraction = f"{rounded:{',' * (',' in integer_pattern)}f}".partition(".")
    integer = integer.zfill(integer_pattern.count("0"))
    if "," not in integer_pattern:
        # Insert literals from the right, as in "000-0000".
        digits, parts = list(integer), []
        for char in reversed(integer_pattern):
            parts.append(char if char not in _DIGIT_PLACEHOLDERS else digits.pop() if digits else "")
        integer = "".join((*digits, *reversed(parts)))
    fraction = fraction.rstrip("0").ljust(fraction_pattern.count("0"), "0")
    return f"{integer}.{fraction}" if fraction else integer


@lru_cache(maxsize=256)
def _parse_format(number_format: str) -> tuple[_Section, ...]:
    """Return no sections for a format with conditions, which is not supported."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(number_format):
        if token.startswith(("[<", "[>", "[=")):
            return ()
        if token == ";":
            sections.append([])
        else:
            sections[-1].append("General" if token == "@" else token)
    return tuple(map(_parse_section, sections))


def _parse_section(tokens: list[str]) -> _Section:
    is_digit = [token in _DIGIT_PLACEHOLDERS or token[:2].lower() in ("ge", "e+", "e-") for token in tokens]
    if not any(is_digit):
        return _Section(_join_literals(tokens), "", "", 0)
    start, end = is_digit.index(True), len(tokens) - is_digit[::-1].index(True)
    start -= tokens[start - 1 : start] == ["."]
    exponent = 2 * tokens.count("%") - 3 * tokens[end:].count(",")
    suffix = [token for token in tokens[end:] if token != ","]
    return _Section(
        _join_literals(tokens[:start]), _join_literals(tokens[start:end]), _join_literals(suffix), exponent
    )


def _join_literals(tokens: list[str]) -> str:
    """Resolve quotes, escapes and currency codes. Drop colors and padding."""
    parts = []
    for token in tokens:
        if currency := _CURRENCY.match(token):
            parts.append(f" {currency[1]} " if currency[1].isalpha() else currency[1])
        elif token[0] not in "[_*":
            parts.append(token[1:] if token[0] == "\\" else token.strip('"'))
    return "".join(parts)
