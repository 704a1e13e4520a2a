"""Fits earlier turns into a prompt: the latest verbatim, and older ones as Thread of Thought notes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from localthought.answer import Answer
from localthought.engine import Message, Model, Prompt
from localthought.errors import UsageError
from localthought.grounding.citations import Citation
from localthought.library.types import Hit
from localthought.methods.core.answering import get_answer_format
from localthought.methods.core.inquiry import Inquiry
from localthought.methods.thot.analysis import walk
from localthought.text.terms import compute_overlap_ratio, extract_term_set

# With more verbatim turns than this, answers degrade even if all of them fit the context window.
_MAX_RECENT_TURNS = 12
# Bounds the cost of a turn, however long the conversation is.
_MAX_SUMMARIZED_TOKENS = 8192


@dataclass(frozen=True)
class Turn:
    question: str
    reply: str
    search: str = ""
    """The standalone form of `question`. Empty for a turn that was given as messages."""
    answer: Answer | None = None


def convert_to_messages(turns: Iterable[Turn]) -> list[Message]:
    pairs = ((Message("user", turn.question), Message("assistant", turn.reply)) for turn in turns)
    return [message for pair in pairs for message in pair]


def convert_to_turns(messages: Iterable[Message]) -> list[Turn]:
    """Chat templates require alternating roles, so consecutive messages of one role are joined."""
    pairs: list[tuple[list[str], list[str]]] = []
    for message in messages:
        if message.role not in ("user", "assistant") or not isinstance(message.content, str):
            raise UsageError("Each message needs the role system, user or assistant, and text content.")
        if message.role == "user" and (not pairs or pairs[-1][1]):
            pairs.append(([], []))
        if pairs:  # An assistant message before the first question is dropped.
            questions, replies = pairs[-1]
            (questions if message.role == "user" else replies).append(message.content)
    if pairs and not pairs[-1][1]:
        raise UsageError("The messages end with a question that has no reply. Give that one to ask().")
    return [Turn("\n\n".join(questions), "\n\n".join(replies)) for questions, replies in pairs]


def format_history_entry(inquiry: Inquiry, citations: Sequence[Citation], passages: Sequence[Hit]) -> str:
    """Return the question as later prompts show it: after the first passage that its answer cites.

    Each turn is then an example of answering from a passage, and a small model copies its reply less often.
    """
    for citation in citations:
        for passage in passages:
            if passage.path == citation.path and citation.quote in passage.text:
                request = get_answer_format(inquiry, has_passages=True).request
                return inquiry.builder.format_request([passage], request).content
    return inquiry.question


async def fit_history(inquiry: Inquiry, turns: Sequence[Turn]) -> list[Message]:
    """Return the messages that represent `turns`, in at most half of the free context."""
    free_tokens = inquiry.builder.count_free_tokens(inquiry.builder.build_base_prompt())
    entries = (turn.answer.history_entry if turn.answer else "" for turn in turns)
    turns = [
        replace(turn, question=entry or turn.question) for turn, entry in zip(turns, entries, strict=True)
    ]
    sizes = [_count_turn_tokens(inquiry.model, turn) for turn in turns]
    start = _find_recent_start(sizes, free_tokens // 4)
    # A request such as "Make that shorter" needs the whole last reply.
    if turns and start == len(turns) and sizes[-1] <= free_tokens // 3:
        start -= 1
    kept = list(turns[start:])
    if start:
        # Just before the last turn, since the summary changes every time and ends the cached prefix.
        token_budget = free_tokens // 2 - sum(sizes[start:])
        kept[-1:-1] = await _summarize_old_turns(inquiry, turns[:start], sizes, token_budget)
    return convert_to_messages(kept)


def _find_recent_start(sizes: Sequence[int], max_tokens: int) -> int:
    """Turns are evicted by halves. Evicting one per turn would invalidate the cached prefix every time."""
    start = 0
    for end in range(1, len(sizes) + 1):
        if sum(sizes[start:end]) > max_tokens or end - start > _MAX_RECENT_TURNS:
            while sum(sizes[start:end]) > max_tokens // 2 or end - start > _MAX_RECENT_TURNS // 2:
                start += 1
    return start


async def _summarize_old_turns(
    inquiry: Inquiry, turns: Sequence[Turn], sizes: Sequence[int], token_budget: int
) -> list[Turn]:
    """Return notes on `turns`, and the turn that is closest to the query, as far as `token_budget` allows."""
    query_terms = extract_term_set(inquiry.query)
    overlaps = [
        compute_overlap_ratio(query_terms, extract_term_set(f"{turn.search or turn.question} {turn.reply}"))
        for turn in turns
    ]
    ranked = sorted(range(len(turns)), key=lambda index: (-overlaps[index], -index))
    selected, token_count = [], 0
    for index in ranked:
        if token_count < _MAX_SUMMARIZED_TOKENS:
            selected.append(index)
            token_count += sizes[index]

    notes = await _analyze_turns(inquiry, [turns[index] for index in sorted(selected)], len(turns))
    closest = ranked[0]
    quoted = [turns[closest]] if overlaps[closest] and sizes[closest] <= token_budget // 2 else []
    token_budget -= sizes[closest] if quoted else 0
    request = inquiry.templates["chat"]["recall"]
    while notes and _count_turn_tokens(inquiry.model, Turn(request, notes)) > token_budget:
        notes = notes[len(notes) // 8 + 1 :]  # An analysis ends with its conclusions.
    return [Turn(request, notes), *quoted] if notes else quoted


async def _analyze_turns(inquiry: Inquiry, turns: Sequence[Turn], total_count: int) -> str:
    first_id = len(inquiry.trace.nodes)
    passages = inquiry.builder.convert_to_passages(convert_to_messages(turns))
    analysis = await walk(inquiry.replace_history(()), inquiry.root, passages)
    for node in inquiry.trace.nodes[first_id:]:
        node.strategy = "earlier turns"
    inquiry.trace.add_note(analysis, f"Earlier turns read: {len(turns):,} of {total_count:,}.")
    return analysis.text


def _count_turn_tokens(model: Model, turn: Turn) -> int:
    next_question = [Message("user", "?")]
    with_turn = Prompt([*convert_to_messages([turn]), *next_question])
    return model.count_tokens(with_turn) - model.count_tokens(Prompt(next_question))
