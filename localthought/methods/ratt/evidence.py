"""Chains of evidence: where a branch searches next, what its passages are worth, and which ones a node keeps.

The passage for a question's second hop has little in common with the question, and loses to distractors when
it is ranked alone. So passages are searched for, and valued, as continuations of one another.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from localthought.grounding.lookups import extract_factoid_terms
from localthought.grounding.support import find_unsupported_sentences
from localthought.library.types import Hit, Level, Query, format_reranker_input
from localthought.methods.core.inquiry import Inquiry
from localthought.system.concurrency import together
from localthought.text.sentences import split_sentences
from localthought.text.terms import compute_overlap_ratio, extract_term_set
from localthought.trace import Node

_NAME = re.compile(r"[^\W\d_][\w'’&-]*")
_RUN_OF_NAMES = re.compile(rf"{_NAME.pattern}(?: {_NAME.pattern})*")
_ASIDE = re.compile(r"\(.*?\)")
_MOST_NAMES = 16
_MOST_TERMS = 4
_OPENING = 60
_MIN_SUPPORT_PROBABILITY = 0.95

# What a chain gains or loses, in the reranker's logits.
_LEADS_ON = 3.3
_ASKED_ABOUT = 1.0
_SHARED_TERM = 0.5
_OPEN_PART_SHARE = 0.15
_EXTRA_HOP_PENALTY = 1.5
# How far below the best a chain may be and still be kept; and for a whole answer, a chain or single passage.
_NEAR_TIE = 0.3
_ALSO_GOOD = 1.0
_ALSO_RELEVANT = 4.0


@dataclass(frozen=True)
class Chain:
    passages: tuple[Hit, ...] = ()
    link: float = 0.0
    """What it gains for the way in which its passages lead to each other."""
    value: float = 0.0

    @property
    def ids(self) -> frozenset[int]:
        return frozenset(hit.id for hit in self.passages)

    @property
    def text(self) -> str:
        return " ".join(map(format_reranker_input, self.passages))


def deduplicate_hits(hits: Iterable[Hit]) -> list[Hit]:
    return list({hit.id: hit for hit in hits}.values())


def open_part(question: str, chain: Chain) -> str:
    """The question without the words that the chain already holds."""
    held = extract_term_set(chain.text)
    return " ".join(word for word in question.split() if extract_term_set(word) - held)


def new_names(text: str, question: str) -> list[str]:
    """Runs of capitalised words that the question does not have."""
    capitalised = _NAME.sub(lambda word: word[0] if word[0][0].isupper() else "|", text)
    runs = _RUN_OF_NAMES.findall(capitalised)
    asked = extract_term_set(question)
    return [name for name in dict.fromkeys(runs) if extract_term_set(name) - asked]


def build_next_query(question: str, chain: Chain, thought: str, level: Level) -> Query:
    """What is still open of the question, with what the thought and its passage have brought up.

    The whole question would only find the same passages again.
    """
    last = chain.passages[-1].text
    names = new_names(last, question)[:_MOST_NAMES]
    names += [term for term in _new_terms(last, question).values() if term.islower()][:_MOST_TERMS]
    known = extract_term_set(" ".join([question, *names]))
    ideas = " ".join(word for word in thought.split() if extract_term_set(word) - known)
    return Query(open_part(question, chain) or question, ", ".join(filter(None, [ideas, *names])), level)


def extend_chains(inquiry: Inquiry, searches: Sequence[tuple[Chain, Sequence[Hit]]]) -> list[Chain]:
    """Each start followed by the best of its other candidates, where chains are valued as wholes."""
    question = inquiry.query
    options = [
        (index, start, hit)
        for index, (start, candidates) in enumerate(searches)
        for hit in deduplicate_hits(candidates)
        if hit.id not in start.ids
    ]
    if not options or inquiry.library is None:
        return [start for start, _ in searches]
    still_open = [open_part(question, start) or question for start, _ in searches]
    wholes = [(question, Chain((*start.passages, hit)).text) for _, start, hit in options]
    parts = [(still_open[index], format_reranker_input(hit)) for index, _, hit in options]
    # One call for all branches keeps every core busy.
    values = inquiry.library.score_pairs(wholes + parts)
    chains: list[list[Chain]] = [[] for _ in searches]
    links = [_links_from(start, question) for start, _ in searches]
    for (index, start, hit), whole, part in zip(options, values, values[len(options) :], strict=False):
        link = links[index](hit) + _OPEN_PART_SHARE * part
        if len(start.passages) > 1:
            # For 3 or more passages, take the minimum link score and subtract `_EXTRA_HOP_PENALTY`.
            link = min(link, start.link) - _EXTRA_HOP_PENALTY
        chains[index].append(Chain((*start.passages, hit), link, whole + link))
    return [
        max(found, key=lambda chain: chain.value, default=start)
        for found, (start, _) in zip(chains, searches, strict=True)
    ]


def select_evidence(inquiry: Inquiry, chains: Sequence[Chain], seen: Sequence[Hit]) -> list[Hit]:
    """The passages of the best chains, which come best first, and no distractors."""
    least = chains[0].value - (_NEAR_TIE if inquiry.settings.short else _ALSO_GOOD)
    near_best = [chain for chain in chains if chain.value >= least]
    kept = deduplicate_hits(hit for chain in near_best for hit in chain.passages)
    if not inquiry.settings.short:
        kept += _for_a_whole_answer(inquiry, seen)
    return deduplicate_hits(kept)[: max(inquiry.top_k + 1, len(chains[0].passages))]


async def get_support_probability(inquiry: Inquiry, thought: str, passages: Sequence[Hit]) -> float:
    prompt = inquiry.prompt(passages, inquiry.templates["ratt"]["check"], thought=thought)
    return await inquiry.chance_of_yes(prompt)


async def filter_supported_notes(inquiry: Inquiry, node: Node, passages: Sequence[Hit]) -> str:
    """Return the sentences of `node` that later steps may treat as facts.

    A sentence passes the lexical check, or the model is certain that `passages` entail it. A short answer
    is copied from the notes, so with `short` only the model's certainty counts.
    """
    notes = list(dict.fromkeys(split_sentences(node.text)))
    if node.truncated and len(notes) > 1:
        notes.pop()
    if not passages or not notes:
        return " ".join(notes)
    if inquiry.settings.short:
        unverified = notes = [" ".join(notes)]
    else:
        unverified = find_unsupported_sentences("\n\n".join(notes), inquiry.question, passages)
    scores = await together(get_support_probability(inquiry, note, passages) for note in unverified)
    dropped = [
        note for note, score in zip(unverified, scores, strict=True) if score < _MIN_SUPPORT_PROBABILITY
    ]
    for note in dropped:
        inquiry.trace.add_note(node, f"Not carried over, for lack of support: {note}")
    return " ".join(note for note in notes if note not in dropped)


def _for_a_whole_answer(inquiry: Inquiry, seen: Sequence[Hit]) -> Sequence[Hit]:
    """It may have several parts: each passage that is relevant by itself, then the best one's neighbours.

    A reranker cannot tell what a summary, a comparison or a story needs, so those keep every passage.
    """
    if inquiry.library is None or not extract_factoid_terms(inquiry.query):
        return seen
    values = inquiry.library.score_pairs([(inquiry.query, format_reranker_input(hit)) for hit in seen])
    most, best = max(zip(values, seen, strict=True), key=lambda pair: pair[0])
    relevant = [hit for hit, value in zip(seen, values, strict=True) if value >= most - _ALSO_RELEVANT]
    return [*relevant, *(hit for hit in seen if (hit.path, hit.title) == (best.path, best.title))]


def _links_from(start: Chain, question: str) -> Callable[[Hit], float]:
    """What the chain would gain for the way in which it leads to another passage."""
    last = start.passages[-1]
    said, own_subjects = extract_term_set(last.text), _subjects(last)
    names = [extract_term_set(name) for name in new_names(last.text, question)]
    terms = _new_terms(last.text, question).keys()
    asked_about = _speaks_of(extract_term_set(question), _subjects(start.passages[0]))

    def link(following: Hit) -> float:
        present = extract_term_set(following.text)
        shared = sum(name <= present for name in names) + bool(terms & _terms(following.text))
        # A subject that both passages have says nothing.
        leads_on = _speaks_of(said, _subjects(following) - own_subjects)
        return _LEADS_ON * leads_on + _ASKED_ABOUT * asked_about + _SHARED_TERM * min(shared, 2)

    return link


def _terms(text: str) -> dict[frozenset[str], str]:
    """Pairs of neighbouring words, such as "managing agent", each with its spelling."""
    pairs = pairwise((word.strip(".,;:()"), extract_term_set(word)) for word in text.split())
    return {frozenset(one | other): f"{a} {b}" for (a, one), (b, other) in pairs if one and other}


def _new_terms(text: str, question: str) -> dict[frozenset[str], str]:
    """Those that the sentence nearest to the question adds to it."""
    asked = extract_term_set(question)
    nearest = max(
        split_sentences(text), key=lambda sentence: len(extract_term_set(sentence) & asked), default=""
    )
    return {term: spelt for term, spelt in _terms(nearest).items() if not term & asked}


def _speaks_of(said: set[str], subjects: Iterable[str]) -> float:
    """How much of any one subject is among the words."""
    return max(
        (compute_overlap_ratio(extract_term_set(_ASIDE.sub("", each)), said) for each in subjects),
        default=0.0,
    )


def _subjects(passage: Hit) -> set[str]:
    """Its title, its own heading, and a full name in its first words: many files have no telling title."""
    opening = [name for name in new_names(passage.text[:_OPENING], "") if len(extract_term_set(name)) > 1]
    return {passage.title, passage.heading.rpartition(" > ")[2], *opening[:1]}
