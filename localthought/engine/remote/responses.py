"""Parses chat completion responses, and derives label probabilities from their top log-probabilities."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from localthought.engine.protocol import Usage
from localthought.errors import UsageError

# Whitespace, quotes and Markdown before a label, and the space symbols of SentencePiece and byte-level BPE.
_LABEL_PREFIX_CHARS = " \t\r\n\"'`*_([“‘▁Ġ"


@dataclass(frozen=True)
class TokenPrediction:
    """One generated token, and the top candidates at its position with their probabilities."""

    token: str
    candidates: list[tuple[str, float]]


@dataclass(frozen=True)
class ResponseChunk:
    """One event of a streamed completion, or an entire non-streamed completion."""

    text: str
    has_reasoning: bool
    finish_reason: str | None
    predictions: list[TokenPrediction]
    usage: Usage | None
    """Cumulative over the reply."""

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        [choice, *_] = data.get("choices") or [{}]
        message = choice.get("delta") or choice.get("message") or {}
        entries = (choice.get("logprobs") or {}).get("content") or ()
        return cls(
            "" + (message.get("content") or ""),  # Raises TypeError if the content is not a string.
            bool(message.get("reasoning_content") or message.get("reasoning")),
            choice.get("finish_reason"),
            [_parse_prediction(entry) for entry in entries if entry.get("top_logprobs")],
            _parse_usage(data),
        )


def _parse_prediction(entry: dict[str, Any]) -> TokenPrediction:
    # JSON cannot represent negative infinity, so some servers send null.
    items = [item for item in entry["top_logprobs"] if item["logprob"] is not None]
    candidates = [(str(item["token"]), math.exp(item["logprob"])) for item in items]
    return TokenPrediction(str(entry["token"]), candidates)


def _parse_usage(data: dict[str, Any]) -> Usage | None:
    """Read OpenAI's `usage` and llama-server's `timings`."""
    usage, timings = data.get("usage") or {}, data.get("timings") or {}
    if not (usage or timings):
        return None
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or timings.get("cache_n", 0)
    return Usage(
        prompt_tokens=int(usage.get("prompt_tokens") or cached + timings.get("prompt_n", 0)),
        cached_tokens=int(cached),
        generated_tokens=int(usage.get("completion_tokens") or timings.get("predicted_n", 0)),
        drafted_tokens=int(timings.get("draft_n", 0)),
        accepted_tokens=int(timings.get("draft_n_accepted", 0)),
    )


class LabelScorer:
    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._is_case_insensitive = len({label.casefold() for label in labels}) == len(labels)
        self._keys = [self._normalize_text(label.strip()) for label in labels]
        if len(labels) < 2 or any(len(self._find_keys(key)) > 1 for key in self._keys):
            raise UsageError(f"One token cannot distinguish labels={list(labels)}. Use letters or digits.")

    def is_ambiguous(self, predictions: Sequence[TokenPrediction]) -> bool:
        """Return whether the generated text is a prefix of more than one label."""
        return len(self._find_keys(self._normalize_text("".join(item.token for item in predictions)))) > 1

    def score_predictions(self, predictions: Sequence[TokenPrediction]) -> dict[str, float] | None:
        """Score the labels at the first token that distinguishes them. Return None if none is a candidate."""
        indexes = (i for i in range(len(predictions)) if not self.is_ambiguous(predictions[: i + 1]))
        if (index := next(indexes, None)) is None:
            return None
        prefix = "".join(item.token for item in predictions[:index])
        candidates = [(self._normalize_text(prefix + token), p) for token, p in predictions[index].candidates]
        scores = [self._sum_probabilities(key, candidates) for key in self._keys]
        if not any(scores):
            return None
        # An absent label's probability is at most the lowest candidate's, and at most the remaining mass.
        probabilities = [probability for _, probability in candidates]
        absent_score = max(0, min(*probabilities, 1 - sum(probabilities))) / 2
        scores = [score or absent_score for score in scores]
        return {label: score / sum(scores) for label, score in zip(self._labels, scores, strict=True)}

    def score_text(self, reply: str) -> dict[str, float] | None:
        """Return scores of 0 or 1, for a server that returns no log-probabilities."""
        matches = [_has_leading_word(self._normalize_text(reply), key) for key in self._keys]
        return dict(zip(self._labels, map(float, matches), strict=True)) if any(matches) else None

    def _sum_probabilities(self, key: str, candidates: Sequence[tuple[str, float]]) -> float:
        """Sum the candidates that contain the entire label, or else those that are a unique prefix of it."""
        total = sum(probability for text, probability in candidates if _has_leading_word(text, key))
        return total or sum(probability for text, probability in candidates if self._find_keys(text) == [key])

    def _find_keys(self, prefix: str) -> list[str]:
        return [key for key in self._keys if key.startswith(prefix)]

    def _normalize_text(self, text: str) -> str:
        text = text.lstrip(_LABEL_PREFIX_CHARS)
        return text.casefold() if self._is_case_insensitive else text


def _has_leading_word(text: str, word: str) -> bool:
    return bool(re.match(rf"{re.escape(word)}(?!\w)", text))
