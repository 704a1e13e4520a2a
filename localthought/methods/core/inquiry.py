"""The immutable facade that a reasoning method receives. docs/extending.md documents its public members."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from localthought.engine import Message, Model, Prompt
from localthought.errors import ContextError, UsageError
from localthought.library.types import Hit, Query
from localthought.methods.core.generation import NodeGenerator
from localthought.methods.core.prompts import PromptBuilder, PromptFactory
from localthought.methods.core.question import ResolvedQuestion, Task
from localthought.methods.core.recorder import RunRecorder
from localthought.methods.core.retrieval import LibraryRetriever, ScopedRetriever, exclude_hits
from localthought.settings import Settings
from localthought.trace import Node, Trace

DEFAULT_TOP_K = 4
MAX_QUESTION_CHARS = 1_000_000


def check_question(question: str) -> None:
    if not question.strip():
        raise UsageError("The question is empty.")
    if len(question) > MAX_QUESTION_CHARS:
        raise ContextError(
            f"The question has {len(question):,} characters, and the limit is {MAX_QUESTION_CHARS:,}."
        )


@dataclass(frozen=True)
class Inquiry:
    resolved: ResolvedQuestion
    model: Model
    retriever: ScopedRetriever
    recorder: RunRecorder

    @cached_property
    def builder(self) -> PromptBuilder:
        return PromptBuilder(self.resolved, self.model)

    @cached_property
    def generator(self) -> NodeGenerator:
        return NodeGenerator(self.model, self.settings.seed, self.recorder)

    @property
    def question(self) -> str:
        return self.resolved.text

    @property
    def query(self) -> str:
        return self.resolved.query

    @property
    def settings(self) -> Settings:
        return self.resolved.settings

    @property
    def task(self) -> Task:
        return self.resolved.task

    @property
    def templates(self) -> Mapping[str, Any]:
        return self.resolved.templates

    @property
    def trace(self) -> Trace:
        return self.recorder.trace

    @property
    def root(self) -> Node:
        return self.trace.nodes[self.resolved.root_id]

    @property
    def top_k(self) -> int:
        return self.settings.top_k or DEFAULT_TOP_K

    @property
    def library(self) -> LibraryRetriever | None:
        """The retriever, if it searches a library."""
        return self.retriever if isinstance(self.retriever, LibraryRetriever) else None

    def prompt(
        self, passages: Sequence[Hit], template: str, *, notes: str = "", reply_start: str = "", **fields: str
    ) -> Prompt:
        return self.builder.build_prompt(passages, template, notes=notes, reply_start=reply_start, **fields)

    def search(self, queries: Sequence[Query]) -> list[list[Hit]]:
        """Return the top k passages for each query. A context is returned whole."""
        return self.retriever.search(queries, self.top_k)

    def search_for_question(self) -> list[Hit]:
        [hits] = self.search([Query(self.query)])
        self.root.evidence = [hit.id for hit in hits]
        self.trace.notify_changed(self.root)
        return hits

    def read(
        self, node: Node, passages: Sequence[Hit], make_prompt: PromptFactory, reply_tokens: int
    ) -> list[Hit]:
        """Return the `passages` that fit the prompt, best first, and record them as evidence of `node`."""
        fitted = self.builder.fit_passages(passages, make_prompt, reply_tokens)
        truncated = [hit for hit in fitted[:1] if hit is not passages[0]]
        self.recorder.note_passages(node, "Cut, for lack of context", truncated)
        self.recorder.note_passages(node, "Left out, for lack of context", exclude_hits(passages, fitted))
        self.recorder.record_evidence(node, fitted)
        return fitted

    async def write(
        self,
        node: Node,
        prompt: Prompt,
        max_tokens: int,
        *,
        temperature: float = 0,
        stop: Sequence[str] = (),
        one_sentence: bool = False,
    ) -> None:
        await self.generator.generate_node_text(
            node, prompt, max_tokens, temperature=temperature, stop=stop, one_sentence=one_sentence
        )

    async def chance_of_yes(self, prompt: Prompt) -> float:
        return await self.generator.get_yes_probability(prompt)

    def replace_history(self, history: Sequence[Message]) -> Self:
        return replace(self, resolved=replace(self.resolved, history=history))

    def truncate_history(self, make_prompt: Callable[[PromptBuilder], Prompt], reply_tokens: int) -> Self:
        """Return an inquiry without the oldest history messages, so that the prompt and its reply fit."""
        if not (excess_count := self.builder.count_excess_messages(make_prompt, reply_tokens)):
            return self
        self.trace.add_note(self.root, f"Left out, for lack of context: the {excess_count} oldest turns.")
        return self.replace_history(self.resolved.history[excess_count:])
