"""The variants of a run: the product of its methods, models, positions and triggers."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from localthought.errors import UsageError
from localthought.evaluation.data import read_text
from localthought.methods.registry import check_settings, find_method
from localthought.pipeline.planning import apply_question_overrides
from localthought.settings import Settings

# Relative position of the gold passages among the distractors.
POSITIONS = {"first": 0.0, "middle": 0.5, "last": 1.0}
# A colon that is not followed by NAME= is part of a path or a value.
_SETTING_SEPARATOR = re.compile(r":(?=\s*[\w-]+\s*=)")


@dataclass(frozen=True)
class Variant:
    """One row of the results."""

    model: str
    method: str
    """The method specification as given, including its settings."""
    position: str | None = None
    trigger: str | None = None

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return cls(**{field.name: record[field.name] for field in fields(cls)})


@dataclass(frozen=True)
class MethodSpec:
    """A method with setting overrides, such as `ratt:rounds=2:without=lookahead+correction`."""

    label: str
    overrides: Mapping[str, object]
    settings: Settings

    @classmethod
    def parse(cls, label: str, shared_settings: Settings) -> Self:
        method, *assignments = _SETTING_SEPARATOR.split(label)
        if ":" in method and not method.endswith(".py"):
            raise UsageError(f"In {label!r}, write each setting as :NAME=VALUE, as in rag:top_k=8.")
        overrides: dict[str, object] = {}
        for name, _, value in (assignment.partition("=") for assignment in assignments):
            overrides[name.strip().replace("-", "_")] = value.strip()
        overrides["method"] = method.strip()
        settings = apply_question_overrides(shared_settings, overrides)
        find_method(settings.method)
        check_settings(settings)
        if settings.all and settings.method != "thot":
            raise UsageError(f"`all` would replace {label} with Thread of Thought. Write thot:all=true.")
        return cls(label, overrides, settings)

    @property
    def library(self) -> str:
        return "required" if self.settings.all else find_method(self.settings.method).library

    @property
    def uses_trigger(self) -> bool:
        return "trigger" not in self.overrides and "thot" in (self.settings.method, self.settings.reading)


def parse_names(names: str | Sequence[str]) -> list[str]:
    """Return the unique names in order. A string is split at commas."""
    parts = names.split(",") if isinstance(names, str) else map(str, names)
    return list(dict.fromkeys(part.strip() for part in parts if part.strip()))


def read_triggers(file: Path) -> list[str]:
    if triggers := parse_names(read_text(file).replace("\ufeff", "").splitlines()):
        return triggers
    raise UsageError(f"{file} contains no triggers. Write one per line.")


def build_variants(
    models: Iterable[str], specs: Iterable[MethodSpec], positions: Sequence[str], triggers: Sequence[str]
) -> list[Variant]:
    """A method that does not depend on the position or trigger gets a single variant for it."""
    return [
        Variant(model, spec.label, position, trigger)
        for model, spec in itertools.product(models, specs)
        for position in (positions if positions and spec.library != "unused" else [None])
        for trigger in (triggers if triggers and spec.uses_trigger else [None])
    ]
