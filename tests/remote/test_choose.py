import asyncio

import pytest

from localthought.engine import Message, Prompt
from localthought.errors import ModelError, UsageError
from tests.remote.mock_server import build_completion, build_error, build_logprobs

YES_NO = ["Yes", "No"]


def get_probabilities(model, labels=YES_NO, reply_start=""):
    choice = asyncio.run(model.choose(Prompt([Message("user", "Well?")], reply_start), labels))
    assert list(choice.probabilities) == labels
    return list(choice.probabilities.values())


@pytest.mark.parametrize(
    ("labels", "candidates", "expected"),
    [
        (YES_NO, {"The": 0.5, "Yes": 0.3, "No": 0.1}, [0.75, 0.25]),
        (YES_NO, {" yes": 0.4, "YES": 0.1, "▁Yes": 0.1, "No.": 0.2, "Not": 0.1, "N": 0.1}, [0.75, 0.25]),
        (YES_NO, {"No": 0.49, "Maybe": 0.02}, [0.02, 0.98]),
        (["Correct", "Incorrect"], {"Inc": 0.6, "Correct": 0.2, "Incas": 0.1}, [0.25, 0.75]),
        (["a", "A"], {"A": 0.75, "a": 0.25}, [0.25, 0.75]),
        (["1", "2"], {"1": 0.3, "10": 0.2, "2": 0.1}, [0.75, 0.25]),
    ],
)
def test_label_probabilities_come_from_one_token(server, open_remote_model, labels, candidates, expected):
    server.responses = [build_logprobs(candidates)]
    assert get_probabilities(open_remote_model(), labels) == pytest.approx(expected)
    assert [body["max_tokens"] for body in server.request_bodies] == [1]


@pytest.mark.parametrize(
    ("labels", "positions"),
    [
        (["1", "2"], [{" ": 0.9, "2": 0.01}, {"1": 0.6, "2": 0.2}]),
        (YES_NO, [{"**": 0.9}, {"Yes": 0.6, "No": 0.2}, {"**": 0.9}]),
        (["Plan A", "Plan B"], [{" Plan": 0.9}, {" A": 0.6, " B": 0.2}]),
    ],
)
def test_labels_are_scored_after_their_common_prefix(server, open_remote_model, labels, positions):
    server.responses = [lambda body: build_logprobs(*positions[: body["max_tokens"]])]
    assert get_probabilities(open_remote_model(), labels, "Grade:") == pytest.approx([0.75, 0.25])


def test_absent_labels_are_requested_explicitly(server, open_remote_model):
    server.responses = [
        build_logprobs({"Well": 0.9}),
        build_logprobs({"No": 0.6, "Yes": 0.2}),
        build_logprobs({"Well": 0.9}),
    ]
    model = open_remote_model()

    assert get_probabilities(model) == pytest.approx([0.25, 0.75])
    assert server.request_bodies[1]["messages"][-1]["content"].endswith("Yes, No")
    with pytest.raises(ModelError, match="returned none of the labels Yes, No"):
        get_probabilities(model)


@pytest.mark.parametrize("is_rejected", [False, True])
def test_missing_logprobs_fall_back_to_text_with_one_message(
    server, open_remote_model, reporter, is_rejected
):
    rejection = build_error(400, "logprobs is not supported")
    server.responses = [
        lambda body: (
            rejection if is_rejected and "top_logprobs" in body else build_completion("**no**, not so")
        )
    ]
    model = open_remote_model()

    assert get_probabilities(model) == [0, 1]
    server.request_bodies.clear()
    assert get_probabilities(model) == [0, 1]
    assert (len(server.request_bodies), reporter.text.count("no log-probabilities")) == (1, 1)


@pytest.mark.parametrize("is_inline", [False, True])
def test_reasoning_tokens_are_not_scored(server, open_remote_model, is_inline):
    response = build_logprobs({"<think>" if is_inline else "Okay": 0.9, "Yes": 0.001})
    if not is_inline:
        response["choices"][0]["message"] = {"content": None, "reasoning_content": "Okay"}
    server.responses = [response]
    with pytest.raises(ModelError, match="hidden reasoning"):
        get_probabilities(open_remote_model())


@pytest.mark.parametrize("labels", [["Yes"], ["1", "10"], ["No", "No"], ["", "No"]])
def test_indistinguishable_labels_are_rejected(open_remote_model, labels):
    with pytest.raises(UsageError, match="cannot distinguish"):
        get_probabilities(open_remote_model(), labels)
