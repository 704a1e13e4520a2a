import sys

import pytest

from localthought.text.scripts import UNSPACED_RUN, WORD, is_latin
from localthought.text.terms import extract_term_set


def test_unspaced_ranges_match_stored_keyword_indexes():
    all_characters = "".join(map(chr, range(sys.maxunicode + 1)))
    assert [(match.start(), match.end() - 1) for match in UNSPACED_RUN.finditer(all_characters)] == [
        (0x0E00, 0x0EFF),
        (0x1000, 0x109F),
        (0x1780, 0x17D3),
        (0x3005, 0x3005),
        (0x3041, 0x30FA),
        (0x30FC, 0x30FF),
        (0x3400, 0x9FFF),
        (0xAC00, 0xD7A3),
        (0x20000, 0x323AF),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("rent_2024 is due", ["rent_2024", "is", "due"]),
        ("二〇〇八年GDP", ["二", "〇", "〇", "八", "年", "GDP"]),
        ("서울은", ["서", "울", "은"]),
        ("ქირის თანხა", ["ქირის", "თანხა"]),
        ("የቤት ኪራይ", ["የቤት", "ኪራይ"]),
    ],
)
def test_word_pattern_splits_only_unspaced_scripts_into_characters(text, expected):
    assert WORD.findall(text) == expected


def test_is_latin_counts_a_georgian_word_once():
    assert is_latin("Where is თბილისი?")
    assert not is_latin("GDP是多少")


@pytest.mark.parametrize(
    ("word", "sentence"),
    [("租金", "仓库租金很高"), ("ລາວ", "ປະເທດລາວ"), ("នគរ", "មហានគរ"), ("𠮷田", "𠮷田商店")],
)
def test_terms_of_a_word_occur_in_an_unspaced_sentence(word, sentence):
    assert set() < extract_term_set(word) < extract_term_set(sentence)


def test_hangul_terms_are_whole_words():
    assert extract_term_set("창고 임대료") == {"창고", "임대료"}
