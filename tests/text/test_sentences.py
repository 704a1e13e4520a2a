import time

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from localthought.text.sentences import split_sentences, split_spans

TEXTS = st.lists(st.sampled_from([*'aB3. \n!"。|।؟」’,', "[1]", "ab", "No.", " | "]), max_size=40).map(
    "".join
)
SENTENCES = st.sampled_from(
    [
        "Dr. J. Grey signed on Oct. 3, at noon.",
        'She said "go."',
        "Is it late?",
        "租金很高，押金也高。",
        "किराया अधिक है।",
        "كم الإيجار؟",
    ]
)


def split_at_length(text, max_chars):
    return [text[start:end].strip() for start, end, _ in split_spans(text, [], 1, max_chars)]


@pytest.mark.parametrize(
    "expected",
    [
        ["Dr. J. Grey signed on Oct. 3 at No. 5.", "He left."],
        ["10. It wraps\nover a line.", "Two."],
        ["name | note", "ann | Left. Came back.", "bob | here"],
        ["The rent of the warehouse and of the yard behind it is reviewed on\n1 April 2027.", "- By index"],
        ["No.", "The tenant may not."],
    ],
)
def test_sentence_boundaries(expected):
    assert split_sentences("\n".join(expected)) == expected


@pytest.mark.parametrize("expected", [['उसने कहा "जाओ।"', "वह गया।"], ["كم الإيجار؟!", "ألف دينار."]])
def test_hindi_and_arabic_terminators_keep_closing_punctuation(expected):
    assert split_sentences(" ".join(expected)) == expected


@seed(0)
@given(TEXTS)
def test_sentences_are_substrings_that_cover_the_text(text):
    parts = split_sentences(text)
    assert all(part in text for part in parts)
    assert "".join("".join(parts).split()) == "".join(text.split())


@seed(0)
@given(TEXTS, st.integers(1, 3), st.integers(1, 10), st.integers(1, 30))
def test_spans_partition_the_text_within_both_limits(text, token_length, max_tokens, max_chars):
    token_starts = list(range(0, len(text), token_length))
    offset = 0
    for start, end, token_count in split_spans(text, token_starts, max_tokens, max_chars):
        assert offset == start < end <= start + max_chars
        assert token_count == sum(start <= token < end for token in token_starts) <= max_tokens
        offset = end
    assert offset == len(text)


@seed(0)
@given(st.lists(SENTENCES, max_size=30), st.integers(70, 200))
def test_spans_of_prose_end_at_sentence_boundaries(expected, max_chars):
    text = " ".join(expected)
    assert split_sentences(text) == expected
    assert [
        sentence for span in split_at_length(text, max_chars) for sentence in split_sentences(span)
    ] == expected


@pytest.mark.parametrize(
    "sentence", ["It grew, then fell.[12][13]", "He said, ‘go home.’", "他说，「走吧。」", "他说，“走吧。”"]
)
def test_span_keeps_trailing_footnote_markers_and_quotes(sentence):
    assert split_at_length(f"{sentence} {sentence}", 2 * len(sentence) - 1) == [sentence, sentence]


def test_log_is_split_at_line_breaks():
    lines = [f"INFO request {number}, status 200" for number in range(40)]
    lines[8] = "WARN disk full. Retrying"
    assert [line for span in split_at_length("\n".join(lines), 300) for line in span.split("\n")] == lines


@pytest.mark.parametrize("unit", ["a", " ", ".", "\n", "ab. ", "[1]", "’", "。」", "।!"], ids=ascii)
def test_splitting_repetitive_text_is_not_quadratic(unit):
    text = "ab." + unit * 100_000
    start = time.process_time()
    split_sentences(text)
    split_at_length(text, 1000)
    assert time.process_time() - start < 5
