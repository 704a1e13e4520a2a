"""Finds the days, months and years that a text names, as ranges of dates."""

import calendar
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from localthought.text.numbers import MONTHS, expand_dates_and_amounts

_MONTH = "|".join(MONTHS)
_DAY = r"[0-3]?\d"
_ORDINAL_SUFFIX = r"(?:st|nd|rd|th|\.)?"
_YEAR = r"(?:19|20)\d\d"
_PERIOD = re.compile(
    rf"(?<![\w./-])(?:(?:(?P<day>{_DAY}){_ORDINAL_SUFFIX}(?: of |[ -]))?(?P<month>{_MONTH})"
    rf"(?: (?:the )?(?P<late_day>{_DAY}){_ORDINAL_SUFFIX}(?![\w:]))?(?:(?:,? | of |-)(?P<year>{_YEAR}))?"
    rf"|(?:Q(?P<quarter>[1-4]) (?:of )?)?(?P<only_year>{_YEAR}))(?![\w/-]|\.\d)"
)
_MONTH_NAME = re.compile(rf"\b(?:{_MONTH}|{'|'.join(name[:3] for name in MONTHS)}|Sept)\b", re.IGNORECASE)
_NUMBER_BEFORE = re.compile(rf"\d{_ORDINAL_SUFFIX}(?: of |[ -])$")
# 2031/07/04, 2031-07, 2031年7月4日 and 2031년 7월.
_YEAR_FIRST = re.compile(
    rf"(?<![\d./-])(?<![a-zA-Z])({_YEAR})(?:[-/]|\.(?=\d+\.\d)|[年년] ?)(1[0-2]|0?[1-9])(?!\d)"
    rf"(?:(?:[-/.]|[月월] ?)({_DAY})(?!\d)[日일]?|[月월])?"
)
# 07/2031, 4/7/2031 and 4/7/31.
_YEAR_LAST = re.compile(
    rf"(?<![\w./-])(?:({_DAY})[-/])?({_DAY})[-/]({_YEAR}|(?<=/\d/)\d\d|(?<=/\d\d/)\d\d)\b"
)
# "3 to 9 May", whose first day has no month.
_DAY_RANGE = re.compile(
    rf"(?<![\w:./-])({_DAY}){_ORDINAL_SUFFIX}( and | to | ?[-–] ?)({_DAY}){_ORDINAL_SUFFIX} ({_MONTH})\b"
)
_OPERATOR = re.compile(r"\b(before|until|since|after) (?:the )?$")


class Period(NamedTuple):
    first_day: date
    last_day: date


class DateMention(NamedTuple):
    prefix: str
    """The text between the previous mention and this one."""
    year: int | None
    months: range
    day: int | None
    is_ambiguous: bool
    """Whether the day and the month may be swapped, as in 4/7/2031."""

    def get_periods(self, default_year: int) -> list[Period]:
        """Return one period for each valid reading."""
        year, first_month, last_month = self.year or default_year, self.months[0], self.months[-1]
        if self.day is None:
            last_day = date(year, last_month, calendar.monthrange(year, last_month)[1])
            return [Period(date(year, first_month, 1), last_day)]
        periods = []
        for month, day in [(first_month, self.day), (self.day, first_month)][: 1 + self.is_ambiguous]:
            with suppress(ValueError):
                periods.append(Period(date(year, month, day), date(year, month, day)))
        return periods


def find_date_mentions(text: str) -> Iterator[DateMention]:
    text = _YEAR_FIRST.sub(lambda match: _format_date(match[3], match[2], match[1]), " ".join(text.split()))
    ambiguous_dates = set()
    for first, second, year in _YEAR_LAST.findall(text):
        if first and int(first) != int(second) and max(int(first), int(second)) <= len(MONTHS):
            ambiguous_dates.add(_format_date(first, second, year).strip())
    text = _YEAR_LAST.sub(lambda match: _format_date(*match.groups()), text)
    text = " ".join(expand_dates_and_amounts(_MONTH_NAME.sub(_capitalize_month, text)).split())
    text = _DAY_RANGE.sub(lambda days: f"{days[1]} {days[4]} {days[2].strip()} {days[3]} {days[4]}", text)
    previous_end = 0
    for match in _PERIOD.finditer(text):
        day, year = match["day"] or match["late_day"], match["year"] or match["only_year"]
        if match["month"] == "May" and not (day or year or match.start()):
            continue  # The modal verb, at the start of a question.
        if match["month"]:
            months = range(month := MONTHS.index(match["month"]) + 1, month + 1)
        else:
            months = (
                range(3 * int(quarter) - 2, 3 * int(quarter) + 1)
                if (quarter := match["quarter"])
                else range(1, 13)
            )
        prefix, previous_end = text[previous_end : match.start()], match.end()
        yield DateMention(
            prefix,
            int(year) if year else None,
            months,
            int(day) if day else None,
            match[0] in ambiguous_dates,
        )


def find_day(text: str) -> date | None:
    """Return the first complete date in `text`, unless it is ambiguous."""
    for mention in find_date_mentions(text):
        if mention.year and mention.day and len(periods := mention.get_periods(mention.year)) == 1:
            return periods[0].first_day
    return None


def find_periods(text: str, default_years: range) -> list[Period]:
    """Return the periods that `text` names. A date without a year is in each of `default_years`."""
    mentions = list(find_date_mentions(text))
    stated_year = next((mention.year for mention in mentions if mention.year), None)
    periods: list[Period] = []
    for year in [stated_year] if stated_year else default_years:
        previous: list[Period] = []
        for mention in mentions:
            current, operator = mention.get_periods(year), _OPERATOR.search(mention.prefix.lower())
            if previous and current and _is_range_end(mention, mentions):
                del periods[-len(previous) :]
                end = _apply_operator(operator[1], current[0]) if operator else current[0]
                current = [_join_periods(previous[0], end)]
            elif operator and current and (stated_year or year == default_years[-1]):
                current = [_apply_operator(operator[1], current[0])]
            elif operator:
                current = []
            periods += current
            previous = current
    return periods


def parse_timestamp(iso_date: str | None) -> datetime:
    """Return a sort key. A time without an offset is UTC, and a missing or invalid one sorts first."""
    try:
        timestamp = datetime.fromisoformat(iso_date or "")
    except ValueError:
        timestamp = datetime.min
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def format_timestamp(iso_date: str | None) -> str:
    """Return a form such as "3 March 2031 09:00", in the author's time zone, or "" if there is no date."""
    timestamp = parse_timestamp(iso_date)
    if not iso_date or timestamp.year == datetime.min.year:
        return ""
    return f"{timestamp.day} {MONTHS[timestamp.month - 1]} {timestamp.year}" + f" {timestamp:%H:%M}" * (
        "T" in iso_date
    )


def _is_range_end(mention: DateMention, mentions: list[DateMention]) -> bool:
    connector = mention.prefix.strip().lower()
    if connector in ("and", "and before"):
        return connector != "and" or mentions[mentions.index(mention) - 1].prefix.lower().rstrip().endswith(
            "between"
        )
    return connector in ("to", "until", "through", "-", "–")


def _join_periods(start: Period, end: Period) -> Period:
    """A start without a year may be in the previous one, as in "November to February 2031"."""
    if start.first_day > end.last_day:
        return Period(start.first_day - timedelta(days=365), end.last_day)
    return Period(start.first_day, end.last_day)


def _apply_operator(operator: str, period: Period) -> Period:
    return {
        "before": Period(date.min, period.first_day - timedelta(days=1)),
        "until": Period(date.min, period.last_day),
        "since": Period(period.first_day, date.max),
        "after": Period(period.last_day + timedelta(days=1), date.max),
    }[operator]


def _capitalize_month(match: re.Match[str]) -> str:
    """Without an adjacent number, "may", "march" and abbreviations such as "Jan" are not months."""
    word, text = match[0], match.string
    has_number = _NUMBER_BEFORE.search(text[max(0, match.start() - 8) : match.start()]) or re.match(
        r"[.,]?[ -]\d", text[match.end() : match.end() + 3]
    )
    if has_number or (word.capitalize() in MONTHS and word not in ("may", "march")):
        return word.capitalize()
    return word.lower()


def _format_date(day: str | None, month: str, year: str) -> str:
    if day and int(month) > len(MONTHS):
        day, month = month, day
    if not 0 < int(month) <= len(MONTHS):
        return " "
    if len(year) == 2:
        year = f"{19 if year >= '69' else 20}{year}"  # The rule of POSIX strptime.
    return f" {day or ''} {MONTHS[int(month) - 1]} {year} "
