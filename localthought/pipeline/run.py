"""The question pipeline. Each step returns a new value, and only the recorder is mutated."""

from collections.abc import Callable
from time import perf_counter

from localthought.answer import Answer, Coverage, Stats
from localthought.engine import Model
from localthought.grounding.citations import Sentence, is_refusal_answer, verify_sentences
from localthought.library.types import Selection
from localthought.methods.core.inquiry import Inquiry
from localthought.methods.core.recorder import RunRecorder
from localthought.pipeline.history import format_history_entry
from localthought.pipeline.planning import Plan, create_retriever, select_documents
from localthought.pipeline.resolve import resolve_question
from localthought.progress import Reporter
from localthought.trace import Event, Node, Trace


async def answer_question(
    plan: Plan,
    model: Model,
    model_name: str,
    on_event: Callable[[Event], None] | None = None,
    reporter: Reporter | None = None,
) -> Answer:
    start = perf_counter()
    recorder = RunRecorder(Trace(on_event), reporter or Reporter())
    question = await resolve_question(plan, model, recorder)
    inquiry = Inquiry(question, model, select_documents(question, plan, recorder), recorder)
    node = await plan.method.run(inquiry)
    with recorder.measure_time():
        sentences, abstained = verify_answer(inquiry, node)

    usage, passages = recorder.usage, list(recorder.passages.values())
    citations = list(dict.fromkeys(citation for sentence in sentences for citation in sentence.citations))
    # Coverage is relative to all that could be read, since a search may leave the selected documents.
    scope = create_retriever(question, plan, recorder).get_scope_size()
    files_read = len({hit.path for hit in passages})
    return Answer(
        question=question.original_text,
        text=node.text,
        method=question.settings.method,
        model=model_name,
        abstained=abstained,
        truncated=node.truncated,
        citations=citations,
        sentences=sentences,
        coverage=scope and Coverage(len(passages), scope.passage_count, files_read, scope.file_count),
        passages=passages,
        trace=inquiry.trace.nodes,
        stats=Stats(
            prompt_tokens=usage.prompt_tokens,
            cached_tokens=usage.cached_tokens,
            generated_tokens=usage.generated_tokens,
            drafted_tokens=usage.drafted_tokens,
            accepted_tokens=usage.accepted_tokens,
            decode_steps=len(usage.batches),
            max_batch=max(usage.batches.values(), default=0),
            seconds=round(perf_counter() - start, 3),
            busy_seconds=round(usage.seconds + recorder.non_model_seconds, 3),
        ),
        selection=inquiry.library.selection if inquiry.library else Selection(),
        query=inquiry.query,
        history_entry=format_history_entry(inquiry, citations, passages),
    )


def verify_answer(inquiry: Inquiry, node: Node) -> tuple[list[Sentence], bool]:
    """Check each sentence of `node` against its evidence. Also return whether it abstains or is a refusal."""
    question, recorder = inquiry.resolved, inquiry.recorder
    if node.id in recorder.abstention_ids:
        return [], True
    # An answer that was generated only from notes is checked against every passage that was read.
    passages = [recorder.passages[hit_id] for hit_id in node.evidence or recorder.passages]
    sentences = verify_sentences(question.query, node.text, passages)
    if passages and question.settings.abstain and is_refusal_answer(question.query, sentences):
        return [Sentence(sentence.text) if sentence.supported else sentence for sentence in sentences], True
    return sentences, False
