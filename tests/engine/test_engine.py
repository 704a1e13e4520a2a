"""The model protocol on SmolLM2."""

import asyncio

import pytest

from localthought.engine import Message, Prompt, SamplingParams
from localthought.engine.loading import load_engine
from localthought.engine.memory_plan import EngineOptions
from localthought.errors import ContextError
from localthought.system.concurrency import together


@pytest.fixture(scope="module")
def shared_engine(smollm2):
    with load_engine(smollm2, options=EngineOptions(pool_size=512)) as engine:
        yield engine


@pytest.fixture
def engine(shared_engine):
    shared_engine.scheduler.cache.clear()
    yield shared_engine
    cache = shared_engine.scheduler.cache
    assert shared_engine.scheduler.is_idle
    assert cache.free_cells + cache.cached_cells == 512


def build_prompt(text, reply_start=""):
    return Prompt([Message("user", text)], reply_start)


def test_reply_streams_complete_characters(engine):
    chunks = []
    prompt = build_prompt("Repeat this line five times: 東京 🙂", reply_start="東京 🙂\n東京 🙂\n")
    reply = asyncio.run(engine.generate(prompt, SamplingParams(24), chunks.append))
    assert "".join(chunks) == reply.text
    assert "東京 🙂" in reply.text
    assert "\ufffd" not in reply.text


def test_stop_strings_and_max_tokens_apply_per_request(engine):
    prompt = build_prompt("Count upwards.", reply_start="1, 2, 3,")
    calls = [
        engine.generate(prompt, sampling)
        for sampling in (SamplingParams(30, stop=[", 7"]), SamplingParams(2))
    ]
    stopped, truncated = asyncio.run(together(calls))
    assert (stopped.text, stopped.finish_reason) == (" 4, 5, 6", "stop")
    assert (truncated.text, truncated.finish_reason) == (" 4", "length")


def test_choose_depends_on_prompt(engine):
    for country, city in ("France", "Paris"), ("Italy", "Rome"):
        prompt = build_prompt(
            f"What is the capital of {country}?", reply_start=f"The capital of {country} is"
        )
        choice = asyncio.run(engine.choose(prompt, ["Paris", "Rome", "Oslo"]))
        assert choice.probabilities[city] > 0.8
        assert sum(choice.probabilities.values()) == pytest.approx(1)
        assert len(choice.usage.batches) == 1


def test_sampled_reply_is_cached_for_next_turn(engine):
    prompt = build_prompt("Invent some words.")
    reply = asyncio.run(engine.generate(prompt, SamplingParams(20, temperature=2, min_p=0, seed=3)))
    follow_up = asyncio.run(engine.generate(prompt.followed_by(reply.text, "More."), SamplingParams(1)))
    assert follow_up.usage.cached_tokens >= reply.usage.prompt_tokens + reply.usage.generated_tokens - 1


def test_seeds_give_distinct_reproducible_replies(smollm2):
    def generate_stories():
        with load_engine(smollm2, options=EngineOptions(pool_size=512)) as engine:
            calls = [
                engine.generate(build_prompt("Tell a story."), SamplingParams(16, 1.0, seed=seed))
                for seed in range(3)
            ]
            return [reply.text for reply in asyncio.run(together(calls))]

    stories = generate_stories()
    assert len(set(stories)) == 3
    assert generate_stories() == stories


def test_requests_beyond_pool_size_are_queued_without_truncation(engine):
    prompts = [
        build_prompt(f"{index}. Count upwards." + " Go on." * 20, reply_start="1, 2, 3,")
        for index in range(10)
    ]
    replies = asyncio.run(together(engine.generate(prompt, SamplingParams(9)) for prompt in prompts))
    assert sum(reply.usage.prompt_tokens - reply.usage.cached_tokens for reply in replies) > 512
    assert {reply.text for reply in replies} == {" 4, 5, 6,"}


def test_cancellation_and_callback_error_do_not_affect_other_requests(engine):
    prompt = build_prompt("Count upwards.", reply_start="1, 2, 3,")

    async def run_requests():
        cancelled = asyncio.create_task(
            engine.generate(prompt, SamplingParams(300), lambda _: cancelled.cancel())
        )
        failing = engine.generate(prompt, SamplingParams(300), lambda _: 1 / 0)
        return await asyncio.gather(
            cancelled, failing, engine.generate(prompt, SamplingParams(9)), return_exceptions=True
        )

    cancelled, failed, reply = asyncio.run(run_requests())
    assert isinstance(cancelled, asyncio.CancelledError)
    assert isinstance(failed, ZeroDivisionError)
    assert reply.text == " 4, 5, 6,"
    assert engine.scheduler.cache.cached_cells < 100


def test_context_size_limits_reply_and_rejects_longer_prompt(engine):
    prompt = build_prompt("Count upwards." + " a" * 455, reply_start="1, 2, 3,")
    reply = asyncio.run(engine.generate(prompt, SamplingParams(500)))
    assert (reply.finish_reason, reply.usage.prompt_tokens + reply.usage.generated_tokens) == ("length", 512)

    long_prompt = build_prompt(" a" * 600)
    for call in engine.generate(long_prompt, SamplingParams(1)), engine.choose(long_prompt, ["A", "B"]):
        with pytest.raises(ContextError, match=rf"{engine.count_tokens(long_prompt)} tokens.*512"):
            asyncio.run(call)
