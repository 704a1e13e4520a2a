"""Check results. Field names and the keywords passed as `facts` are the keys of `doctor --json`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from itertools import chain


class CheckStatus(StrEnum):
    OK = "ok"
    NOTE = "note"
    """Informational: there is nothing to fix."""
    WARNING = "warning"
    ERROR = "error"
    """`localthought ask QUESTION`, with no flags, would fail."""


@dataclass(frozen=True)
class CheckResult:
    status: CheckStatus
    text: str
    fix: str | None = None
    """A shell command line."""
    facts: Mapping[str, object] = field(default_factory=dict)
    """The machine-readable form of `text`."""


@dataclass(frozen=True)
class DoctorReport:
    results_by_topic: Mapping[str, list[CheckResult]]

    def count_status(self, status: CheckStatus) -> int:
        return sum(result.status is status for result in chain(*self.results_by_topic.values()))

    @property
    def can_ask(self) -> bool:
        return not self.count_status(CheckStatus.ERROR)

    def to_json(self) -> dict[str, object]:
        topics = self.results_by_topic.items()
        rows = [{"topic": topic, **asdict(result)} for topic, results in topics for result in results]
        return {"can_ask": self.can_ask, "findings": rows}


def make_ok_result(text: str, **facts: object) -> CheckResult:
    return CheckResult(CheckStatus.OK, text, facts=facts)


def make_note(text: str, **facts: object) -> CheckResult:
    return CheckResult(CheckStatus.NOTE, text, facts=facts)


def make_problem(text: object, fix: str | None, *, is_fatal: bool = False, **facts: object) -> CheckResult:
    """Return an error if the problem makes `ask` fail (`is_fatal`), otherwise a warning."""
    return CheckResult(CheckStatus.ERROR if is_fatal else CheckStatus.WARNING, str(text), fix, facts)
