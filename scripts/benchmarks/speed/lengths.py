"""A question's calls reduced to their lengths, so that a model with random weights can do the same work."""

import asyncio
import json
import random
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from localthought.engine.backend import Logits
from localthought.engine.cache import get_common_prefix_length
from localthought.engine.local import Engine
from localthought.engine.protocol import Usage
from localthought.engine.scheduler import Request

LENGTHS_FILE = Path(__file__).with_name("lengths.json")

CompletionFunction = Callable[[list[int], int], Awaitable[tuple[list[int], Usage]]]
"""Takes a prompt and a token count, and generates exactly that many tokens."""


class CallLengths(NamedTuple):
    source_index: int
    """The earlier call whose prompt and reply share the longest prefix with this prompt."""
    prefix_length: int
    suffix_length: int
    reply_length: int
    dependency_count: int
    """The call starts after this many calls have finished."""
    finish_index: int
    """Its index in the order of completion."""


@contextmanager
def record_calls(engine: Engine, questions: list[list[CallLengths]]) -> Iterator[None]:
    """Append the calls made inside the block to `questions`, as one list."""
    calls: list[CallLengths] = []
    texts: list[list[int]] = []
    finished, run_request = [], engine.run_request

    async def record_request(request: Request) -> None:
        index, prompt, sample, sampled = len(calls), request.prompt, request.sample_token, []
        shared, source = max(
            ((get_common_prefix_length(text, prompt), n) for n, text in enumerate(texts)), default=(0, 0)
        )
        calls.append(CallLengths(source, shared, len(prompt) - shared, 0, len(finished), 0))
        texts.append(prompt)

        def record_token(logits: Logits) -> int | None:
            sampled.append(token := sample(logits))
            return token

        request.sample_token = record_token
        await run_request(request)
        texts[index] = prompt + sampled[:-1]
        calls[index] = calls[index]._replace(reply_length=len(sampled), finish_index=len(finished))
        finished.append(index)

    with patch.object(engine, "run_request", record_request):
        yield
    questions.append(calls)


async def replay_calls(
    calls: Sequence[CallLengths], complete: CompletionFunction, tokens: range, seed: int
) -> Usage:
    """Make the calls with random tokens, each as soon as its dependencies have finished."""
    generator, usage = random.Random(seed), Usage()
    texts: list[list[int]] = []
    tasks: dict[int, asyncio.Task[None]] = {}

    async def run_call(text: list[int], reply_length: int) -> None:
        reply, call_usage = await complete(list(text), reply_length)
        text += reply
        usage.add(replace(call_usage, generated_tokens=len(reply)))

    for call in calls:
        for finish_index in range(call.dependency_count):
            await tasks[finish_index]
        texts.append(
            (texts[call.source_index][: call.prefix_length] if texts else [])
            + generator.choices(tokens, k=call.suffix_length)
        )
        tasks[call.finish_index] = asyncio.create_task(run_call(texts[-1], call.reply_length))
    await asyncio.gather(*tasks.values())
    return usage


def save_lengths(cases: Mapping[str, Sequence[Sequence[CallLengths]]], file: Path) -> None:
    lines = (
        f"{json.dumps(name)}:{json.dumps(questions, separators=(',', ':'))}"
        for name, questions in cases.items()
    )
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def load_lengths(file: Path = LENGTHS_FILE) -> dict[str, list[list[CallLengths]]]:
    cases = json.loads(file.read_text(encoding="utf-8"))
    return {
        name: [[CallLengths(*call) for call in calls] for calls in questions]
        for name, questions in cases.items()
    }
