"""Prompt lookup decoding: drafts the tokens that followed an earlier occurrence of the current suffix.

A draft token is accepted only if it equals the sampled token, so the output is unchanged.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from operator import mul

import numpy as np
from numpy.typing import NDArray

_MAX_MATCH_TOKENS = 12
_MAX_DRAFT_TOKENS = 15
# Acceptance rates are moving averages over about 100 draft tokens per match length.
_ACCEPTANCE_DECAY = 0.99
# A lower bound on cost growth: additional tokens have a cost at any thread count.
_MIN_COST_EXPONENT = 1 / 3


@dataclass(frozen=True)
class Draft:
    candidate_tokens: list[int] = field(default_factory=list)
    match_length: int = 0
    length: int = 0
    """The number of candidate tokens whose expected gain exceeds their cost."""

    @property
    def tokens(self) -> list[int]:
        return self.candidate_tokens[: self.length]


@dataclass(frozen=True)
class StepCost:
    """A model of step duration, relative to a step with one token.

    The values are constants instead of run-time measurements, so that batches never depend on timing.
    """

    single_thread_times: Mapping[int, float]
    """Interpolation points, keyed by token count in ascending order."""
    tile_size: int
    """Kernels process this many tokens together, so a partial tile costs as much as a full one."""
    thread_count: int
    max_sequences: int
    """Drafting is disabled in a batch with more sequences than this."""

    def estimate_times(self, token_counts: NDArray[np.intp]) -> NDArray[np.float64]:
        padded = np.where(token_counts == 1, 1, self.tile_size * -(-token_counts // self.tile_size))
        times = np.interp(padded, list(self.single_thread_times), list(self.single_thread_times.values()))
        # A one-token step is memory-bound, and bandwidth scales with threads more slowly than compute does.
        return np.maximum(times / math.sqrt(self.thread_count), times**_MIN_COST_EXPONENT)


class TokenHistory:
    """A request's tokens as a string with one character per token, because `str.rfind` is fast."""

    def __init__(self, tokens: list[int]) -> None:
        self._text = "".join(map(chr, tokens))

    def append(self, token: int) -> None:
        self._text += chr(token)

    def find_draft(self, max_tokens: int) -> Draft:
        """Return the tokens after the latest earlier occurrence of the longest matching suffix."""
        text, length = self._text, 0
        end = len(text) - 1
        while length < _MAX_MATCH_TOKENS and (start := text.rfind(text[-length - 1 :], 0, end)) >= 0:
            length += 1
            end = start + length
        continuation = text[end : end + min(max_tokens, _MAX_DRAFT_TOKENS)] if length else ""
        return Draft([ord(token) for token in continuation], length)


class Drafter:
    """Selects the drafts that maximize expected tokens per unit time, from the observed acceptance rates."""

    def __init__(self, cost: StepCost) -> None:
        self._cost = cost
        # Indexed by match length. The prior gives longer matches a higher acceptance rate.
        self._trial_counts = [8.0] * (_MAX_MATCH_TOKENS + 1)
        self._accepted_counts = [8.0 * length / (length + 2) for length in range(_MAX_MATCH_TOKENS + 1)]

    def propose_drafts(
        self, sequences: Sequence[tuple[TokenHistory, int]], batch_tokens: int, token_budget: int
    ) -> list[Draft]:
        """Return one draft per (history, max_tokens) pair, for a batch that already has `batch_tokens`."""
        if len(sequences) > self._cost.max_sequences:
            return [Draft()] * len(sequences)
        drafts = [history.find_draft(max_tokens) for history, max_tokens in sequences]
        # Probabilities never increase along a draft, so any top-k selection consists of draft prefixes.
        candidates = [(p, i) for i, draft in enumerate(drafts) for p in self._estimate_acceptance(draft)]
        candidates = sorted(candidates, reverse=True)[:token_budget]
        expected_tokens = np.cumsum([batch_tokens, *(probability for probability, _ in candidates)])
        times = self._cost.estimate_times(batch_tokens + np.arange(len(expected_tokens)))
        selected = [index for _, index in candidates[: int(np.argmax(expected_tokens / times))]]
        return [replace(draft, length=selected.count(index)) for index, draft in enumerate(drafts)]

    def update_acceptance(self, draft: Draft, sampled_tokens: Sequence[int]) -> None:
        """The first candidate token counts even if it was not decoded, so that a low rate can recover."""
        trials = zip(_get_match_lengths(draft), draft.candidate_tokens, sampled_tokens, strict=False)
        for length, draft_token, token in trials:
            self._trial_counts[length] = self._trial_counts[length] * _ACCEPTANCE_DECAY + 1
            self._accepted_counts[length] *= _ACCEPTANCE_DECAY
            self._accepted_counts[length] += draft_token == token

    def _estimate_acceptance(self, draft: Draft) -> list[float]:
        rates = (self._accepted_counts[n] / self._trial_counts[n] for n in _get_match_lengths(draft))
        return list(accumulate(rates, mul))


def _get_match_lengths(draft: Draft) -> list[int]:
    """Return the match length before each candidate token, assuming that all earlier ones are accepted."""
    return [min(draft.match_length + i, _MAX_MATCH_TOKENS) for i in range(len(draft.candidate_tokens))]
