import pytest
from hypothesis import given
from hypothesis import strategies as st

from localthought.text.terms import extract_term_set


@pytest.mark.parametrize(
    "spellings",
    [
        [
            "£2,500,000",
            "£2.5m",
            "2.5 million",
            "2500000.00",
            "two million five hundred thousand",
            "250万",
            "二百五十万",
        ],
        ["21", "21st", "twenty-one", "Twenty first", "二十一", "２１"],
        ["305", "three hundred and five", "三百零五"],
        ["13 September 2024", "Sept. 13th, 2024", "2024-09-13", "13.09.2024", "9/13/2024"],
        ["the café's payments", "Cafe payment"],
    ],
)
def test_equivalent_notations_have_equal_terms(spellings):
    first, *others = map(extract_term_set, spellings)
    assert first
    assert others == [first] * len(others)


@given(st.integers(0, 10**40), st.integers(0, 10**40))
def test_numbers_match_only_if_equal(first, second):
    assert extract_term_set(f"{first:,}") == extract_term_set(str(first))
    assert (extract_term_set(str(first)) == extract_term_set(str(second))) == (first == second)
