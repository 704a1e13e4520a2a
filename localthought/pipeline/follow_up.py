"""Builds the query for a follow-up: "and who signed it?" becomes "Who signed the Leeds lease?"."""

import re
from collections.abc import Sequence
from dataclasses import replace

from localthought.engine import Message, Prompt, SamplingParams
from localthought.grounding.lookups import extract_entities, extract_factoid_terms
from localthought.grounding.statements import extract_hit_terms
from localthought.library.types import Hit, Query
from localthought.methods.core.answering import should_abstain
from localthought.methods.core.inquiry import Inquiry
from localthought.methods.core.retrieval import LibraryRetriever
from localthought.methods.core.templates import render_template
from localthought.pipeline.history import Turn
from localthought.text.scripts import UNSPACED_CHARACTERS
from localthought.text.terms import TermKind, compute_overlap_ratio, extract_term_set, tokenize_terms

# A longer message says what it is about.
_MAX_FOLLOW_UP_CHARS = 400
# Words that ask for the last answer in another form, and name nothing to search for.
_REWORKING = extract_term_set("""
    again brief briefly bullet clarify continue detail elaborate exactly example expand explain format further
    give go list longer make mean more ok okay point put quote really repeat rephrase rewrite sentence short
    shorten shorter show simple simpler simplify simply source sure table tell term thank word
""")
_ASKS_ANEW = re.compile(r"\b(?:who|where|when)\b", re.IGNORECASE)
# In an unspaced script, one character.
_WORD = re.compile(rf"[{UNSPACED_CHARACTERS}]|[^\W{UNSPACED_CHARACTERS}]+")
_MAX_PROMPT_TURNS = 4
_MAX_TURN_CHARS = 300
_MAX_ADDED_TOKENS = 40


async def build_standalone_query(inquiry: Inquiry, text: str, turns: Sequence[Turn]) -> str:
    last = turns[-1]
    last_query = (last.search or last.question).strip()[-_MAX_FOLLOW_UP_CHARS:]
    if len(text) > _MAX_FOLLOW_UP_CHARS or not (last_query and text.strip()):
        return text
    if extract_term_set(text) <= _REWORKING and not _ASKS_ANEW.search(text):
        return last_query
    whole = await _rewrite_follow_up(inquiry, text, turns)
    if inquiry.library is None:
        return whole or text
    library, reply = inquiry.library, last.reply[:_MAX_FOLLOW_UP_CHARS]
    if whole is None:
        return _resolve_by_overlap(inquiry, library, text, last_query, reply) or text
    if not set(_WORD.findall(text.lower())) <= set(_WORD.findall(whole.lower())):
        return whole
    # With no word replaced, the model may have passed over the last subject, or tied a new topic to it.
    reaches_back = not extract_entities(whole) <= extract_term_set(f"{text} {last_query} {reply}")
    if reaches_back and (nearer := _resolve_by_overlap(inquiry, library, text, last_query, reply)):
        return nearer
    scoped = library
    if reaches_back and not library.within:
        # A name from before the last turn is kept only if its own document has the answer.
        scoped = replace(library, within=library.library.select_documents(whole))
    is_new_topic = _would_abstain(inquiry, scoped, whole) and not _would_abstain(inquiry, library, text)
    return text if is_new_topic else whole


def _would_abstain(inquiry: Inquiry, library: LibraryRetriever, question: str) -> bool:
    [hits] = replace(inquiry, retriever=library).search([Query(question)])
    return should_abstain(question, hits, library.score_pairs)


def _resolve_by_overlap(
    inquiry: Inquiry, library: LibraryRetriever, text: str, last_query: str, reply: str
) -> str | None:
    """For a model that is too small, or weak in the language: stay with the last document, if that fits."""
    asked = extract_term_set(text)
    alone, before = inquiry.search([Query(text), Query(last_query, reply)])
    if not alone or not before:
        return None
    found = max((asked & extract_hit_terms(hit) for hit in alone), key=len)
    if not found:
        # "Translate that into French" needs the last passages, but a fact is looked for on its own.
        return None if extract_factoid_terms(text) else f"{last_query} ({text})"
    last_title, best_title = extract_term_set(_get_title(before[0])), extract_term_set(_get_title(alone[0]))
    if found <= best_title - last_title and len(asked - found) < 2:
        # "What about Tilbury?" names another document, and asks nothing new of it.
        rest = _WORD.sub(
            lambda word: "" if extract_term_set(word[0]) & last_title - best_title else word[0], last_query
        )
        return " ".join(f"{text} {rest}".split())
    # A word or two may have found it by luck.
    if alone[0].path == before[0].path and len(asked) > 2:
        return text
    # "Which lease ends first?" is about all of their kind. One Chinese character shows no such thing.
    if any(len(word) > 1 for word in asked & last_title):
        return None
    # The last document may only win among those that hold the original terms equally well.
    whole = f"{text} ({_get_title(before[0])})"
    [hits] = inquiry.search([Query(whole)])
    same_file = (hit for hit in hits if hit.path == before[0].path)
    own = [hit for hit in same_file if len(asked & extract_hit_terms(hit)) >= len(found)]
    return whole if own and not should_abstain(text, own, library.score_pairs) else None


def _get_title(hit: Hit) -> str:
    return hit.title or hit.path.stem


async def _rewrite_follow_up(inquiry: Inquiry, text: str, turns: Sequence[Turn]) -> str | None:
    """None if the model adds nothing from the conversation, or asks something else."""
    exchanges = [
        ((turn.search or turn.question)[-_MAX_TURN_CHARS:], turn.reply[:_MAX_TURN_CHARS])
        for turn in turns[-_MAX_PROMPT_TURNS:]
    ]
    prompt = _build_rewrite_prompt(inquiry, text, exchanges)
    sampling = SamplingParams(inquiry.builder.count_text_tokens(text) + _MAX_ADDED_TOKENS, stop=["\n"])
    if not inquiry.builder.fits_context(prompt, sampling.max_tokens):
        return None
    reply = await inquiry.model.generate(prompt, sampling)
    inquiry.recorder.usage.add(reply.usage)
    whole = reply.text.strip()
    return whole if reply.finish_reason == "stop" and _is_faithful(whole, text, exchanges) else None


def _build_rewrite_prompt(inquiry: Inquiry, text: str, exchanges: Sequence[Sequence[str]]) -> Prompt:
    templates = inquiry.templates["chat"]

    def format_request(turns: Sequence[Sequence[str]], follow_up: str) -> Message:
        lines = (render_template(templates["turn"], question=query, reply=reply) for query, reply in turns)
        return Message("user", "".join(lines) + render_template(templates["follow_up"], question=follow_up))

    messages = [Message("system", templates["rewrite"])]
    for example in templates["rewrite_examples"]:
        messages.append(format_request(example["turns"], example["follow_up"]))
        messages.append(Message("assistant", f"{templates['rewrite_start']} {example['whole']}"))
    return Prompt([*messages, format_request(exchanges, text)], templates["rewrite_start"])


def _is_faithful(whole: str, text: str, exchanges: Sequence[tuple[str, str]]) -> bool:
    """Whether `whole` extends `text` from the conversation, with no name or number from elsewhere."""
    asked, written = extract_term_set(text), extract_term_set(whole)
    known = extract_term_set("\n".join(part for exchange in exchanges for part in exchange))
    added = written - asked
    # Not all of its words: in other languages, "and" and "it" count among them.
    keeps_words = asked <= written or (
        compute_overlap_ratio(asked, written) >= 0.5
        and all(written != extract_term_set(question) for question, _ in exchanges)
    )
    is_answer = text.rstrip().endswith(("?", "？")) and not whole.endswith(("?", "？"))
    return (
        keeps_words
        and not is_answer
        and _extract_names_and_numbers(text) <= written
        and _extract_names_and_numbers(whole) <= asked | known
        and compute_overlap_ratio(added, known) >= 0.5
    )


def _extract_names_and_numbers(text: str) -> set[str]:
    numbers = {term.key for term in tokenize_terms(text) if term.kind is TermKind.NUMBER}
    return extract_entities(text) | numbers
