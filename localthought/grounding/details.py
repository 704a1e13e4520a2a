"""What terms leave out and a fact still hangs on: units, signs, codes, duties, and who does what to whom."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from localthought.text.numbers import NUMBER, expand_dates_and_amounts, normalize_number
from localthought.text.terms import extract_term_set

_UNITS = {
    spelling: spellings[0]
    for spellings in map(str.split, (
        "$ dollar usd", "€ euro eur", "£ pound gbp lb", "¥ yen yuan", "chf franc", "% percent",
        "mg milligram", "g gram", "kg kilogram kilo", "ton tonne", "oz ounce",
        "mm millimetre millimeter", "cm centimetre centimeter", "metre meter", "km kilometre kilometer",
        "inch inche", "ft foot feet", "mile mi", "ml millilitre milliliter", "l litre liter", "gallon gal",
        "sec second", "min minute", "h hr hour", "day", "week", "month", "year", "am a.m", "pm p.m",
        "°c celsius", "°f fahrenheit", "w watt", "kw kilowatt", "mw megawatt", "v volt",
        "kb kilobyte", "mb megabyte", "gb gigabyte", "tb terabyte",
    ))
    for spelling in spellings
}  # fmt: skip
_QUANTITY = re.compile(
    rf"(?P<minus>(?<![^\s(])[-−])?(?:(?P<currency>[$€£¥]|USD|EUR|GBP|CHF) ?)?"
    rf"(?<![^\W\d_])(?P<number>{NUMBER})"
    r"(?:[ -]?(?:degrees )?(?P<unit>[%$€£]|[ap]\.m|°?[A-Za-z]+))?"
)
_LOSSES = extract_term_set(
    "minus negative fall drop decrease decline down lose loss deficit less lower zero credit"
)
_CODE = re.compile(r"\b([A-Z]+)-?(\d+)\b|\b0?(\d\d?:\d\d)\b")
_DUTY = re.compile(r"\b(?:must|shall|ha(?:s|ve) to|(?:required|obliged) to) (?!not\b|be\b)(\w+)")
_LEAVE = re.compile(r"\b(?:may|can) (\w+)")
_PARTY = r"(?:[Tt]he [a-z]+|[A-Z]\w+(?: [A-Z]\w+){0,3})"
_DEED = re.compile(rf"\b(?=({_PARTY}) ([a-z]+) ({_PARTY})\b)")
_MUTUAL = extract_term_set("marry meet date play face fight border join versus vs v")


class Quantity(NamedTuple):
    value: str
    unit: str | None
    is_negative: bool


def quantities(text: str) -> Iterator[Quantity]:
    for match in _QUANTITY.finditer(expand_dates_and_amounts(text)):
        unit = (match["currency"] or match["unit"] or "").lower().removesuffix("s")
        yield Quantity(normalize_number(match["number"]), _UNITS.get(unit), bool(match["minus"]))


def differs_in_detail(said: str, quoted: str) -> bool:
    """Only a detail that both give can differ."""
    checks = _changes_a_quantity, _changes_a_code, _makes_a_duty, _exchanges_parties
    return any(differs(said, quoted) for differs in checks)


def _changes_a_quantity(said: str, quoted: str) -> bool:
    read, may_word_the_sign = set(quantities(quoted)), bool(_LOSSES & extract_term_set(f"{said} {quoted}"))
    for value, unit, is_negative in set(quantities(said)):
        agreements = [
            (other.unit == unit or None in (other.unit, unit))
            and (other.is_negative == is_negative or may_word_the_sign)
            for other in read
            if other.value == value
        ]
        if agreements and not any(agreements):
            return True
    return False


def _changes_a_code(said: str, quoted: str) -> bool:
    """E4 for E3, or one time of day for another: as terms, their parts may well be found elsewhere."""
    read = set(_CODE.findall(quoted))
    return any(new[0] == old[0] for new in set(_CODE.findall(said)) - read for old in read)


def _makes_a_duty(said: str, quoted: str) -> bool:
    only_allowed = set(_LEAVE.findall(quoted)) - set(_DUTY.findall(quoted))
    return not only_allowed.isdisjoint(_DUTY.findall(said))


def _exchanges_parties(said: str, quoted: str) -> bool:
    read = _deeds(quoted)
    for doer, verb, other in _deeds(said):
        same = [(one, two) for one, deed, two in read if deed == verb]
        is_reversed = any(one & other and two & doer for one, two in same)
        if is_reversed and not any(one & doer and two & other for one, two in same):
            return True
    return False


def _deeds(text: str) -> list[tuple[set[str], ...]]:
    """Subject, verb and object, where they stand side by side."""
    found = (tuple(map(extract_term_set, parts)) for parts in _DEED.findall(text))
    return [deed for deed in found if deed[1] - _MUTUAL]
