"""Builds prompts that fit the context window. Shared content comes first, to maximize prefix cache hits."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Self

from localthought.engine import Message, Model, Prompt
from localthought.errors import ContextError
from localthought.library.types import Hit
from localthought.methods.core.question import HistoryPassage, ResolvedQuestion
from localthought.methods.core.templates import render_template
from localthought.text.periods import format_timestamp, parse_timestamp

_MIN_EXCERPT_CHARS = 80

type PromptFactory = Callable[[Sequence[Hit]], Prompt]


@dataclass(frozen=True)
class PromptBuilder:
    question: ResolvedQuestion
    model: Model

    def build_prompt(
        self, passages: Sequence[Hit], template: str, *, notes: str = "", reply_start: str = "", **fields: str
    ) -> Prompt:
        """The system message, the history, and `passages`, `notes` and `template` as one user message."""
        question = self.question
        system = Message("system", question.task.instructions or question.templates["layout"]["system"])
        request = render_template(template, **{"question": question.text, **fields})
        return Prompt([system, *question.history, self.format_request(passages, request, notes)], reply_start)

    def build_base_prompt(self) -> Prompt:
        """What every prompt for this question contains."""
        return self.build_prompt([], "{question}")

    def format_request(self, passages: Sequence[Hit], request: str, notes: str = "") -> Message:
        layout = self.question.templates["layout"]
        parts = [
            render_template(layout["passage"], source=format_source(hit), text=hit.text)
            for hit in order_mail_by_date(passages)
        ]
        if notes:
            parts.append(render_template(layout["notes"], notes=notes))
        return Message("user", "\n\n".join([*parts, request]))

    def clamp_token_budget(self, max_tokens: int, divisor: int = 4) -> int:
        """Return `min(max_tokens, context_size // divisor)`, and at least 1."""
        return max(1, min(max_tokens, self.model.context_size // divisor))

    def count_text_tokens(self, text: str) -> int:
        count_tokens = self.model.count_tokens
        return count_tokens(Prompt([Message("user", text)])) - count_tokens(Prompt([Message("user", "")]))

    def count_free_tokens(self, prompt: Prompt) -> int:
        return self.model.context_size - self.model.count_tokens(prompt)

    def fits_context(self, prompt: Prompt, reply_tokens: int) -> bool:
        return self.count_free_tokens(prompt) >= reply_tokens

    def check_context_limit(self, prompt: Prompt, reply_tokens: int) -> None:
        if not self.fits_context(prompt, reply_tokens):
            raise ContextError(
                f"With its instructions and its reply, the question takes "
                f"{self.model.count_tokens(prompt) + reply_tokens:,} tokens, and the context holds "
                f"{self.model.context_size:,}. Shorten it, or put its material in a file and give that with "
                "--docs or --context."
            )

    def fit_passages(self, hits: Sequence[Hit], make_prompt: PromptFactory, reply_tokens: int) -> list[Hit]:
        """Return the `hits` that fit, truncating the best if needed. A context has no ranks: all must fit."""
        if self.fits_context(make_prompt(hits), reply_tokens):
            return list(hits)
        self.check_context_limit(make_prompt([]), reply_tokens)
        if self.question.context:
            required_tokens = self.model.count_tokens(make_prompt(hits)) + reply_tokens
            raise ContextError(
                f"{self.question.settings.method} needs {required_tokens:,} tokens for the whole context, "
                f"and context_size is {self.model.context_size:,}. Use --method thot, which reads in chunks."
            )
        fitted: list[Hit] = []
        for hit in hits:
            if self.fits_context(make_prompt([*fitted, hit]), reply_tokens):
                fitted.append(hit)
            elif not fitted:
                fitted.append(self._truncate_passage(hit, make_prompt, reply_tokens))
        return fitted

    def count_excess_messages(self, make_prompt: Callable[[Self], Prompt], reply_tokens: int) -> int:
        """Return how many of the oldest history messages must be dropped for the prompt and reply to fit."""
        history = self.question.history

        def fits_from(start: int) -> bool:
            builder = replace(self, question=replace(self.question, history=history[start:]))
            return self.fits_context(make_prompt(builder), reply_tokens)

        if not history or fits_from(0):
            return 0
        # Many chat templates reject a conversation whose first message is not the user's.
        starts = [index for index, message in enumerate(history) if message.role == "user"]
        return [*starts, len(history)][bisect_left(starts, True, key=fits_from)]

    def convert_to_passages(self, messages: Sequence[Message]) -> list[HistoryPassage]:
        title = self.question.templates["layout"]["turns"]
        texts = (f"{message.role}: {message.content}" for message in messages)
        return [HistoryPassage(0, Path(), None, title, "", text, 0.0) for text in texts]

    def _truncate_passage(self, hit: Hit, make_prompt: PromptFactory, reply_tokens: int) -> Hit:
        while len(hit.text) > _MIN_EXCERPT_CHARS and not self.fits_context(make_prompt([hit]), reply_tokens):
            hit = replace(hit, text=hit.text[: len(hit.text) * 7 // 8])
        self.check_context_limit(make_prompt([hit]), reply_tokens)
        return hit


def order_by_cached_prefix(passages: Sequence[Hit], earlier_orders: Sequence[Sequence[Hit]]) -> list[Hit]:
    """Reorder `passages` to begin with the longest prefix of one of `earlier_orders`."""
    by_content = {(hit.id, hit.text): hit for hit in passages}
    prefixes = [
        list(takewhile(by_content.__contains__, ((hit.id, hit.text) for hit in order)))
        for order in earlier_orders
    ]
    longest = max(prefixes, key=lambda prefix: sum(len(text) for _, text in prefix), default=[])
    return [by_content[content] for content in dict.fromkeys([*longest, *by_content])]


def order_mail_by_date(passages: Sequence[Hit]) -> list[Hit]:
    """Sort the dated passages among their own positions, so that a thread is read in order."""
    dated = iter(sorted((hit for hit in passages if hit.date), key=lambda hit: parse_timestamp(hit.date)))
    return [next(dated) if hit.date else hit for hit in passages]


def format_source(passage: Hit) -> str:
    names = [passage.title or passage.path.stem, *passage.heading.split(" > ")]
    if passage.subject and passage.subject != passage.title:  # An attachment has its own title.
        names.insert(0, passage.subject)
    source = " > ".join(dict.fromkeys(name for name in names if name))
    headers = {"From": passage.sender, "To": passage.recipients, "Date": format_timestamp(passage.date)}
    header_text = "; ".join(f"{name}: {value}" for name, value in headers.items() if value)
    return f"{source} ({header_text})" if header_text else source
