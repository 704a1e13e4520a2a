import random
from datetime import date, timedelta

import pytest

from localthought.text.periods import find_day, find_periods


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *(
            (text, ["2031-07-01 2031-07-31"])
            for text in ("in July 2031?", "jul. 2031", "07/2031", "2031-07", "2031年7月的", "July of 2031")
        ),
        *(
            (text, ["2031-07-14 2031-07-14"])
            for text in (
                "on July 14th, 2031",
                "the 14th of july 2031",
                "14-Jul-2031",
                "7/14/31",
                "2031/7/14",
                "在2031年7月14日",
            )
        ),
        ("4/7/2031", ["2031-07-04 2031-07-04", "2031-04-07 2031-04-07"]),
        ("in May", ["2030-05-01 2030-05-31", "2031-05-01 2031-05-31"]),
        ("Q3 2031", ["2031-07-01 2031-09-30"]),
        ("in 2031", ["2031-01-01 2031-12-31"]),
        ("from May to July 2031", ["2031-05-01 2031-07-31"]),
        ("between 3 May and 4 June 2031", ["2031-05-03 2031-06-04"]),
        ("between 3 and 9 May 2031", ["2031-05-03 2031-05-09"]),
        ("in May and July 2031", ["2031-05-01 2031-05-31", "2031-07-01 2031-07-31"]),
        ("from November to February 2031", ["2030-11-01 2031-02-28"]),
        ("since March", ["2031-03-01 9999-12-31"]),
        ("before 2031-03-02", ["0001-01-01 2031-03-01"]),
        ("after 1 May and before 9 May 2031", ["2031-05-02 2031-05-08"]),
        *(
            (text, [])
            for text in (
                "May I march?",
                "What did Jan say?",
                "INV-2031-07",
                "version 1.2031",
                "31 February 2031",
                "20310",
            )
        ),
    ],
)
def test_periods_are_found_in_common_spellings(text, expected):
    assert [f"{first} {last}" for first, last in find_periods(text, range(2030, 2032))] == expected


@pytest.mark.parametrize(
    "pattern", ["%Y-%m-%d", "%d %B %Y", "%b %d, %Y", "%A, %B %d, %Y 9:00 AM", "%d.%m.%Y", "%Y年%m月%d日"]
)
def test_every_day_round_trips(pattern):
    rng = random.Random(pattern)
    for day in (date(1990, 1, 1) + timedelta(rng.randrange(20_000)) for _ in range(100)):
        assert find_day(f"On {day.strftime(pattern)}, Orla wrote:") == day
