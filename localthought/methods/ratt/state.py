"""The values that the steps of RATT exchange, its prompts, and the parts that `without` can disable."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from localthought.engine import Prompt
from localthought.errors import UsageError
from localthought.library.types import Hit
from localthought.methods.core.inquiry import Inquiry
from localthought.methods.core.prompts import format_source, order_by_cached_prefix
from localthought.methods.core.templates import render_template
from localthought.methods.ratt.evidence import Chain
from localthought.settings import Settings
from localthought.trace import Node

_SHORTCUTS = ("brevity", "merging", "pruning", "supported", "adopting", "settling")
_PARTS = ("strategies", "lookahead", "stages", "hops", "correction", *_SHORTCUTS)


def get_disabled_parts(settings: Settings) -> set[str]:
    parts = set(settings.without.replace(",", " ").replace("+", " ").split())
    if unknown := parts - set(_PARTS):
        raise UsageError(
            f"RATT has no part {min(unknown)!r} to leave out. Its parts are: {', '.join(_PARTS)}."
        )
    return parts | set(_SHORTCUTS) if settings.exhaustive else parts


def is_enabled(settings: Settings, part: str) -> bool:
    return part not in get_disabled_parts(settings)


@dataclass
class RoundState:
    """The input of a round. It carries passages as well as notes, since a summary loses details."""

    node: Node
    evidence: list[Hit]
    notes: str = ""
    chains: list[Chain] = field(default_factory=list)
    """The evidence chains of all branches so far, best first."""
    paths: list[Sequence[str]] = field(default_factory=lambda: [()])
    """For a task with `step`: the current steps, followed by the alternatives to backtrack to."""
    passage_orders: list[Sequence[Hit]] = field(default_factory=list)
    """The passages of each prompt so far."""

    def order_for_cache(self, passages: Sequence[Hit]) -> list[Hit]:
        """Order the passages of a new prompt to maximize its cached prefix, and record that order."""
        self.passage_orders.append(ordered := order_by_cached_prefix(passages, self.passage_orders))
        return ordered


@dataclass
class Branch:
    node: Node
    """The thought, and later its correction."""
    prompt: Prompt
    """The prompt that `node` was generated from."""
    chain: Chain
    """Its initial evidence, and after retrieval the best continuation."""
    score: float = 1.0

    @property
    def claim(self) -> str:
        """The generated text, without `prompt.reply_start`."""
        return self.node.text.removeprefix(self.prompt.reply_start).strip()


@dataclass(frozen=True)
class RattPrompts:
    """Builds the prompts of one round: the default ones, or those in the format of `task.step`."""

    inquiry: Inquiry
    notes: str

    @property
    def max_tokens(self) -> int:
        return self.inquiry.builder.clamp_token_budget(self.inquiry.task.step_tokens, divisor=16)

    @property
    def strategy_names(self) -> Sequence[str | None]:
        strategies = self.inquiry.templates["ratt"]["strategies"]
        return list(strategies) if is_enabled(self.inquiry.settings, "strategies") else [None]

    def build_thought(self, passages: Sequence[Hit], strategy: str | None, start: Sequence[Hit]) -> Prompt:
        templates = self.inquiry.templates["ratt"]
        instruction, reply_start = templates["strategies"].get(strategy, ("", ""))
        focus = render_template(templates["focus"], source=format_source(start[-1])) if start else ""
        return self._build_prompt(
            "think", passages, self.notes, reply_start, strategy=instruction, focus=focus
        )

    def build_longest_lookahead(self, passages: Sequence[Hit]) -> Prompt:
        templates = self.inquiry.templates["ratt"]
        lengths = {name: len("".join(templates["strategies"].get(name, ""))) for name in self.strategy_names}
        strategy = max(lengths, key=lengths.__getitem__)
        start = sorted(passages, key=lambda hit: len(format_source(hit)))
        prompt = self.build_thought(passages, strategy, start if self.inquiry.library else ())
        return prompt.followed_by(prompt.reply_start, templates["look_ahead"])

    def build_correction(self, passages: Sequence[Hit], thought: str) -> Prompt:
        notes = self.notes if self.inquiry.task.step else ""
        reply_start = self.inquiry.templates["ratt"]["correct_start"]
        return self._build_prompt("correct", passages, notes, reply_start, thought=thought)

    def build_integration(self, passages: Sequence[Hit], findings: Sequence[str]) -> Prompt:
        bullet_list = "\n".join(dict.fromkeys(f"- {finding}" for finding in findings))
        return self._build_prompt("integrate", passages, self.notes, "", findings=bullet_list)

    def _build_prompt(
        self, name: str, passages: Sequence[Hit], notes: str, reply_start: str, **fields: str
    ) -> Prompt:
        task, templates = self.inquiry.task, self.inquiry.templates["ratt"]
        if task.step:
            name, reply_start = f"{name}_in_format", task.step_start
        return self.inquiry.prompt(
            passages, templates[name], notes=notes, reply_start=reply_start, step=task.step, **fields
        )
