"""Compares the logits of batched, forked and rewound sequences with those of fresh single runs."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from localthought.engine.backend import Logits
from localthought.engine.scheduler import Request, Scheduler


@dataclass
class ScriptedRequest:
    """A request with a forced reply, so that two runs see the same tokens."""

    prompt: list[int]
    reply: list[int]
    logits: list[Logits] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.request = Request(self.prompt, len(self.reply), self._next_token)

    def _next_token(self, logits: Logits) -> int:
        self.logits.append(logits.copy())
        return self.reply[len(self.logits) - 1]


def run_together(scheduler: Scheduler, scripts: Sequence[ScriptedRequest]) -> None:
    for script in scripts:
        scheduler.submit_request(script.request)
    while not scheduler.is_idle:
        for request in scheduler.step():
            if request.error:
                raise request.error


def run_tree(scheduler: Scheduler, text: list[int], scale: int) -> list[ScriptedRequest]:
    """Run siblings, follow-ups, a fork from the middle, eviction, and the siblings again.

    The prompts are spans of `text`, which needs `12 * scale` tokens.
    """
    generator = random.Random(0)

    def sample_span(length: int) -> list[int]:
        start = generator.randrange(len(text) - length)
        return text[start : start + length]

    def build_script(prompt: list[int]) -> ScriptedRequest:
        # The reply copies from the prompt and then diverges, so drafts are both accepted and rejected.
        return ScriptedRequest(prompt, prompt[3:10] + sample_span(4))

    prefix = text[: 4 * scale]
    siblings = [build_script(prefix + sample_span(scale // 2 + index)) for index in range(4)]
    batches = [
        siblings,
        [build_script(script.prompt + script.reply + sample_span(5)) for script in siblings],
        [build_script(prefix[: 2 * scale] + sample_span(scale)), build_script(siblings[0].prompt)],
    ]
    for batch in batches:
        run_together(scheduler, batch)
    evicting = [build_script([text[-1 - index], *sample_span(6 * scale)]) for index in range(6)]
    repeated = [ScriptedRequest(script.prompt, script.reply) for script in siblings]
    for batch in (evicting, repeated):
        run_together(scheduler, batch)
    return [script for batch in (*batches, evicting[-1:], repeated) for script in batch]


def run_alone(scheduler: Scheduler, script: ScriptedRequest) -> ScriptedRequest:
    """Run the same tokens as the only sequence in an empty cache."""
    scheduler.cache.clear()
    rerun = ScriptedRequest(script.prompt, script.reply)
    run_together(scheduler, [rerun])
    return rerun


def compute_relative_error(script: ScriptedRequest, reference: ScriptedRequest) -> float:
    """The maximum ‖a − b‖ / ‖b‖ over the reply's positions, after removing each row's mean."""
    actual, expected = (np.array(run.logits, np.float64) for run in (script, reference))
    actual, expected = (rows - rows.mean(axis=1, keepdims=True) for rows in (actual, expected))
    return float((np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)).max())
