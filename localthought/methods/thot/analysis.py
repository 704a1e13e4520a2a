"""Analyzes passages (Zhou et al. 2023): in one call, or chunk by chunk with notes carried forward."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from localthought.engine import Prompt
from localthought.library.types import Hit
from localthought.methods.core.generation import drop_truncated_sentence
from localthought.methods.core.inquiry import Inquiry
from localthought.methods.core.prompts import PromptBuilder
from localthought.methods.core.quotes import match_question_quotes, match_reply_quotes, split_quotes
from localthought.methods.core.templates import render_template
from localthought.methods.thot.notes import (
    Note,
    combine_notes,
    count_note_tokens,
    format_notes,
    get_note_nodes,
    pack_items,
    select_notes,
)
from localthought.text.sentences import split_sentences, split_spans
from localthought.trace import Node

MAX_NOTES_TOKENS = 2048
_BASE_ANALYSIS_TOKENS, _ANALYSIS_TOKENS_PER_PASSAGE, _MAX_ANALYSIS_TOKENS = 96, 40, 768
# An analysis of a few lines cannot cover more than this, whatever the context window.
_MAX_CHUNK_TOKENS = 768
_MIN_SPLIT_CHARS = 80
_MAX_CHUNK_ANALYSIS_TOKENS = 160
_MAX_FINDING_TOKENS = 128
_MAX_CARRIED_TOKENS = 192
# Low, because a dropped chunk cannot be recovered, while an irrelevant note only costs tokens.
_MIN_RELEVANCE_PROBABILITY = 0.1
_MIN_PARAPHRASE_PROBABILITY = 0.95


async def walk(inquiry: Inquiry, parent: Node, passages: Sequence[Hit]) -> Node:
    """Analyze any number of passages. The node's text is the notes, in at most a quarter of the window."""
    prompt = build_analysis_prompt(inquiry.builder, passages)
    max_tokens = get_analysis_token_budget(inquiry.builder, passages)
    if not inquiry.builder.fits_context(prompt, max_tokens):
        return await analyze_in_chunks(inquiry, parent, passages)
    return await generate_analysis(inquiry, parent, passages, prompt, max_tokens)


async def analyze_in_chunks(inquiry: Inquiry, parent: Node, passages: Sequence[Hit]) -> Node:
    """Read each chunk with a selection of the notes so far, and combine all notes at the end."""
    builder = inquiry.builder
    carried_tokens = builder.clamp_token_budget(_MAX_CARRIED_TOKENS, divisor=8)
    chunks = list(split_into_chunks(inquiry, passages, carried_tokens))
    notes: list[Note] = []
    last_node = parent
    with inquiry.recorder.reporter.track_progress("Reading", len(chunks), "parts") as advance:
        for chunk in chunks:
            carried_notes = format_notes(builder, select_notes(builder, notes, carried_tokens))
            last_node, chunk_notes = await analyze_chunk(inquiry, last_node, chunk, carried_notes)
            notes += chunk_notes
            advance(1)

    max_tokens = builder.clamp_token_budget(MAX_NOTES_TOKENS)
    combined = await combine_notes(inquiry, notes, max_tokens)
    parents = get_note_nodes(combined) or [last_node]
    node = inquiry.trace.add("combination", parents, max(parent.round for parent in parents))
    if count_note_tokens(builder, combined) > max_tokens:
        combined = select_notes(builder, combined, max_tokens)
        inquiry.trace.add_note(node, "Left out, for lack of context: the notes furthest from the question.")
    inquiry.trace.append_text(node, format_notes(builder, combined))
    inquiry.recorder.record_evidence(node, passages)
    return node


def split_into_chunks(inquiry: Inquiry, passages: Iterable[Hit], note_tokens: int = 0) -> Iterator[list[Hit]]:
    """Group consecutive passages, so that every prompt of `analyze_chunk` fits with `note_tokens` of notes.

    A passage that exceeds a chunk is split into pieces that keep its id.
    """
    builder, notes = inquiry.builder, " " if note_tokens else ""
    longest_request = max(_render_chunk_requests(inquiry), key=builder.count_text_tokens)
    reply_tokens = note_tokens + sum(_get_chunk_token_budgets(builder))

    def make_prompt(chunk: Sequence[Hit]) -> Prompt:
        return build_analysis_prompt(builder, chunk, notes).followed_by("", longest_request)

    reserved_tokens = max(reply_tokens, builder.count_free_tokens(make_prompt([])) - _MAX_CHUNK_TOKENS)

    def fits_chunk(chunk: Sequence[Hit]) -> bool:
        return builder.fits_context(make_prompt(chunk), reserved_tokens)

    def split_passage(hit: Hit) -> Iterator[Hit]:
        if fits_chunk([hit]):
            yield hit
        elif len(hit.text) <= _MIN_SPLIT_CHARS:
            builder.check_context_limit(make_prompt([hit]), reply_tokens)
            yield hit
        else:
            # Record the whole passage, since a citation may come from any of its pieces.
            inquiry.recorder.record_passages([hit])
            for start, end, _ in split_spans(hit.text, [], 1, len(hit.text) * 2 // 3):
                yield from split_passage(replace(hit, text=hit.text[start:end]))

    return pack_items((piece for hit in passages for piece in split_passage(hit)), fits_chunk)


async def analyze_chunk(
    inquiry: Inquiry, parent: Node, chunk: Sequence[Hit], carried_notes: str = ""
) -> tuple[Node, list[Note]]:
    """Return the last node that was added, and the notes on `chunk`: none if it is irrelevant."""
    analysis_tokens, finding_tokens = _get_chunk_token_budgets(inquiry.builder)
    prompt = build_analysis_prompt(inquiry.builder, chunk, carried_notes)
    analysis = await generate_analysis(inquiry, parent, chunk, prompt, analysis_tokens)
    continue_prompt = partial(prompt.followed_by, drop_truncated_sentence(analysis))
    relevance_prompt, finding_prompt = map(continue_prompt, _render_chunk_requests(inquiry))
    analysis.score = await inquiry.chance_of_yes(relevance_prompt)
    if analysis.score < _MIN_RELEVANCE_PROBABILITY:
        inquiry.trace.add_note(analysis, "This part does not bear on the question.", "pruned")
        return analysis, []
    node = inquiry.trace.add("finding", [analysis], analysis.round)
    inquiry.recorder.record_evidence(node, chunk)
    await inquiry.write(node, finding_prompt, finding_tokens)
    notes = _select_quotes(inquiry.query, node, chunk)
    if analysis.score >= _MIN_PARAPHRASE_PROBABILITY:
        notes += [replace(notes[-1], text=text) for text in split_sentences(drop_truncated_sentence(node))]
    return node, list({(note.source, note.text): note for note in notes}.values())


async def generate_analysis(
    inquiry: Inquiry, parent: Node, passages: Sequence[Hit], prompt: Prompt, max_tokens: int
) -> Node:
    node = inquiry.trace.add("analysis", [parent], max(parent.round, 1))
    inquiry.recorder.record_evidence(node, passages)
    await inquiry.write(node, prompt, max_tokens)
    return node


def build_analysis_prompt(builder: PromptBuilder, passages: Sequence[Hit], notes: str = "") -> Prompt:
    templates = builder.question.templates["thot"]
    return builder.build_prompt(passages, templates["analyse"], notes=notes, trigger=templates["trigger"])


def get_analysis_token_budget(builder: PromptBuilder, passages: Sequence[Hit]) -> int:
    item_count = len(passages) + len(builder.question.history) // 4
    max_tokens = _BASE_ANALYSIS_TOKENS + _ANALYSIS_TOKENS_PER_PASSAGE * item_count
    return builder.clamp_token_budget(min(max_tokens, _MAX_ANALYSIS_TOKENS))


def _select_quotes(query: str, node: Node, chunk: Sequence[Hit]) -> list[Note]:
    """Return the sentences of `chunk` that match `node.text` or `query`, or else its first sentence."""
    notes = [Note(node, hit, quote) for hit in chunk for quote in split_quotes(hit)]
    quotes = [note.text for note in notes]
    matches = match_reply_quotes(node.text, quotes) | match_question_quotes(query, quotes)
    return [note for note in notes if note.text in matches] or notes[:1]


def _get_chunk_token_budgets(builder: PromptBuilder) -> tuple[int, int]:
    analysis_tokens = builder.clamp_token_budget(_MAX_CHUNK_ANALYSIS_TOKENS, divisor=10)
    return analysis_tokens, builder.clamp_token_budget(_MAX_FINDING_TOKENS, divisor=12)


def _render_chunk_requests(inquiry: Inquiry) -> list[str]:
    templates = inquiry.templates["thot"]
    return [render_template(templates[name], question=inquiry.question) for name in ("bears", "find")]
