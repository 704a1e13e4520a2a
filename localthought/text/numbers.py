"""Canonical forms of numbers and dates, so that "£2.5m" matches "£2,500,000"."""

import re
from decimal import Decimal

MONTHS = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip

_BELOW_20 = """
    zero one two three four five six seven eight nine
    ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen
"""
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORD_VALUES = (
    {word: value for value, word in enumerate(_BELOW_20.split())}
    | {word: value for value, word in enumerate(_ORDINALS.split(), 1)}
    | {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
)
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SHORT_SCALES = {"k": "thousand", "m": "million", "bn": "billion"}
_HAN_DIGITS = {digit: value for value, digit in enumerate("零一二三四五六七八九")} | {"两": 2}
_HAN_SCALES = {"十": 10, "百": 100, "千": 10**3, "万": 10**4, "亿": 10**8}

_DIGITS = r"\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)*"
_SCALE = rf"(?:{'|'.join(_SCALES)})\b"
_BELOW_100 = rf"(?:(?:{_TENS.replace(' ', '|')})[- ])?(?:{'|'.join(_WORD_VALUES)})\b"
NUMBER = (
    rf"(?:{_DIGITS})(?:(?:st|nd|rd|th)\b|(?i:\s{_SCALE})|\s?[百千万亿]+)?"
    rf"|(?i:{_BELOW_100}(?:\s{_SCALE}(?:\s(?:and\s)?{_BELOW_100})?)*)"
    rf"|[{''.join(_HAN_DIGITS)}十][{''.join(_HAN_DIGITS | _HAN_SCALES)}]{{0,40}}"
)

_NUMBER_TOKEN = re.compile(rf"{_DIGITS}|[a-z]+|\w")
_SHORT_AMOUNT = re.compile(r"([$£€¥][\d.,]+)(k|m|bn)\b", re.IGNORECASE)
_ISO_DATE = re.compile(r"(?<![\w.-])(?P<year>\d{4})-(?P<month>0[1-9]|1[0-2])-(?P<day>[0-3]\d)(?![\d-])")
_NUMERIC_DATE = re.compile(r"(?<![\w./])(?P<day>[0-3]?\d)[./](?P<month>[0-3]?\d)[./](?P<year>\d{4})\b")
_SHORT_MONTH = re.compile(r"\b(Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sep|Oct|Nov|Dec)t?\b\.?")
_EUROPEAN_AMOUNT = re.compile(
    r"(?<![\d.,])\d{1,3}(?:[. \xa0\u202f]\d{3}){0,4}(?:,\d\d?)?(?=\s?(?:€|(?i:eur(?:os?)?|chf)\b))"
)
_CHINESE_MONTH = re.compile(r"(?<!\d)(1[0-2]|[1-9])\s?月")


def expand_dates_and_amounts(text: str) -> str:
    """Write months as full names, and expand amounts such as "$3bn"."""
    text = _SHORT_AMOUNT.sub(lambda match: f"{match[1]} {_SHORT_SCALES[match[2].lower()]}", text)
    text = _SHORT_MONTH.sub(lambda match: next(name for name in MONTHS if name.startswith(match[1])), text)
    text = _CHINESE_MONTH.sub(lambda match: f" {MONTHS[int(match[1]) - 1]} ", text)
    return _NUMERIC_DATE.sub(_format_date, _ISO_DATE.sub(_format_date, text))


def normalize_european_amounts(text: str) -> str:
    """Convert "1.250,50 €" to "1250.50 €". Only the currency shows that "." is a thousands separator."""
    return _EUROPEAN_AMOUNT.sub(lambda match: re.sub(r"[^\d,]", "", match[0]).replace(",", "."), text)


def normalize_number(number: str) -> str:
    """Convert a match of NUMBER to a decimal string. A version such as 2.4.1 is returned unchanged."""
    if number.count(".") > 1:
        return number
    amounts: list[Decimal] = []
    for token in _NUMBER_TOKEN.findall(number.casefold()):
        if scale := _SCALES.get(token) or _HAN_SCALES.get(token):
            scaled = sum(amount for amount in amounts if amount < scale) or 1
            amounts = [*(amount for amount in amounts if amount >= scale), Decimal(scaled * scale)]
        elif token[0].isdecimal():
            amounts.append(Decimal(token.replace(",", "")))
        else:
            amounts.append(Decimal(_WORD_VALUES.get(token) or _HAN_DIGITS.get(token, 0)))
    digits = f"{sum(amounts[1:], amounts[0]):f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _format_date(date: re.Match[str]) -> str:
    day, month = int(date["day"]), int(date["month"])
    if month > len(MONTHS):
        day, month = month, day
    return f"{day} {MONTHS[month - 1]} {date['year']}" if 0 < month <= len(MONTHS) else date[0]
