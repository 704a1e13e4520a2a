"""The first step of the pipeline: a question, its earlier turns and its settings become one value."""

import re
from collections.abc import Sequence
from dataclasses import replace

from localthought.engine import Model
from localthought.errors import UsageError
from localthought.methods.core.inquiry import Inquiry
from localthought.methods.core.question import ResolvedQuestion
from localthought.methods.core.recorder import RunRecorder
from localthought.methods.core.templates import load_prompts, render_template
from localthought.pipeline.follow_up import build_standalone_query
from localthought.pipeline.history import Turn, fit_history
from localthought.pipeline.planning import Plan, create_retriever
from localthought.text.terms import compute_overlap_ratio, extract_term_set

_ABOUT_CONVERSATION = re.compile(
    r"\b(?:our|this) (?:conversation|chat)\b"
    r"|\b(?:my|your) (?:first|last|previous|earlier) (?:question|answer)"
    r"|\b(?:did|have) (?:I|we|you) (?:just )?(?:ask|say|said|tell|told|mention|discuss|talk)",
    re.IGNORECASE,
)
_FIRST_PERSON_STATEMENT = re.compile(r"(?is)(?!.*\?).*\b(I|my|we|our)\b")
# The reranker blocks all other questions while it runs.
_MAX_RERANKED_STATEMENTS = 16


async def resolve_question(plan: Plan, model: Model, recorder: RunRecorder) -> ResolvedQuestion:
    """Add the question's node to the trace, and a `follow-up` node if earlier turns change the query."""
    given = plan.question
    if len({hit.id for hit in given.context}) < len(given.context):
        raise UsageError("Each passage of a context needs a unique id, by which it is cited.")
    question = ResolvedQuestion(
        original_text=given.text,
        text=given.text,
        query=given.search or given.text,
        task=given.task,
        context=given.context,
        history=given.history,
        settings=plan.settings,
        templates=load_prompts(plan.settings),
    )
    inquiry = Inquiry(question, model, create_retriever(question, plan, recorder), recorder)
    builder = inquiry.replace_history(()).builder
    builder.check_context_limit(builder.build_base_prompt(), reply_tokens=1)
    recorder.trace.add("question", [], 0, text=question.text)
    if not plan.turns:
        return question

    is_about_conversation = _ABOUT_CONVERSATION.search(question.text)
    if is_about_conversation or _is_answered_by_user(inquiry, plan.turns):
        question = replace(question, settings=replace(question.settings, abstain=False))
    if not is_about_conversation and (inquiry.library or question.context):
        question = await _resolve_follow_up(replace(inquiry, resolved=question), plan.turns)
    return replace(question, history=await fit_history(replace(inquiry, resolved=question), plan.turns))


async def _resolve_follow_up(inquiry: Inquiry, turns: Sequence[Turn]) -> ResolvedQuestion:
    *earlier_turns, last_turn = turns
    if earlier_turns and not last_turn.search:
        # It was given as messages, and may be a follow-up itself.
        last_query = await build_standalone_query(inquiry, last_turn.question, earlier_turns)
        last_turn = replace(last_turn, search=last_query)
    text = inquiry.question
    query = await build_standalone_query(inquiry, text, [*earlier_turns, last_turn])
    if query == text:
        return replace(inquiry.resolved, query=query)
    node = inquiry.trace.add("follow-up", [inquiry.root], 0, text=query)
    # "Why?" reuses the last question's query, but must not be answered as that question.
    if not query.startswith((last_turn.search or last_turn.question).strip()):
        # A small model needs the standalone form. The original stays, in case that form is wrong.
        template = inquiry.templates["chat"]["reading"]
        text = query if query.startswith(text) else render_template(template, question=text, whole=query)
    return replace(inquiry.resolved, text=text, query=query, root_id=node.id)


def _is_answered_by_user(inquiry: Inquiry, turns: Sequence[Turn]) -> bool:
    """Whether the user has stated the answer, so that the documents need not hold it."""
    statements = [turn.question for turn in turns if _FIRST_PERSON_STATEMENT.match(turn.question)]
    if not inquiry.library or not statements:
        return False
    question_terms = extract_term_set(inquiry.question)
    statements.sort(key=lambda text: -compute_overlap_ratio(question_terms, extract_term_set(text)))
    pairs = [(inquiry.question, text) for text in statements[:_MAX_RERANKED_STATEMENTS]]
    return max(inquiry.library.score_pairs(pairs)) > 0
