"""The last step of every method: abstain, or generate the answer from passages and notes."""

import math
import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from localthought.engine import Message, Prompt
from localthought.grounding.lookups import extract_entities, extract_factoid_terms
from localthought.grounding.statements import extract_hit_terms
from localthought.library.types import Hit, format_reranker_input
from localthought.methods.core.inquiry import Inquiry
from localthought.methods.core.prompts import PromptBuilder
from localthought.methods.core.templates import render_template
from localthought.text.scripts import is_latin
from localthought.text.terms import compute_overlap_ratio
from localthought.trace import Node, Trace

_MAX_SHORT_ANSWER_TOKENS = 48
_MAX_ANSWER_TOKENS = 2048
# Passages are fitted to leave this many tokens free. The answer may use any further free tokens.
_RESERVED_TOKENS = 1024
# Matches "1931.[12]", which a model copies from an encyclopedia, but not x[1].
_CITATION_MARKS = re.compile(r"(?:(?<=[\s.,;])|(?<=\d{4}))(?:\[\d+(?:, ?\d+)*\])+")

type PairScorer = Callable[[Sequence[tuple[str, str]]], list[float]]

# Reranker scales differ. Each question's answer defines relevance 1, and its unrelated text 0.
_CALIBRATION_EXAMPLES = (
    ("When does the museum open?", "The museum opens at nine in the morning.", "Copper conducts heat well."),
    ("Who designed the bridge?", "The bridge was designed by an engineer.", "Boil the rice for ten minutes."),
    ("How long is the river?", "The river is 240 kilometres long.", "She sold her violin last winter."),
)
# The relevance threshold grows with the term count: a short question scores low even against its answer.
_THRESHOLD_PER_TERM, _MAX_TERMS = 0.1, 4
_THRESHOLD_PER_MISSING_TERM, _MAX_MISSING_TERMS = 0.05, 3
_THRESHOLD_FOR_ENTITY = 0.1
_THRESHOLD_MARGIN = 0.03
_MIN_NON_LATIN_OVERLAP = 0.33
_MIN_TWO_HOP_TERMS = 5
_MAX_PASSAGE_PAIRS = 3


@dataclass(frozen=True)
class AnswerFormat:
    request: str
    reply_start: str
    max_tokens: int
    stop: Sequence[str]
    reserved_tokens: int
    short_rule: str = ""
    """For a short answer: text appended to the system message, which `examples` follow."""
    examples: Sequence[Message] = ()

    def build_prompt(self, builder: PromptBuilder, passages: Sequence[Hit], notes: str = "") -> Prompt:
        prompt = builder.build_prompt(
            passages, "{request}", notes=notes, reply_start=self.reply_start, request=self.request
        )
        if not self.short_rule:
            return prompt
        system, *messages = prompt.messages
        system = Message("system", f"{system.content} {self.short_rule}")
        # Examples are dropped before passages are.
        for end in range(len(self.examples), -1, -2):
            prompt = replace(prompt, messages=[system, *self.examples[:end], *messages])
            if builder.fits_context(prompt, self.reserved_tokens):
                break
        return prompt

    def fit_history(self, inquiry: Inquiry, passages: Sequence[Hit], notes: str = "") -> Inquiry:
        """Drop the oldest turns until `notes` and the best passage, or a whole context, fit."""
        required = passages if inquiry.resolved.context else passages[:1]
        return inquiry.truncate_history(
            lambda builder: self.build_prompt(builder, required, notes), self.reserved_tokens
        )

    def fit_prompt(self, inquiry: Inquiry, node: Node, passages: Sequence[Hit], notes: str = "") -> Prompt:
        """Return the prompt with the `passages` that fit, and record those as the evidence of `node`."""
        make_prompt = partial(self.build_prompt, inquiry.builder, notes=notes)
        return make_prompt(inquiry.read(node, passages, make_prompt, self.reserved_tokens))

    async def generate_text(self, inquiry: Inquiry, node: Node, prompt: Prompt) -> Node:
        temperature = inquiry.settings.temperature
        await inquiry.write(node, prompt, self.max_tokens, temperature=temperature, stop=self.stop)
        if self.short_rule and _CITATION_MARKS.search(node.text):
            node.text = _CITATION_MARKS.sub("", node.text).rstrip()
            inquiry.trace.notify_changed(node)
        return node


def get_answer_format(inquiry: Inquiry, has_passages: bool, *, short: bool | None = None) -> AnswerFormat:
    """Return the task's format if it has one, else a short or a long one. `short` overrides the setting."""
    templates, task = inquiry.templates["answer"], inquiry.task
    if task.answer:
        template, short = inquiry.templates["layout"]["task"], False
    elif short := inquiry.settings.short if short is None else short:
        template = templates["short"]
    else:
        template = templates["from_passages" if has_passages else "from_memory"]
    max_tokens = task.answer_tokens or (_MAX_SHORT_ANSWER_TOKENS if short else _MAX_ANSWER_TOKENS)
    return AnswerFormat(
        request=render_template(template, question=inquiry.question, request=task.answer),
        reply_start=task.answer_start or (templates["short_start"] if short else ""),
        max_tokens=max_tokens,
        stop=task.answer_stop or (["\n"] if short else []),
        reserved_tokens=inquiry.builder.clamp_token_budget(min(max_tokens, _RESERVED_TOKENS)),
        short_rule=templates["short_rule"] if short else "",
        examples=_build_short_examples(inquiry.builder) if short else (),
    )


def _build_short_examples(builder: PromptBuilder) -> list[Message]:
    """Return the leading examples that fit a quarter of the context window, formatted like real requests."""
    templates, messages = builder.question.templates["answer"], list[Message]()
    for example in templates["short_examples"]:
        passages = [Hit(0, Path(), None, title, "", text, 0.0) for title, text in example["passages"]]
        request = render_template(templates["short"], question=example["question"])
        messages.append(builder.format_request(passages, request))
        messages.append(Message("assistant", f"{templates['short_start']} {example['answer']}".strip()))
    while messages and builder.model.count_tokens(Prompt(messages[:-1])) > builder.model.context_size // 4:
        del messages[-2:]
    return messages


def add_answer_node(trace: Trace, parents: Sequence[Node]) -> Node:
    return trace.add("answer", parents, max(parent.round for parent in parents))


def add_abstention_node(inquiry: Inquiry, parent: Node) -> Node:
    node = add_answer_node(inquiry.trace, [parent])
    inquiry.recorder.abstention_ids.add(node.id)
    inquiry.trace.append_text(node, inquiry.templates["answer"]["abstained"])
    return node


def check_abstention(inquiry: Inquiry, parent: Node, passages: Sequence[Hit]) -> Node | None:
    """Return a declining answer if the library's `passages` lack one. Call it after the last search."""
    library = inquiry.library
    if library and inquiry.settings.abstain and should_abstain(inquiry.query, passages, library.score_pairs):
        return add_abstention_node(inquiry, parent)
    return None


def should_abstain(question: str, passages: Sequence[Hit], score_pairs: PairScorer) -> bool:
    """Whether `passages` lack an answer, judged by reranker scores and the question's terms."""
    if not passages:
        return True
    question_terms = extract_factoid_terms(question)
    passage_terms = [extract_hit_terms(hit) for hit in passages]
    missing_count = min(len(question_terms - terms) for terms in passage_terms)
    if not missing_count:
        return False
    if not is_latin(question) and not all(is_latin(hit.text) for hit in passages):
        # An English reranker scores any two non-Latin texts as similar.
        overlaps = (compute_overlap_ratio(question_terms, terms) for terms in passage_terms)
        return max(overlaps) < _MIN_NON_LATIN_OVERLAP
    threshold = (
        _THRESHOLD_PER_TERM * min(len(question_terms), _MAX_TERMS)
        + _THRESHOLD_PER_MISSING_TERM * min(missing_count, _MAX_MISSING_TERMS)
        + _THRESHOLD_FOR_ENTITY * bool(extract_entities(question))
        - _THRESHOLD_MARGIN
    )
    min_logit = _convert_to_logit(threshold, score_pairs)
    texts = [format_reranker_input(hit) for hit in passages]
    logits = score_pairs([(question, text) for text in texts])
    if max(logits) < min_logit and len(question_terms) >= _MIN_TWO_HOP_TERMS:
        # The answer to a two-hop question is split between two passages.
        best, *others = (text for _, text in sorted(zip(logits, texts, strict=True), reverse=True))
        logits += score_pairs([(question, f"{best}\n{text}") for text in others[:_MAX_PASSAGE_PAIRS]])
    return max(logits) < min_logit


def _convert_to_logit(relevance: float, score_pairs: PairScorer) -> float:
    """Return -inf, so that nothing is declined, if the reranker fails the calibration examples."""
    high = statistics.fmean(score_pairs([(question, text) for question, text, _ in _CALIBRATION_EXAMPLES]))
    low = statistics.fmean(score_pairs([(question, text) for question, _, text in _CALIBRATION_EXAMPLES]))
    return low + relevance * (high - low) if high > low else -math.inf


async def generate_answer(inquiry: Inquiry, parent: Node, passages: Sequence[Hit], notes: str = "") -> Node:
    answer_format = get_answer_format(inquiry, bool(passages))
    node = add_answer_node(inquiry.trace, [parent])
    inquiry = answer_format.fit_history(inquiry, passages, notes)
    prompt = answer_format.fit_prompt(inquiry, node, passages, notes)
    return await answer_format.generate_text(inquiry, node, prompt)


async def answer(inquiry: Inquiry, parent: Node, passages: Sequence[Hit], notes: str = "") -> Node:
    """Abstain, or answer from `passages`, which are ranked best first, and from `notes`."""
    abstention = check_abstention(inquiry, parent, passages)
    return abstention or await generate_answer(inquiry, parent, passages, notes)
