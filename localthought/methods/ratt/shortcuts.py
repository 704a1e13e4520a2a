"""The work that RATT skips unless it is exhaustive. Each shortcut is recorded in the trace."""

import re
from collections.abc import Hashable, Sequence

from localthought.grounding.support import find_unsupported_sentences
from localthought.library.types import Hit
from localthought.methods.core.inquiry import Inquiry
from localthought.methods.ratt.evidence import get_support_probability
from localthought.methods.ratt.state import Branch, RoundState, is_enabled
from localthought.text.terms import compute_overlap_ratio, extract_term_set
from localthought.trace import Node

_TOKEN = re.compile(r"\w+(?:[.,]\d+)*|[^\w\s.,;:!?'\"]")
_MIN_FRACTION_OF_BEST_SCORE = 0.5
_MIN_QUESTION_COVERAGE = 2 / 3


def should_limit_to_one_sentence(inquiry: Inquiry) -> bool:
    """A round waits for its longest thought."""
    return is_enabled(inquiry.settings, "brevity") and not inquiry.task.step


def merge_duplicates(inquiry: Inquiry, branches: Sequence[Branch]) -> list[Branch]:
    """Equal thoughts with different starting passages are kept, since their queries differ."""
    if not is_enabled(inquiry.settings, "merging"):
        return list(branches)
    by_content: dict[Hashable, Branch] = {}
    for branch in branches:
        original = by_content.setdefault((_normalize_text(branch.claim), branch.chain.ids), branch)
        if original is not branch:
            inquiry.trace.add_note(branch.node, f"It says the same as node {original.node.id}.", "merged")
    return list(by_content.values())


def prune_branches(inquiry: Inquiry, branches: Sequence[Branch]) -> list[Branch]:
    """Drop low scores, but never the branch with the best evidence, whose thought can be corrected."""
    if not is_enabled(inquiry.settings, "pruning"):
        return list(branches)
    min_score = _MIN_FRACTION_OF_BEST_SCORE * max(branch.score for branch in branches)
    best_evidence = max(branches, key=lambda branch: branch.chain.value) if inquiry.library else None
    kept = [branch for branch in branches if branch.score >= min_score or branch is best_evidence]
    for branch in branches:
        if branch not in kept:
            inquiry.trace.add_note(branch.node, "It scored under half of the best thought.", "pruned")
    return kept


async def is_supported(inquiry: Inquiry, branch: Branch, passages: Sequence[Hit]) -> bool:
    """Models are biased towards Yes, so the thought must pass the lexical check as well."""
    if not is_enabled(inquiry.settings, "supported"):
        return False
    if not branch.claim or find_unsupported_sentences(branch.claim, inquiry.question, passages):
        return False
    if await get_support_probability(inquiry, branch.node.text, passages) <= 0.5:
        return False
    inquiry.trace.add_note(branch.node, "Its passages support it, so it is not corrected.", "supported")
    return True


def adopt_single_branch(inquiry: Inquiry, integration: Node, branches: Sequence[Branch]) -> bool:
    """If only one branch is left, copy its text into `integration` and return True."""
    if len(branches) > 1 or not is_enabled(inquiry.settings, "adopting"):
        return False
    integration.truncated = branches[0].node.truncated
    inquiry.trace.append_text(integration, branches[0].node.text)
    inquiry.trace.add_note(integration, "Only one branch is left, so there is nothing to merge.")
    return True


def has_converged(inquiry: Inquiry, previous: RoundState, current: RoundState) -> bool:
    if not is_enabled(inquiry.settings, "settling") or inquiry.task.step:
        return False
    if not current.chains:
        is_unchanged, is_covered = _normalize_text(current.notes) == _normalize_text(previous.notes), False
    else:
        is_unchanged = current.chains[0].ids <= {hit.id for hit in previous.evidence}
        query_terms, chain_terms = extract_term_set(inquiry.query), extract_term_set(current.chains[0].text)
        is_covered = compute_overlap_ratio(query_terms, chain_terms) >= _MIN_QUESTION_COVERAGE
    if is_unchanged or is_covered:
        reason = "This round added nothing" if is_unchanged else "The evidence covers the question"
        inquiry.trace.add_note(current.node, f"{reason}, so the search stops.", "settled")
    return is_unchanged or is_covered


def _normalize_text(text: str) -> tuple[str, ...]:
    """Drop only case and punctuation: one word, or the word order, can reverse a thought."""
    return tuple(_TOKEN.findall(text.casefold()))
