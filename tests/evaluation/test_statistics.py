import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from localthought.evaluation.metrics import estimate_mean, estimate_paired_difference


def test_binary_scores_use_wilson_interval():
    # Newcombe (1998), Statistics in Medicine 17: 81 of 263, and 0 of 20.
    assert estimate_mean([100] * 81 + [0] * 182, 0, 100).interval == pytest.approx((25.53, 36.62), abs=0.01)
    assert estimate_mean([0] * 20, 0, 100).interval == pytest.approx((0, 16.11), abs=0.01)


def test_constant_values_have_wide_interval():
    assert estimate_mean([7.5], 0, 10).interval == (0, 10)
    low, high = estimate_mean([7.5] * 5, 0, 10).interval
    assert high - low > 3
    low, high = estimate_paired_difference([(0, 0)] * 10, 0, 100).interval
    assert low < -25 and high > 25


def test_three_wins_are_not_significant():
    assert estimate_paired_difference([(100, 0)] * 3, 0, 100).interval[0] < 0


def test_paired_interval_detects_small_constant_gain():
    before = [number * 37 % 90 for number in range(150)]
    after = [value + 5 for value in before]
    assert estimate_mean(after, 0, 100).interval[0] < estimate_mean(before, 0, 100).interval[1]
    assert estimate_paired_difference(list(zip(after, before, strict=True)), 0, 100).interval[0] > 2


@settings(max_examples=40)
@given(st.lists(st.sampled_from([1, 5]) | st.floats(1, 5), min_size=1, max_size=30))
def test_interval_contains_mean_and_stays_in_range(values):
    result = estimate_mean(values, 1, 5)
    low, high = result.interval
    assert 1 <= low <= result.mean + 1e-9 and result.mean - 1e-9 <= high <= 5 and low < high


@pytest.mark.parametrize("size", [3, 30])
def test_interval_coverage_for_mostly_zero_scores(size):
    rng, population, trials = random.Random(size), [0] * 16 + [40, 67, 100, 100], 200
    true_mean, covered, covered_zero = sum(population) / len(population), 0, 0
    for _ in range(trials):
        first, second = rng.choices(population, k=size), rng.choices(population, k=size)
        low, high = estimate_mean(first, 0, 100).interval
        covered += low <= true_mean <= high
        low, high = estimate_paired_difference(list(zip(first, second, strict=True)), 0, 100).interval
        covered_zero += low <= 0 <= high
    assert min(covered, covered_zero) >= 0.92 * trials
