"""Reduces the notes from many chunks to a token budget."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, zip_longest
from pathlib import Path

from localthought.engine import Prompt
from localthought.library.types import Hit
from localthought.methods.core.inquiry import Inquiry
from localthought.methods.core.prompts import PromptBuilder
from localthought.methods.core.quotes import match_question_quotes, match_reply_quotes, score_term_overlap
from localthought.methods.core.templates import render_template
from localthought.system.concurrency import together
from localthought.trace import Node

# A small model omits items when it merges more notes than this.
_MAX_GROUP_TOKENS = 768


@dataclass(frozen=True)
class Note:
    """One sentence from `passage`, which `node` selected or generated."""

    node: Node
    passage: Hit
    text: str

    @property
    def source(self) -> tuple[Path, str]:
        """The path and a label that includes the file name, since titles are not unique."""
        path, title = self.passage.path, self.passage.title
        label = f"{title} ({path.name})" if path.suffix else title
        return path, (path.name if title in ("", path.stem) else label) + self.passage.format_mail_suffix()


def pack_items[T](items: Iterable[T], fits: Callable[[Sequence[T]], bool]) -> Iterator[list[T]]:
    """Group consecutive items greedily, for as long as `fits` holds."""
    group: list[T] = []
    for item in items:
        if group and not fits([*group, item]):
            yield group
            group = []
        group.append(item)
    if group:
        yield group


def convert_notes_to_passages(notes: Sequence[Note]) -> list[Hit]:
    """Return one passage for each run of consecutive notes with the same source."""
    passages = []
    for (_, label), group in groupby(notes, lambda note: note.source):
        run = list(group)
        text = " ".join(note.text for note in run)
        passages.append(replace(run[0].passage, title=label, heading="", text=text))
    return passages


def format_notes(builder: PromptBuilder, notes: Sequence[Note]) -> str:
    template, passages = builder.question.templates["thot"]["finding"], convert_notes_to_passages(notes)
    return "\n".join(render_template(template, source=hit.title, text=hit.text) for hit in passages)


def count_note_tokens(builder: PromptBuilder, notes: Sequence[Note]) -> int:
    return builder.count_text_tokens(format_notes(builder, notes))


def get_note_nodes(notes: Sequence[Note]) -> list[Node]:
    return list({note.node.id: note.node for note in notes}.values())


async def combine_notes(inquiry: Inquiry, notes: Sequence[Note], max_tokens: int) -> Sequence[Note]:
    """Reduce groups of consecutive notes, level by level, until they fit `max_tokens` or stop shrinking."""
    builder = inquiry.builder
    group_tokens = min(_MAX_GROUP_TOKENS, builder.count_free_tokens(_build_merge_prompt(builder, [])) // 2)
    required_texts = match_question_quotes(inquiry.query, [note.text for note in notes])
    token_count = count_note_tokens(builder, notes)
    while token_count > max_tokens:
        groups = list(pack_items(notes, lambda group: count_note_tokens(builder, group) <= group_tokens))
        with inquiry.recorder.reporter.track_progress("Combining notes", len(groups), "groups") as advance:

            async def reduce_and_advance(group: Sequence[Note]) -> Sequence[Note]:
                kept = await _reduce_group(inquiry, group, required_texts)
                advance(1)
                return kept

            notes = [note for group in await together(map(reduce_and_advance, groups)) for note in group]
        previous_count, token_count = token_count, count_note_tokens(builder, notes)
        if token_count > previous_count * 0.9:
            break
    return notes


def select_notes(builder: PromptBuilder, notes: Sequence[Note], max_tokens: int) -> list[Note]:
    """Keep the notes closest to the query that fit, in order. Every chunk keeps one before any keeps two."""
    scores = score_term_overlap(builder.question.query, [note.text for note in notes])
    by_chunk = groupby(range(len(notes)), lambda index: notes[index].node.id)
    tiers = zip_longest(*(sorted(indexes, key=lambda index: -scores[index]) for _, indexes in by_chunk))
    kept: list[int] = []
    for tier in tiers:
        # Ties are broken in bit-reversed chunk order, which spreads the selection over the whole text.
        candidates = [
            (-scores[index], f"{chunk:032b}"[::-1], index)
            for chunk, index in enumerate(tier)
            if index is not None
        ]
        for *_, candidate in sorted(candidates):
            extended = sorted([*kept, candidate])
            if count_note_tokens(builder, [notes[index] for index in extended]) > max_tokens:
                return [notes[index] for index in kept]
            kept = extended
    return list(notes)


async def _reduce_group(inquiry: Inquiry, group: Sequence[Note], required_texts: set[str]) -> Sequence[Note]:
    """Keep the notes that the model's merged text draws on, and the last one, which models often omit."""
    prompt = _build_merge_prompt(inquiry.builder, group)
    max_tokens = max(1, count_note_tokens(inquiry.builder, group) * 2 // 3)
    is_all_required = all(note.text in required_texts for note in group[:-1])
    if is_all_required or not inquiry.builder.fits_context(prompt, max_tokens):
        return group
    parents = get_note_nodes(group)
    node = inquiry.trace.add("combination", parents, max(parent.round for parent in parents) + 1)
    await inquiry.write(node, prompt, max_tokens)
    if node.truncated:
        inquiry.trace.add_note(node, "It is unfinished, so its notes go on as they were.", "pruned")
        return group
    kept_texts = match_reply_quotes(node.text, [note.text for note in group]) | {group[-1].text}
    kept_texts |= required_texts
    return [replace(note, node=node) for note in group if note.text in kept_texts]


def _build_merge_prompt(builder: PromptBuilder, group: Sequence[Note]) -> Prompt:
    template = builder.question.templates["thot"]["combine"]
    return builder.build_prompt([], template, notes=format_notes(builder, group) or " ")
