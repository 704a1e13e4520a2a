"""RATT, the Retrieval Augmented Thought Tree (Zhang et al. 2024, section 3).

`exhaustive` runs every step for every branch in every round. Otherwise the shortcuts apply.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice

from localthought.library.types import Level, Query
from localthought.methods.core.answering import answer, check_abstention, generate_answer
from localthought.methods.core.generation import drop_truncated_sentence
from localthought.methods.core.inquiry import Inquiry
from localthought.methods.core.retrieval import exclude_hits
from localthought.methods.core.steps import SAMPLING_TEMPERATURE
from localthought.methods.ratt import evidence, shortcuts, stepwise
from localthought.methods.ratt.evidence import Chain, build_next_query, extend_chains
from localthought.methods.ratt.state import Branch, RattPrompts, RoundState, is_enabled
from localthought.methods.thot.analysis import walk
from localthought.settings import Settings
from localthought.system.concurrency import together
from localthought.trace import Node


async def run_ratt(inquiry: Inquiry) -> Node:
    settings = inquiry.settings
    state = RoundState(inquiry.root, inquiry.search_for_question())
    if inquiry.library and not state.evidence:
        return await answer(inquiry, state.node, [])
    for round in range(1, settings.rounds + 1):
        branches = shortcuts.merge_duplicates(inquiry, await generate_branches(inquiry, state, round))
        await together(score_lookahead(inquiry, state, branch) for branch in branches)
        if inquiry.library:
            retrieve_evidence(inquiry, state, branches, get_retrieval_level(settings, round))
        # Prune after retrieval, because a thought with a low score may still retrieve the best evidence.
        branches = shortcuts.prune_branches(inquiry, branches)
        if state.evidence and is_enabled(settings, "correction"):
            await together(correct_thought(inquiry, state, branch) for branch in branches)
        previous, state = state, await integrate_thoughts(inquiry, state, branches)
        if stepwise.is_complete(inquiry.task, state) or (
            round < settings.rounds and shortcuts.has_converged(inquiry, previous, state)
        ):
            break
    if abstention := check_abstention(inquiry, state.node, state.evidence):
        return abstention
    if settings.reading == "thot" and state.evidence:
        analysis = await walk(inquiry, state.node, state.evidence)
        state.node, state.notes = analysis, f"{state.notes}\n{drop_truncated_sentence(analysis)}".strip()
    return await generate_answer(inquiry, state.node, state.evidence, state.notes)


async def generate_branches(inquiry: Inquiry, state: RoundState, round: int) -> list[Branch]:
    """Generate m thoughts from one shared prefix, each with a different strategy and starting passage."""
    prompts = RattPrompts(inquiry, state.notes)
    # Fit once, for the longest lookahead prompt, so that all branches read the same passages.
    reply_tokens = prompts.max_tokens * 3 // 2
    passages = inquiry.read(state.node, state.evidence, prompts.build_longest_lookahead, reply_tokens)
    starts = [*state.chains[:1], *(Chain((hit,)) for hit in passages)] if inquiry.library else [Chain()]
    passages, branches = state.order_for_cache(passages), []
    combinations = zip(cycle(prompts.strategy_names), cycle(starts))
    for strategy, start in islice(combinations, inquiry.settings.branches):
        prompt = prompts.build_thought(passages, strategy, start.passages)
        node = inquiry.trace.add("thought", [state.node], round, text=prompt.reply_start, strategy=strategy)
        branches.append(Branch(node, prompt, start))
    generate = partial(
        inquiry.write,
        temperature=SAMPLING_TEMPERATURE,
        stop=inquiry.task.step_stop,
        one_sentence=shortcuts.should_limit_to_one_sentence(inquiry),
    )
    await together(generate(branch.node, branch.prompt, prompts.max_tokens) for branch in branches)
    return branches


async def score_lookahead(inquiry: Inquiry, state: RoundState, branch: Branch) -> None:
    """Score a thought by `task.check`, or else by the model's probability that it leads to the answer."""
    score = stepwise.score_next_step(inquiry.task, state, branch.node.text)
    if score is None and is_enabled(inquiry.settings, "lookahead"):
        prompt = branch.prompt.followed_by(branch.node.text, inquiry.templates["ratt"]["look_ahead"])
        score = await inquiry.chance_of_yes(prompt)
    if score is not None:
        branch.node.score = branch.score = score
        inquiry.trace.notify_changed(branch.node)


def get_retrieval_level(settings: Settings, round: int) -> Level:
    """Go from broad to detailed. By default each level gets a third of the rounds."""
    if not is_enabled(settings, "stages"):
        return Level.TARGETED
    third = (settings.rounds + 1) // 3
    if round <= (third if settings.broad_rounds is None else settings.broad_rounds):
        return Level.BROAD
    if round > settings.rounds - (third if settings.detailed_rounds is None else settings.detailed_rounds):
        return Level.DETAILED
    return Level.TARGETED


def retrieve_evidence(inquiry: Inquiry, state: RoundState, branches: Sequence[Branch], level: Level) -> None:
    """Search with each thought, and weight its score by the best evidence chain that it retrieves."""
    if is_enabled(inquiry.settings, "hops"):
        queries = [build_next_query(inquiry.query, branch.chain, branch.claim, level) for branch in branches]
    else:
        queries = [Query(inquiry.query, branch.claim, level) for branch in branches]
    results = zip(branches, inquiry.search(queries), strict=True)
    chains = extend_chains(inquiry, [(branch.chain, [*state.evidence, *hits]) for branch, hits in results])
    ranked = sorted(chains, key=lambda chain: -chain.value)
    for branch, chain in zip(branches, chains, strict=True):
        # Branches with the same set of passages use its best order, so that they share a prefix.
        branch.chain = next(other for other in ranked if other.ids == chain.ids)
        branch.node.score = branch.score = branch.score * math.exp(branch.chain.value - ranked[0].value)
        branch.node.level, branch.node.evidence = level.value, [hit.id for hit in branch.chain.passages]
        inquiry.trace.notify_changed(branch.node)


async def correct_thought(inquiry: Inquiry, state: RoundState, branch: Branch) -> None:
    """Rewrite a thought against its passages."""
    thought, prompts = branch.node, RattPrompts(inquiry, state.notes)
    make_prompt = partial(prompts.build_correction, thought=thought.text)
    passages = inquiry.read(thought, branch.chain.passages or state.evidence, make_prompt, prompts.max_tokens)
    passages = state.order_for_cache(passages)
    if await shortcuts.is_supported(inquiry, branch, passages):
        return
    branch.prompt = make_prompt(passages)
    branch.node = inquiry.trace.add(
        "correction", [thought], thought.round, text=branch.prompt.reply_start, strategy=thought.strategy
    )
    branch.node.evidence = list(thought.evidence)
    await inquiry.write(branch.node, branch.prompt, prompts.max_tokens, stop=inquiry.task.step_stop)
    if stepwise.score_next_step(inquiry.task, state, branch.node.text) == 0:
        inquiry.trace.add_note(branch.node, "It is against the rules, so the thought stands.", "pruned")
        branch.node = thought


async def integrate_thoughts(inquiry: Inquiry, state: RoundState, branches: Sequence[Branch]) -> RoundState:
    """Merge the thoughts, best first, and their evidence into the node that starts the next round."""
    ranked = sorted(branches, key=lambda branch: -branch.score)
    node = inquiry.trace.add("integration", [branch.node for branch in branches], state.node.round + 1)
    chains, hits = state.chains, state.evidence
    if inquiry.library:
        chains = sorted([*chains, *(branch.chain for branch in ranked)], key=lambda chain: -chain.value)
        candidates = evidence.deduplicate_hits([*hits, *(hit for chain in chains for hit in chain.passages)])
        hits = evidence.select_evidence(inquiry, chains, candidates)
        inquiry.recorder.note_passages(node, "Left out, as less relevant", exclude_hits(candidates, hits))
    findings = [branch.node.text for branch in ranked if branch.score or not inquiry.task.check]
    if not findings:
        return stepwise.backtrack_path(inquiry.trace, replace(state, node=node))

    prompts = RattPrompts(inquiry, state.notes)
    make_prompt = partial(prompts.build_integration, findings=findings)
    required, reply_tokens = inquiry.resolved.context or hits[:2], prompts.max_tokens * 3 // 2
    while len(findings) > 1 and not inquiry.builder.fits_context(make_prompt(required), reply_tokens):
        findings.pop()
        inquiry.trace.add_note(node, f"Left out, for lack of context: node {ranked[len(findings)].node.id}.")
    passages = state.order_for_cache(inquiry.read(node, hits, make_prompt, reply_tokens))
    if not shortcuts.adopt_single_branch(inquiry, node, branches):
        prompt = make_prompt(passages)
        inquiry.trace.append_text(node, prompt.reply_start)
        await inquiry.write(node, prompt, reply_tokens, stop=inquiry.task.step_stop)
    merged = replace(state, node=node, evidence=hits, notes="", chains=chains)
    if inquiry.task.step:
        return stepwise.extend_path(inquiry, merged, findings)
    return replace(merged, notes=await evidence.filter_supported_notes(inquiry, node, passages))
