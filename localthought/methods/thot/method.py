"""Thread of Thought (Zhou et al. 2023, section 3), on retrieved passages or, with `all`, on every passage."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from localthought.engine import Prompt
from localthought.library.types import Hit
from localthought.methods.core import answering
from localthought.methods.core.answering import AnswerFormat
from localthought.methods.core.generation import drop_truncated_sentence
from localthought.methods.core.inquiry import Inquiry
from localthought.methods.core.quotes import score_term_overlap
from localthought.methods.thot import analysis
from localthought.methods.thot.notes import (
    Note,
    combine_notes,
    convert_notes_to_passages,
    count_note_tokens,
    get_note_nodes,
    pack_items,
)
from localthought.system.concurrency import run_with_concurrency_limit
from localthought.trace import Node

_MAX_CONCURRENT_CHUNKS = 16


async def run_thot(inquiry: Inquiry) -> Node:
    passages, builder = inquiry.search_for_question(), inquiry.builder
    if abstention := answering.check_abstention(inquiry, inquiry.root, passages):
        return abstention
    answer_format = answering.get_answer_format(inquiry, bool(passages))
    prompt = analysis.build_analysis_prompt(builder, passages)
    max_tokens = analysis.get_analysis_token_budget(builder, passages)
    conclusion_prompt = _build_conclusion_prompt(inquiry, prompt, "", answer_format)
    if builder.fits_context(conclusion_prompt, max_tokens + answer_format.reserved_tokens):
        parent = await analysis.generate_analysis(inquiry, inquiry.root, passages, prompt, max_tokens)
        prompt = _build_conclusion_prompt(inquiry, prompt, drop_truncated_sentence(parent), answer_format)
    else:
        passages = [*builder.convert_to_passages(inquiry.resolved.history), *passages]
        inquiry = inquiry.replace_history(())
        parent = await analysis.analyze_in_chunks(inquiry, inquiry.root, passages)
        closest = _select_closest_passages(inquiry, passages, parent.text, answer_format)
        prompt = answer_format.build_prompt(inquiry.builder, closest, parent.text)
    node = answering.add_answer_node(inquiry.trace, [parent])
    inquiry.recorder.record_evidence(node, passages)
    return await answer_format.generate_text(inquiry, node, prompt)


def _build_conclusion_prompt(
    inquiry: Inquiry, analysis_prompt: Prompt, analysis_text: str, answer_format: AnswerFormat
) -> Prompt:
    """The second call continues the first, so only its request is uncached."""
    parts = [answer_format.short_rule, answer_format.request, inquiry.templates["thot"]["conclusion"]]
    prompt = analysis_prompt.followed_by(analysis_text, "\n".join(filter(None, parts)))
    return replace(prompt, reply_start=answer_format.reply_start)


def _select_closest_passages(
    inquiry: Inquiry, passages: Sequence[Hit], notes: str, answer_format: AnswerFormat
) -> list[Hit]:
    """Return up to `top_k` passages closest to the query that fit beside `notes`, which may omit details."""
    builder, reply_tokens = inquiry.builder, answer_format.reserved_tokens
    builder.check_context_limit(answer_format.build_prompt(builder, [], notes), reply_tokens)
    scores = score_term_overlap(inquiry.query, [hit.text for hit in passages])
    selected: list[int] = []
    for candidate in sorted(range(len(passages)), key=lambda index: -scores[index])[: inquiry.top_k]:
        extended = sorted([*selected, candidate])
        prompt = answer_format.build_prompt(builder, [passages[index] for index in extended], notes)
        if scores[candidate] and builder.fits_context(prompt, reply_tokens):
            selected = extended
    return [passages[index] for index in selected]


async def read_all_passages(inquiry: Inquiry) -> Node:
    notes, builder = await _analyze_all_chunks(inquiry), inquiry.builder
    if not notes and inquiry.settings.abstain:
        return answering.add_abstention_node(inquiry, inquiry.root)
    evidence_ids = dict.fromkeys(hit_id for node in get_note_nodes(notes) for hit_id in node.evidence)
    answer_format = answering.get_answer_format(inquiry, has_passages=True)
    reply_tokens = answer_format.reserved_tokens
    free_tokens = builder.count_free_tokens(answer_format.build_prompt(builder, []))
    # An answer that lists every finding can be as long as the notes.
    max_tokens = min(free_tokens - reply_tokens, free_tokens // 2, analysis.MAX_NOTES_TOKENS)
    notes = _sort_by_file_relevance(inquiry.query, await combine_notes(inquiry, notes, max_tokens))

    def make_prompt(section: Sequence[Note]) -> Prompt:
        return answer_format.build_prompt(builder, convert_notes_to_passages(section))

    def fits_section(section: Sequence[Note]) -> bool:
        is_within_budget = count_note_tokens(builder, section) <= max_tokens
        return is_within_budget and builder.fits_context(make_prompt(section), reply_tokens)

    node = answering.add_answer_node(inquiry.trace, get_note_nodes(notes) or [inquiry.root])
    node.evidence = list(evidence_ids)
    # Notes that still exceed the budget are answered section by section, since any may hold a list item.
    sections = list(pack_items(notes, fits_section)) or [[]]
    if len(sections) > 1:
        inquiry.trace.add_note(node, f"The notes do not fit at once, so it has {len(sections)} sections.")
    is_truncated = False
    for prompt in map(make_prompt, sections):
        builder.check_context_limit(prompt, reply_tokens)
        if node.text:
            inquiry.trace.append_text(node, "\n\n")
        is_truncated |= (await answer_format.generate_text(inquiry, node, prompt)).truncated
    node.truncated = is_truncated
    return node


def _sort_by_file_relevance(query: str, notes: Sequence[Note]) -> list[Note]:
    """A small model often stops a list early, so the best files come first. The sort is stable."""
    file_scores: dict[Path, float] = defaultdict(float)
    for note, score in zip(notes, score_term_overlap(query, [note.text for note in notes]), strict=True):
        file_scores[note.passage.path] = max(file_scores[note.passage.path], score)
    return sorted(notes, key=lambda note: -file_scores[note.passage.path])


async def _analyze_all_chunks(inquiry: Inquiry) -> Sequence[Note]:
    """Return the notes in reading order. Chunks are independent, so they are decoded in shared batches."""
    notes_by_chunk: dict[int, list[Note]] = {}
    read_ids: set[int] = set()
    scope_size = inquiry.retriever.get_scope_size()
    # No chunk spans two files, so that a fact is never attributed to the wrong one.
    files = inquiry.retriever.iterate_files()
    chunks = (chunk for passages in files for chunk in analysis.split_into_chunks(inquiry, passages))
    total = scope_size.passage_count if scope_size else None
    with inquiry.recorder.reporter.track_progress("Reading", total, "passages") as advance:

        async def read_chunk(indexed_chunk: tuple[int, list[Hit]]) -> None:
            index, chunk = indexed_chunk
            _, notes_by_chunk[index] = await analysis.analyze_chunk(inquiry, inquiry.root, chunk)
            new_ids = {hit.id for hit in chunk} - read_ids
            read_ids.update(new_ids)
            advance(len(new_ids))

        await run_with_concurrency_limit(read_chunk, enumerate(chunks), _MAX_CONCURRENT_CHUNKS)
    return [note for index in sorted(notes_by_chunk) for note in notes_by_chunk[index]]
