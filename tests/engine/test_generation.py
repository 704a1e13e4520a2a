"""Token sampling, and incremental decoding of a reply's text."""

import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from localthought.engine.generation import ReplyDecoder, Sampler
from localthought.engine.markers import ReasoningTags
from localthought.engine.protocol import SamplingParams
from localthought.errors import ModelError, UsageError

LOGITS = np.log(np.array([0.1, 0.6, 0.01, 0.29], np.float32))
TAGS = ReasoningTags("<think>", "</think>")
FRAGMENTS = st.sampled_from(
    ["a", "b", " ", "\n", "é", "語", "🙂", "<", "<think>", "</think>", "</", "END", "EN"]
)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 1e-9}, [0, 1, 0, 0]),
        ({"temperature": 1, "min_p": 0}, [0.1, 0.6, 0.01, 0.29]),
        ({"temperature": 0.5, "min_p": 0}, [0.022, 0.793, 0, 0.185]),
        ({"temperature": 1, "min_p": 0.1}, [0.101, 0.606, 0, 0.293]),
        ({"temperature": 1, "top_p": 0.7}, [0, 0.674, 0, 0.326]),
    ],
)
def test_sampled_tokens_have_expected_distribution(options, expected):
    sampler = Sampler(SamplingParams(1, **options))
    counts = Counter(sampler.sample(LOGITS) for _ in range(10_000))
    assert [counts[token] / 10_000 for token in range(4)] == pytest.approx(expected, abs=0.012)
    assert (counts[2] > 50) == (expected[2] > 0)


def test_non_finite_logits_raise():
    with pytest.raises(ModelError, match="NaN or infinite"):
        Sampler(SamplingParams(1)).sample(np.array([0, np.nan], np.float32))


@pytest.mark.parametrize(
    "options", [{"max_tokens": 0}, {"temperature": -1}, {"top_p": 0}, {"stop": [""]}, {"stop": "end"}]
)
def test_invalid_sampling_params_are_rejected(options):
    [name] = options
    with pytest.raises(UsageError, match=f"{name} must be .*, got "):
        SamplingParams(**{"max_tokens": 1} | options)


@given(
    st.lists(FRAGMENTS, max_size=20).map("".join),
    st.lists(st.sampled_from(["END", "\n\n", "語🙂"])),
    st.data(),
)
def test_chunks_concatenate_to_visible_text_for_any_byte_split(text, stop_strings, data):
    decoder, remainder, chunks = ReplyDecoder(stop_strings, TAGS, is_continuation=False), text.encode(), []
    while remainder and not decoder.is_stopped:
        size = data.draw(st.integers(1, 6))
        chunks.append(decoder.decode_bytes(remainder[:size]))
        remainder = remainder[size:]
    chunks.append(decoder.flush())

    expected = re.sub(r"<think>.*?(</think>|\Z)", "", text, flags=re.DOTALL).lstrip()
    expected = expected[
        : min((expected.index(stop) for stop in stop_strings if stop in expected), default=None)
    ]
    assert "".join(chunks) == decoder.text == expected.rstrip()


def test_text_is_emitted_once_it_cannot_start_a_stop_string():
    decoder = ReplyDecoder(["END"], None, is_continuation=True)
    assert [decoder.decode_bytes(data) for data in (b" a E", b"N", b"ough \xc3", b"\xa9")] == [
        " a",
        "",
        " ENough",
        " é",
    ]


def test_incomplete_character_at_token_limit_is_dropped():
    decoder = ReplyDecoder([], None, is_continuation=False)
    assert decoder.decode_bytes("a語".encode()[:-1]) + decoder.flush() == "a"


def test_leading_newline_does_not_stop_continued_reply():
    decoder = ReplyDecoder(["\n"], None, is_continuation=True)
    assert [decoder.decode_bytes(data) for data in (b" \n", b"\nLisbon", b"\nMore")] == [
        "",
        " \n\nLisbon",
        "",
    ]
    assert decoder.is_stopped
