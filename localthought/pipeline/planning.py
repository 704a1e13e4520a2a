"""Selects the settings, the method and the documents for a question."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from localthought.errors import LibraryError, UsageError
from localthought.methods.core.question import Question, ResolvedQuestion
from localthought.methods.core.recorder import RunRecorder
from localthought.methods.core.retrieval import ContextRetriever, LibraryRetriever, Retriever, ScopedRetriever
from localthought.methods.registry import READ_ALL, Method, check_settings, find_method
from localthought.pipeline.history import Turn
from localthought.pipeline.resources import LibraryCache, LibraryChoice
from localthought.settings import PER_QUESTION_SETTINGS, Settings


@dataclass(frozen=True)
class Plan:
    """A validated question, with every input of the pipeline except the model."""

    question: Question
    settings: Settings
    method: Method
    library: Retriever | None
    within: Sequence[str] = ()
    turns: Sequence[Turn] = ()


class Planner:
    def __init__(self, settings: Settings, method: object, libraries: LibraryCache) -> None:
        """`method` is the caller's default: a name, a path, a function, or None if not given."""
        self._settings = settings
        self._method = method
        self._libraries = libraries

    def create_plan(
        self,
        question: Question,
        library_choice: LibraryChoice = None,
        within: str | Sequence[str] = (),
        turns: Sequence[Turn] = (),
        *,
        load_library: bool = True,
    ) -> Plan:
        """With `load_library`, the library is loaded now, so that this does not count as answering time."""
        settings, method = self.select_method(question.settings, bool(question.context))
        needs_library = not question.context and method.library != "unused"
        name = self._libraries.resolve_name(library_choice) if needs_library else None
        library = self._libraries.get(name) if name else None
        if method.library == "required" and not (library or question.context):
            raise LibraryError(
                f"{'--all' if settings.all else settings.method} answers from documents, and there is no "
                "library. Give --docs DIRECTORY, or run `localthought index DIRECTORY` first."
            )
        if within and library is None:
            raise UsageError("No library is being searched, so the search cannot be limited to some files.")
        if library and load_library:
            library.load()
        globs = [within] if isinstance(within, str) else within
        return Plan(question, settings, method, library, globs, turns)

    def select_method(
        self, overrides: Mapping[str, Any], has_context: bool = False
    ) -> tuple[Settings, Method]:
        requested = overrides.get("method") or self._method
        overrides = {**overrides, "method": get_method_name(requested)}
        settings = apply_question_overrides(self._settings, overrides)
        check_settings(settings)
        method = find_method(requested if callable(requested) else settings.method)
        if settings.all:
            return replace(settings, method="thot"), READ_ALL
        if has_context and not requested and settings.method == Settings.method:
            return replace(settings, method="thot"), find_method("thot")
        return settings, method


def create_retriever(question: ResolvedQuestion, plan: Plan, recorder: RunRecorder) -> ScopedRetriever:
    """Return a retriever for the question's context, or else for the library's files that match `within`."""
    if plan.library and not question.context:
        return LibraryRetriever(plan.library, plan.within, recorder)
    return ContextRetriever(question.context)


def select_documents(question: ResolvedQuestion, plan: Plan, recorder: RunRecorder) -> ScopedRetriever:
    """Restrict retrieval to the documents that the question names. `within` and `all` override that."""
    retriever = create_retriever(question, plan, recorder)
    if not isinstance(retriever, LibraryRetriever) or plan.within or question.settings.all:
        return retriever
    with recorder.measure_time():
        selection = retriever.library.select_documents(question.query)
    if selection:
        recorder.trace.add_note(recorder.trace.nodes[question.root_id], selection.format_summary())
    return replace(retriever, within=selection)


def apply_question_overrides(settings: Settings, overrides: Mapping[str, object]) -> Settings:
    if unknown := overrides.keys() - set(PER_QUESTION_SETTINGS):
        raise UsageError(
            f"{min(unknown)} cannot be set for a question. These can: {', '.join(PER_QUESTION_SETTINGS)}."
        )
    return settings.override(**overrides)


def get_method_name(method: object) -> object:
    return getattr(method, "__name__", "custom") if callable(method) else method
