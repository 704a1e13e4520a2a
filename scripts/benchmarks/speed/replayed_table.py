"""Runs the speed benchmark on a model with random weights, from recorded lengths and without speculation."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any
from unittest.mock import patch

from localthought.engine.generation import Generation
from localthought.engine.loading import load_engine
from localthought.engine.memory_plan import EngineOptions
from localthought.engine.protocol import SamplingParams, Usage
from localthought.engine.scheduler import Request
from localthought.engine.token_model import TokenModel
from localthought.system import llama_library
from scripts.benchmarks.speed.cases import CASES, ENGINE, SERVER, STOCK
from scripts.benchmarks.speed.lengths import CallLengths, CompletionFunction, replay_calls
from scripts.benchmarks.speed.llama_server import LlamaPrograms, request_json
from scripts.benchmarks.speed.report import CaseResults, Measurement, build_measurement
from scripts.benchmarks.speed.stock_model import StockModel

SERVER_OPTIONS = "-np 1", "-np 8 -kvu --no-cache-idle-slots", "-np 8 -kvu --cache-ram 0"
WORD_TOKENS = range(300, 2000)
"""Token ids above the control and byte tokens. The model must never generate a lower one."""


def measure_cases(
    cases: Mapping[str, Sequence[Sequence[CallLengths]]],
    programs: LlamaPrograms,
    server_options: Sequence[str] = SERVER_OPTIONS,
) -> CaseResults:
    results: dict[str, dict[str, list[Measurement]]] = {name: {} for name in cases}
    servers = {f"{SERVER} {options}": _open_server(programs, options) for options in server_options}
    for peer, context in (servers | {STOCK: _open_stock(programs), ENGINE: _open_engine(programs)}).items():
        with context as complete:
            # The first use of each kernel loads it, so warm up with the batch shapes of a whole question.
            _time_question(next(iter(cases.values()))[0], complete, seed=0)
            for case_number, (name, questions) in enumerate(cases.items(), 1):
                if (SERVER if peer in servers else peer) in CASES[name].peers:
                    # Each question has its own seed, so none finds another's tokens in a cache.
                    results[name][peer] = [
                        _time_question(calls, complete, seed)
                        for seed, calls in enumerate(questions, case_number << 16)
                    ]
    return results


def _time_question(calls: Sequence[CallLengths], complete: CompletionFunction, seed: int) -> Measurement:
    with _time_decoding() as decode_seconds:
        start = time.perf_counter()
        usage = asyncio.run(replay_calls(calls, complete, WORD_TOKENS, seed))
        seconds = time.perf_counter() - start
    return {**build_measurement(usage, seconds, 0), "host_seconds": seconds - sum(decode_seconds)}


@contextmanager
def _time_decoding() -> Iterator[list[float]]:
    """Collect the duration of each call that decodes, or that waits for the logits of a decode."""
    llama, durations = llama_library.load_llama(), []

    def add_timer(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: object) -> Any:
            start = time.perf_counter()
            result = function(*arguments)
            durations.append(time.perf_counter() - start)
            return result

        return call

    timed = {name: add_timer(getattr(llama, name)) for name in ("llama_decode", "llama_get_logits")}
    with patch.multiple(llama, **timed):
        yield durations


def _make_completion_function(model: TokenModel) -> CompletionFunction:
    async def complete(prompt: list[int], token_count: int) -> tuple[list[int], Usage]:
        generation = Generation(model.encoder, SamplingParams(token_count), None, is_continuation=False)
        await model.run_request(request := Request(prompt, token_count, generation.sample_token))
        return generation.tokens, request.usage

    return complete


@contextmanager
def _open_engine(programs: LlamaPrograms) -> Iterator[CompletionFunction]:
    wishes = EngineOptions(pool_size=programs.pool_size)
    with load_engine(programs.model, template="llama2", options=wishes, speculate=False) as engine:
        yield _make_completion_function(engine)


@contextmanager
def _open_stock(programs: LlamaPrograms) -> Iterator[CompletionFunction]:
    with closing(StockModel(programs.model, "llama2", programs.pool_size)) as stock:
        yield _make_completion_function(stock)


@contextmanager
def _open_server(programs: LlamaPrograms, options: str) -> Iterator[CompletionFunction]:
    with programs.start_server(options.split()) as base_url, ThreadPoolExecutor(16) as executor:

        async def complete(prompt: list[int], token_count: int) -> tuple[list[int], Usage]:
            body = {"prompt": prompt, "n_predict": token_count, "temperature": 0, "return_tokens": True}
            reply = await asyncio.wrap_future(executor.submit(request_json, f"{base_url}/completion", body))
            return reply["tokens"], Usage(len(prompt), len(prompt) - reply["timings"]["prompt_n"])

        yield complete
