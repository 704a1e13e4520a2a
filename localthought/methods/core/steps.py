"""Reasoning steps: generating a chain of them, and prompting for the next one."""

from collections.abc import Sequence
from functools import partial

from localthought.library.types import Hit
from localthought.methods.core.generation import drop_truncated_sentence
from localthought.methods.core.inquiry import Inquiry
from localthought.methods.core.prompts import PromptFactory
from localthought.methods.core.question import Task
from localthought.methods.core.templates import render_template
from localthought.system.concurrency import together
from localthought.trace import Node

SAMPLING_TEMPERATURE = 0.7
_DEFAULT_CHAIN_STEPS = 4


async def generate_chains(
    inquiry: Inquiry, passages: Sequence[Hit], chain_count: int = 1, temperature: float = 0
) -> list[Node]:
    """Generate chains of thought concurrently, from one prompt."""
    task, templates = inquiry.task, inquiry.templates["cot"]
    template = templates["think_in_format" if task.step else "think"]
    reply_start = task.step_start or ("" if task.step else templates["start"])
    make_prompt = partial(inquiry.prompt, template=template, reply_start=reply_start, step=task.step)
    max_tokens = inquiry.builder.clamp_token_budget((task.depth or _DEFAULT_CHAIN_STEPS) * task.step_tokens)
    passages = inquiry.read(inquiry.root, passages, make_prompt, max_tokens)
    prompt = make_prompt(passages)
    chains = [inquiry.trace.add("chain", [inquiry.root], 1, text=task.step_start) for _ in range(chain_count)]
    await together(inquiry.write(chain, prompt, max_tokens, temperature=temperature) for chain in chains)
    for chain in chains:
        chain.score = task.score_steps(split_steps(task, drop_truncated_sentence(chain)))
        inquiry.recorder.record_evidence(chain, passages)
    return chains


def split_steps(task: Task, chain: str) -> list[str]:
    steps = chain.split(next(iter(task.step_stop), "\n"))
    return [step.strip("\n").rstrip() for step in steps if step.strip()][: task.depth]


def create_prompt_factory(
    inquiry: Inquiry, template: str, steps: Sequence[str], default_request: str, **fields: str
) -> PromptFactory:
    """For the step that follows `steps`. `task.step`, if set, replaces `default_request`."""
    task, steps_template = inquiry.task, inquiry.templates["layout"]["steps"]
    fields["steps"] = render_template(steps_template, steps="\n".join(steps)) if steps else ""
    fields["step"] = task.step or default_request
    return lambda passages: inquiry.prompt(passages, template, reply_start=task.step_start, **fields)


def get_step_token_budget(inquiry: Inquiry, depth: int) -> int:
    """`depth` steps together take at most a quarter of the context window."""
    return inquiry.builder.clamp_token_budget(inquiry.task.step_tokens, divisor=4 * depth)
