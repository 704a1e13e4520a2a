import math
from collections import Counter
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import chisquare

from localthought.engine.cache import get_common_prefix_length
from localthought.engine.generation import Sampler
from localthought.engine.protocol import SamplingParams
from localthought.engine.scheduler import Request, Scheduler
from localthought.engine.speculation import Drafter, StepCost, TokenHistory
from localthought.errors import ContextError
from tests.engine.support import VOCABULARY_SIZE, FakeBackend, predict_next_token

LOW_STEP_COST = StepCost({1: 1, 512: 11}, tile_size=1, thread_count=1, max_sequences=8)
TOKEN_LISTS = st.lists(st.integers(0, VOCABULARY_SIZE - 1), max_size=12)


def build_request(prompt, max_tokens, select_token=lambda logits: int(logits.argmax())):
    def next_token(logits):
        request.reply.append(select_token(logits))
        return request.reply[-1]

    request = Request(list(prompt), max_tokens, next_token)
    request.reply = []
    return request


def get_expected_reply(prompt, max_tokens):
    context = list(prompt)
    for _ in range(max_tokens):
        context.append(predict_next_token(context))
    return context[len(prompt) :]


def run_requests(scheduler, *requests):
    for request in requests:
        scheduler.submit_request(request)
    while not scheduler.is_idle:
        scheduler.step()
    assert [request.error for request in requests] == [None] * len(requests)
    return requests


@settings(max_examples=300)
@given(
    prefixes=st.lists(TOKEN_LISTS, min_size=1, max_size=3),
    actions=st.lists(
        st.one_of(
            st.tuples(st.just("submit"), st.integers(0, 2), TOKEN_LISTS, st.integers(1, 10)),
            st.tuples(st.just("step")),
            st.tuples(st.just("cancel"), st.integers(0, 20)),
        ),
        max_size=40,
    ),
    backend=st.builds(FakeBackend, st.integers(34, 90), st.integers(2, 7), st.integers(1, 16), st.booleans()),
    speculate=st.booleans(),
)
def test_any_workload_matches_single_runs_and_leaks_no_cells(prefixes, actions, backend, speculate):
    scheduler = Scheduler(backend, Drafter(LOW_STEP_COST) if speculate else None)
    cache, requests, cancelled = scheduler.cache, [], set()

    def run_step():
        scheduler.step()
        assert cache.free_cells == backend.limits.pool_size - backend.used_cells

    for action, *arguments in actions:
        if action == "submit":
            prefix, suffix, max_tokens = arguments
            requests.append(build_request([*prefixes[prefix % len(prefixes)], *suffix, 0], max_tokens))
            scheduler.submit_request(requests[-1])
        elif action == "cancel" and requests:
            cancelled.add(request := requests[arguments[0] % len(requests)])
            scheduler.cancel_request(request)
        elif not scheduler.is_idle:
            run_step()
    for _ in range(35 * len(requests)):
        if not scheduler.is_idle:
            run_step()

    assert scheduler.is_idle
    for request in requests:
        expected = get_expected_reply(request.prompt, request.max_tokens)
        assert request.error is None
        assert request.reply == (expected[: len(request.reply)] if request in cancelled else expected)
    assert cache.active_cells == 0
    assert cache.free_cells + cache.cached_cells == backend.limits.pool_size
    cache.clear()
    assert (backend.used_cells, cache.free_cells) == (0, backend.limits.pool_size)


@given(
    prefix=TOKEN_LISTS,
    suffixes=st.lists(TOKEN_LISTS, min_size=1, max_size=6),
    max_batch_tokens=st.integers(1, 30),
)
def test_concurrent_requests_compute_shared_tokens_once(prefix, suffixes, max_batch_tokens):
    backend = FakeBackend(pool_size=256, max_sequences=16, max_batch_tokens=max_batch_tokens)
    # A unique last token ensures that no prompt is a prefix of another.
    prompts = [[*prefix, *suffix, 10 + index] for index, suffix in enumerate(suffixes)]

    requests = run_requests(Scheduler(backend), *(build_request(prompt, 1) for prompt in prompts))

    distinct = {tuple(prompt[:end]) for prompt in prompts for end in range(1, len(prompt) + 1)}
    assert sum(len(item.tokens) for batch in backend.batches for item in batch) == len(distinct)
    assert sum(item.usage.prompt_tokens - item.usage.cached_tokens for item in requests) == len(distinct)


@pytest.mark.parametrize("can_rewind", [True, False])
def test_branches_share_prefix_and_decode_in_one_batch(can_rewind):
    backend = FakeBackend(max_batch_tokens=16, can_rewind=can_rewind)

    requests = run_requests(
        Scheduler(backend), *(build_request([1] * 20 + [10 + branch], 6) for branch in range(4))
    )

    assert [request.usage.cached_tokens for request in requests] == [0, 20, 20, 20]
    assert max(map(len, backend.batches)) == 4


def test_least_recently_used_prefix_is_evicted_first():
    scheduler = Scheduler(FakeBackend(pool_size=35))
    first, second, third, fourth = ([token] * 10 for token in (10, 11, 12, 13))
    for prompt in first, second, third, [*first, 0], fourth:
        run_requests(scheduler, build_request(prompt, 1))

    matched_lengths = [
        scheduler.cache.find_longest_prefix(prompt).length for prompt in (first, second, third, fourth)
    ]
    assert matched_lengths == [10, 0, 10, 10]


def test_large_request_is_not_starved_by_later_small_requests():
    scheduler = Scheduler(FakeBackend(pool_size=40))
    small, large, later = build_request([10], 10), build_request([11] * 30, 5), build_request([12], 10)

    run_requests(scheduler, small, large, later)

    assert max(small.usage.batches) < min(large.usage.batches) < min(later.usage.batches)


def test_request_larger_than_pool_is_rejected():
    with pytest.raises(ContextError, match=r"60 tokens.*pool of 64"):
        Scheduler(FakeBackend()).submit_request(build_request([0] * 60, 10))


def test_decode_error_fails_only_its_batch_and_frees_cells():
    backend = FakeBackend(max_sequences=3)
    scheduler = Scheduler(backend)
    requests = [build_request([10 + index], 3) for index in range(3)]
    for request in requests:
        scheduler.submit_request(request)

    backend.should_fail = True
    assert scheduler.step() == requests[:2]
    backend.should_fail = False

    assert all(isinstance(request.error, MemoryError) for request in requests[:2])
    assert backend.used_cells == 0
    run_requests(scheduler)
    assert requests[2].reply == get_expected_reply([12], 3)


def test_drafts_reduce_steps_without_changing_sampled_reply():
    def sample_reply(drafter):
        sampler = Sampler(SamplingParams(1, temperature=0.3, min_p=0, seed=5))
        request = build_request([0, 1, 2, 3] * 3, 200, sampler.sample)
        return run_requests(Scheduler(FakeBackend(256), drafter), request)[0]

    plain, drafted = sample_reply(None), sample_reply(Drafter(LOW_STEP_COST))

    assert drafted.reply == plain.reply != get_expected_reply(plain.prompt, 200)
    assert 0 < drafted.usage.accepted_tokens < drafted.usage.drafted_tokens
    assert len(drafted.usage.batches) < 0.75 * len(plain.usage.batches)


def test_drafts_preserve_sampling_distribution():
    prompt, trial_count, counts, accepted = [0, 1, 2, 3] * 3, 2000, Counter(), 0
    scheduler = Scheduler(backend := FakeBackend(), Drafter(LOW_STEP_COST))
    for seed in range(trial_count):
        sampler = Sampler(SamplingParams(1, temperature=0.5, min_p=0, seed=seed))
        [request] = run_requests(scheduler, build_request(prompt, 3, sampler.sample))
        counts[tuple(request.reply)] += 1
        accepted += request.usage.accepted_tokens

    def compute_probability(reply):
        logits = [backend.compute_logits([*prompt, *reply[:index]]) for index in range(len(reply))]
        return math.prod(float(softmax(row / 0.5)[token]) for row, token in zip(logits, reply, strict=True))

    replies = list(product(range(4), repeat=3))
    expected = [trial_count * compute_probability(reply) for reply in replies]
    assert accepted > trial_count / 4
    assert chisquare([counts[reply] for reply in replies], expected, sum_check=False).pvalue > 0.01


def test_drafts_fill_tiles_and_back_off_on_rejection_or_full_batch():
    drafter = Drafter(StepCost({1: 1, 4: 1.8, 512: 103}, tile_size=4, thread_count=1, max_sequences=8))
    sequence = TokenHistory([*range(20), *range(4)]), 10

    drafts = drafter.propose_drafts([sequence] * 3, 3, 100)
    assert [draft.tokens[:1] for draft in drafts] == [[4]] * 3
    assert sum(1 + len(draft.tokens) for draft in drafts) % 4 == 0
    assert not any(draft.tokens for draft in drafter.propose_drafts([sequence] * 9, 9, 100))

    [draft] = drafter.propose_drafts([sequence], batch_tokens=1, token_budget=100)
    assert draft.tokens
    for _ in range(50):
        drafter.update_acceptance(draft, sampled_tokens=[99])
    [unused] = drafter.propose_drafts([sequence], batch_tokens=1, token_budget=100)
    assert unused.tokens == []

    for _ in range(50):
        drafter.update_acceptance(unused, sampled_tokens=[4])
    assert drafter.propose_drafts([sequence], batch_tokens=1, token_budget=100)[0].tokens


@given(TOKEN_LISTS, TOKEN_LISTS)
def test_common_prefix_length_is_maximal(first, second):
    length = get_common_prefix_length(first, second)
    assert first[:length] == second[:length]
    assert length == min(len(first), len(second)) or first[length] != second[length]
