"""Short-answer matching, and 95% intervals that remain valid for tiny or constant samples."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

lazy from scipy import stats

from localthought.text.scripts import UNSPACED_EXCEPT_HANGUL

_ARTICLES = ("a", "an", "the")
_REMOVE_PUNCTUATION = str.maketrans("", "", string.punctuation)
# In a script without spaces, each character is a token.
_WORD = re.compile(
    rf"(?:(?<!\w)-)?\d+(?:\.\d+)*|[{UNSPACED_EXCEPT_HANGUL}]|[^\W\d_{UNSPACED_EXCEPT_HANGUL}]+"
)
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_ACRONYM_PERIOD = re.compile(r"(?<=\b[^\W\d])\.(?=[^\W\d]\b)")


def tokenize_official(text: str) -> list[str]:
    """Tokenize as the SQuAD and HotpotQA scorers do: lowercase, without ASCII punctuation or articles."""
    return re.sub(r"\b(?:a|an|the)\b", " ", text.lower().translate(_REMOVE_PUNCTUATION)).split()


def tokenize_answer(text: str) -> list[str]:
    """Tokenize any script. "1,200" equals "1200" and "U.S." equals "US", but "3.5" differs from "35"."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("\u2212", "-")
    tokens = _WORD.findall(_ACRONYM_PERIOD.sub("", _THOUSANDS_SEPARATOR.sub("", text)))
    return [word for word in tokens if word not in _ARTICLES] or tokens


def compute_f1(answer: Sequence[str], gold: Sequence[str]) -> float:
    overlap = (Counter(answer) & Counter(gold)).total()
    return 2 * overlap / (len(answer) + len(gold)) if overlap else 0.0


def contains_alias(text: str, aliases: Sequence[str]) -> bool:
    """Match whole tokens, so that PopQA's alias "pol" does not match "police"."""
    padded_text = f" {' '.join(tokenize_answer(text))} "
    return any(f" {' '.join(alias)} " in padded_text for alias in map(tokenize_answer, aliases) if alias)


@dataclass(frozen=True)
class Estimate:
    mean: float
    interval: tuple[float, float] | None
    n: int


def estimate_mean(values: Sequence[float], low: float, high: float | None) -> Estimate:
    """Estimate the mean of `values` in [`low`, `high`]. If `high` is None, there is no interval."""
    if high is None:
        return Estimate(fmean(values), None, len(values))
    if not set(values) <= {low, high}:
        return _estimate_padded_mean(values, low, high)
    proportion = stats.binomtest(list(values).count(high), len(values)).proportion_ci(method="wilson")
    interval = (float(low + proportion.low * (high - low)), float(low + proportion.high * (high - low)))
    return Estimate(fmean(values), interval, len(values))


def estimate_paired_difference(pairs: Sequence[tuple[float, float]], low: float, high: float) -> Estimate:
    """Estimate the mean of first minus second over `pairs`."""
    return _estimate_padded_mean([first - second for first, second in pairs], low - high, high - low)


def _estimate_padded_mean(values: Sequence[float], low: float, high: float) -> Estimate:
    """Compute Student's t interval after adding `low` and `high` as pseudo-observations.

    A plain t or bootstrap interval has zero width if all values are equal, at any sample size.
    """
    mean = fmean(values)
    padded = stats.ttest_1samp([*values, low, high], mean).confidence_interval()
    return Estimate(mean, (max(low, float(padded.low)), min(high, float(padded.high))), len(values))
