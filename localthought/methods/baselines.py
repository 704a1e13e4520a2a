"""The papers' baselines without a search over steps: io, rag, compress, cot and cot-sc."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from localthought.library.types import Hit
from localthought.methods.core import answering
from localthought.methods.core.generation import drop_truncated_sentence
from localthought.methods.core.inquiry import Inquiry
from localthought.methods.core.quotes import match_reply_quotes, split_quotes
from localthought.methods.core.steps import SAMPLING_TEMPERATURE, generate_chains
from localthought.system.concurrency import together
from localthought.trace import Node, Trace

_MAX_EXTRACT_TOKENS = 128
_VOTE_TERM = re.compile(r"-?\d+(?:[.,]\d+)*|\w+|[^\w\s.,;:!?'\"]")
_ARTICLES = {"a", "an", "the"}


async def run_io(inquiry: Inquiry) -> Node:
    """Answer without retrieval."""
    return await answering.answer(inquiry, inquiry.root, [])


async def run_rag(inquiry: Inquiry) -> Node:
    """Answer from the top k passages."""
    return await answering.answer(inquiry, inquiry.root, inquiry.search_for_question())


async def run_compress(inquiry: Inquiry) -> Node:
    """Extract the relevant sentences of all passages concurrently, and answer from the extracts."""
    passages = inquiry.search_for_question()
    if abstention := answering.check_abstention(inquiry, inquiry.root, passages):
        return abstention
    if not passages:
        return await answering.generate_answer(inquiry, inquiry.root, [])
    nodes = [inquiry.trace.add("extract", [inquiry.root], 1) for _ in passages]
    pairs = zip(nodes, passages, strict=True)
    extracts = [hit for hit in await together(_extract_quotes(inquiry, *pair) for pair in pairs) if hit.text]
    node = inquiry.trace.add("combination", nodes, 1, text="\n".join(hit.text for hit in extracts))
    if not extracts:
        inquiry.trace.add_note(node, "Nothing was extracted, so the passages are read whole.")
    return await answering.generate_answer(inquiry, node, extracts or passages)


async def _extract_quotes(inquiry: Inquiry, node: Node, passage: Hit) -> Hit:
    """Return `passage` with only the sentences that the model copied."""
    make_prompt = partial(inquiry.prompt, template=inquiry.templates["compress"]["extract"])
    max_tokens = inquiry.builder.clamp_token_budget(_MAX_EXTRACT_TOKENS)
    [passage] = inquiry.read(node, [passage], make_prompt, max_tokens)
    await inquiry.write(node, make_prompt([passage]), max_tokens)
    quotes = split_quotes(passage)
    copied = match_reply_quotes(node.text, quotes)
    if not copied:
        inquiry.trace.add_note(node, "It copies nothing from its passage.", "pruned")
    return replace(passage, text="\n".join(quote for quote in quotes if quote in copied))


async def run_cot(inquiry: Inquiry) -> Node:
    """Chain of Thought: reason step by step, then answer."""
    passages = inquiry.search_for_question()
    if abstention := answering.check_abstention(inquiry, inquiry.root, passages):
        return abstention
    [chain] = await generate_chains(inquiry, passages)
    return await answering.generate_answer(inquiry, chain, passages, drop_truncated_sentence(chain))


async def run_cot_sc(inquiry: Inquiry) -> Node:
    """Chain of Thought with self-consistency: sample m chains from one prefix, then vote."""
    passages = inquiry.search_for_question()
    if abstention := answering.check_abstention(inquiry, inquiry.root, passages):
        return abstention
    chains = await generate_chains(inquiry, passages, inquiry.settings.branches, SAMPLING_TEMPERATURE)
    # Long answers are never equal, so the votes are short answers.
    vote_format, prompts = answering.get_answer_format(inquiry, bool(passages), short=True), []
    for chain in _select_voting_chains(inquiry.trace, chains):
        vote, notes = inquiry.trace.add("vote", [chain], 1), drop_truncated_sentence(chain)
        inquiry = vote_format.fit_history(inquiry, passages, notes)
        prompts.append((vote, vote_format.fit_prompt(inquiry, vote, passages, notes)))
    votes = await together(vote_format.generate_text(inquiry, vote, prompt) for vote, prompt in prompts)
    winning_votes = _count_votes(inquiry, votes)
    winner = winning_votes[0]
    if vote_format != answering.get_answer_format(inquiry, bool(passages)):
        chain_text = drop_truncated_sentence(inquiry.trace.nodes[winner.parents[0]])
        notes = f"{chain_text}\n{vote_format.reply_start} {winner.text}"
        return await answering.generate_answer(inquiry, winner, passages, notes)
    node = answering.add_answer_node(inquiry.trace, winning_votes)
    node.evidence, node.truncated = list(winner.evidence), winner.truncated
    inquiry.trace.append_text(node, winner.text)
    return node


def _select_voting_chains(trace: Trace, chains: Sequence[Node]) -> Sequence[Node]:
    """Prefer chains that `task.check` scores as solved, then valid ones, then all."""
    kept = [chain for chain in chains if chain.score == 1] or [chain for chain in chains if chain.score != 0]
    for chain in chains:
        if kept and chain not in kept:
            trace.add_note(chain, "The task's checker prefers other chains.", "pruned")
    return kept or chains


def _count_votes(inquiry: Inquiry, votes: Sequence[Node]) -> list[Node]:
    """Score each vote by its answer's fraction, and return the winner's votes. The earliest wins a tie."""
    answers = [(inquiry.task.canonical or _normalize_vote)(vote.text) for vote in votes]
    counts = Counter(filter(None, answers))
    for vote, text in zip(votes, answers, strict=True):
        vote.score = counts[text] / len(votes)
        inquiry.trace.notify_changed(vote)
    winner = max(answers, key=counts.__getitem__)
    return [vote for vote, text in zip(votes, answers, strict=True) if text == winner]


def _normalize_vote(text: str) -> str:
    terms = _VOTE_TERM.findall(text.casefold())
    return " ".join([term for term in terms if term not in _ARTICLES] or terms)
