"""`localthought ask`"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from localthought.cli import inputs, options
from localthought.cli.terminal import TerminalReporter
from localthought.errors import LocalthoughtError, UsageError
lazy from localthought.cli.answer_view import TracePageWriter, ask_and_print, print_outcome
lazy from localthought.client.server_client import DelegatedReasoner, connect_delegated_reasoner
lazy from localthought.methods.core.inquiry import check_question
lazy from localthought.reasoner import Reasoner


@click.command("ask", cls=options.VariadicDocsCommand)
@click.argument("question", required=False)
@inputs.batch_option
@options.question_options
@options.standalone_option
def command(
    question: str | None,
    batch: Path | None,
    context: Path | None,
    within: tuple[str, ...],
    trace: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Answer a question from your documents."""
    if batch == context == inputs.STDIN:
        raise UsageError("Standard input (-) can supply --batch or --context, not both.")
    questions = inputs.read_entries(question, batch, "question")
    if question is not None:
        check_question(question)
    trace_writer = TracePageWriter(trace)
    settings["context"] = inputs.resolve_context(context)
    with _open_reasoner(questions, within, **settings) as reasoner, trace_writer:
        if question is not None:
            ask = partial(reasoner.ask, question, within=within)
            trace_writer.add_answer(ask_and_print(ask, as_json=as_json, stream=not reasoner.settings.short))
            return
        failure_count = 0
        outcomes = reasoner.ask_many(questions, within=within)
        for batch_question, outcome in zip(questions, outcomes, strict=True):
            print_outcome(batch_question, outcome, as_json)
            if isinstance(outcome, LocalthoughtError):
                failure_count += 1
            else:
                trace_writer.add_answer(outcome)
        if failure_count:
            raise LocalthoughtError(f"{failure_count} of {len(questions)} questions were not answered.")


def _open_reasoner(
    questions: Sequence[str], within: Sequence[str], **arguments: Any
) -> Reasoner | DelegatedReasoner:
    reporter = TerminalReporter()
    if delegated := connect_delegated_reasoner(questions, within, reporter=reporter, **arguments):
        options.print_delegation_notice(delegated.connection.record.url, delegated.model_name)
        return delegated
    return Reasoner(reporter=reporter, **arguments)
