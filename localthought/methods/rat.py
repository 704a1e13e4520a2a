"""Retrieval Augmented Thoughts (Wang et al. 2024): draft a chain, then retrieve for and revise each step."""

import math
from collections.abc import Sequence
from itertools import batched, zip_longest

from localthought.library.types import Hit, Query
from localthought.methods.core import steps
from localthought.methods.core.answering import answer
from localthought.methods.core.generation import drop_truncated_sentence
from localthought.methods.core.inquiry import Inquiry
from localthought.text.sentences import split_sentences
from localthought.trace import Node


async def run_rat(inquiry: Inquiry) -> Node:
    results = [inquiry.search_for_question()]
    if inquiry.library and not results[0]:
        return await answer(inquiry, inquiry.root, [])
    [node] = await steps.generate_chains(inquiry, results[0])
    draft = split_draft(inquiry, drop_truncated_sentence(node))
    max_tokens = steps.get_step_token_budget(inquiry, len(draft) or 1)
    revised_steps: list[str] = []
    for round, step in enumerate(draft, start=1):
        node = inquiry.trace.add("thought", [node], round, text=step)
        node.score = inquiry.task.score_steps([*revised_steps, step])
        if node.score and inquiry.builder.count_text_tokens(step) <= max_tokens:
            inquiry.trace.add_note(node, "The task's checker accepts it, so it is not revised.", "supported")
        else:
            results += inquiry.search([Query(inquiry.query, "\n".join([*revised_steps[-1:], step]))])
            node = await revise_step(inquiry, node, revised_steps, results[-1], max_tokens)
        revised_steps.append(node.text)
    # Interleave the searches by rank. Each step may add one passage to the k that rag reads.
    ranked = {hit.id: hit for hits in zip_longest(*results) for hit in hits if hit}
    passages = list(inquiry.resolved.context) or list(ranked.values())[: inquiry.top_k + len(draft)]
    return await answer(inquiry, node, passages, "\n".join(revised_steps))


def split_draft(inquiry: Inquiry, chain: str) -> list[str]:
    """Return the steps of `chain`. Without `task.depth`, they are joined into at most `rounds` steps."""
    draft = steps.split_steps(inquiry.task, chain)
    if inquiry.task.depth or not draft:
        return draft
    if len(draft) == 1 and not inquiry.task.step:
        draft = split_sentences(chain)
    group_size = math.ceil(len(draft) / inquiry.settings.rounds)
    return ["\n".join(group) for group in batched(draft, group_size, strict=False)]


async def revise_step(
    inquiry: Inquiry, draft: Node, earlier_steps: Sequence[str], passages: Sequence[Hit], max_tokens: int
) -> Node:
    task, templates = inquiry.task, inquiry.templates["rat"]
    make_prompt = steps.create_prompt_factory(
        inquiry, templates["revise"], earlier_steps, templates["step"], draft=draft.text
    )
    node = inquiry.trace.add("correction", [draft], draft.round, text=task.step_start)
    passages = inquiry.read(node, passages, make_prompt, max_tokens)
    await inquiry.write(node, make_prompt(passages), max_tokens, stop=task.step_stop)
    node.score = task.score_steps([*earlier_steps, node.text])
    inquiry.trace.notify_changed(node)
    return node
