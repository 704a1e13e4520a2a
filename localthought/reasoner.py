"""The Python API: a loaded model and libraries that answer questions."""

import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Self

from localthought.answer import Answer
from localthought.engine import Model
from localthought.errors import LocalthoughtError, UsageError
from localthought.library import ContextSource, read_context
from localthought.methods.core.inquiry import check_question
from localthought.methods.core.question import Question
from localthought.methods.registry import MethodFunction
from localthought.pipeline.history import Turn
from localthought.pipeline.planning import Plan, Planner, get_method_name
from localthought.pipeline.resources import LibraryCache, LibraryChoice, find_model, open_model
from localthought.pipeline.run import answer_question
from localthought.progress import Reporter
from localthought.settings import MAX_CONCURRENT_QUESTIONS, Settings, drop_none_values
from localthought.system.concurrency import BackgroundLoop, run_with_concurrency_limit
from localthought.trace import Event

type PathLike = str | os.PathLike[str]


class Reasoner:
    """Holds a loaded model and libraries. Any setting can be given as a keyword argument.

    Questions asked from several threads share the model's batches.
    """

    def __init__(
        self,
        model: PathLike | None = None,
        library: LibraryChoice = None,
        *,
        docs: PathLike | Sequence[PathLike] = (),
        context: ContextSource | None = None,
        method: PathLike | MethodFunction | None = None,
        reporter: Reporter | None = None,
        **settings: object,
    ) -> None:
        """`context` is read for every question in place of a library. `library=False` opens none."""
        paths = [Path(path) for path in ([docs] if isinstance(docs, str | os.PathLike) else docs)]
        if library and paths:
            raise UsageError("Give either a library or docs, not both.")
        if context is not None and (library or paths):
            raise UsageError("A context is read in place of a library or docs. Give only one of them.")
        self.settings = Settings.load(
            model=model, library=library or None, method=get_method_name(method), **settings
        )
        self.reporter = reporter or Reporter()
        has_default = library is not False or bool(paths)
        self.libraries = LibraryCache(self.settings, self.reporter, paths, has_default=has_default)
        self._planner = Planner(self.settings, method, self.libraries)
        self._planner.select_method({})
        self._context = () if context is None else read_context(context, self.reporter)
        # A missing library is reported before a long download, and a missing model before indexing.
        if has_default and not paths:
            self.check()
        self.model_location = find_model(self.settings, self.reporter)
        self.model_name = self.model_location.name

        resources = ExitStack()
        resources.callback(self.libraries.close)
        self._loop = BackgroundLoop(on_close=resources.close)
        # Running a notebook's cell again must not leave the previous model in memory.
        weakref.finalize(self, self._loop.close, wait=False).atexit = False

        async def load_model() -> Model:
            return resources.enter_context(open_model(self.model_location, self.settings, self.reporter))

        # The weights load in the loop's thread, which also frees them, while this one loads the library.
        model_future = self._loop.start(load_model())
        try:
            if has_default:
                self._planner.create_plan(Question("", context=self._context))
            self.model = self._loop.wait_for(model_future)
        except BaseException as error:
            self.__exit__(type(error))
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        # A large model's step can take many seconds, and Ctrl-C should not wait for it.
        self.close(wait=error_type is not KeyboardInterrupt)

    def close(self, *, wait: bool = True) -> None:
        """Stop any questions in progress and free the model."""
        self._loop.close(wait=wait)

    def check(self, **settings: object) -> Settings:
        """Return the settings that a question with `settings` would have, or raise its validation error."""
        question = Question("", context=self._context, settings=settings)
        return self._planner.create_plan(question, load_library=False).settings

    def ask(
        self,
        question: str | Question,
        method: PathLike | MethodFunction | None = None,
        *,
        library: LibraryChoice = None,
        within: str | Sequence[str] = (),
        context: ContextSource | None = None,
        turns: Sequence[Turn] = (),
        on_event: Callable[[Event], None] | None = None,
        **settings: object,
    ) -> Answer:
        """Answer one question.

        `library` replaces the Reasoner's default, and `within` holds globs of the files to search.
        `context` is a text, or the Path of a file, to read in place of the library. `turns` are the earlier
        turns of a conversation. `on_event` receives each change to the trace.
        """
        plan = self.plan(
            question, method, library=library, within=within, context=context, turns=turns, **settings
        )
        pending = self.start(plan, on_event)
        try:
            return self._loop.wait_for(pending)
        finally:
            pending.cancel()

    def plan(
        self,
        question: str | Question,
        method: PathLike | MethodFunction | None = None,
        *,
        library: LibraryChoice = None,
        within: str | Sequence[str] = (),
        context: ContextSource | None = None,
        turns: Sequence[Turn] = (),
        **settings: object,
    ) -> Plan:
        """The first half of `ask`: validate the question, and load its library. It needs no cleanup."""
        [merged] = self._merge_defaults([question], context, settings | {"method": method})
        check_question(merged.text)
        return self._planner.create_plan(merged, library, within, turns)

    def start(self, plan: Plan, on_event: Callable[[Event], None] | None = None) -> Future[Answer]:
        """The second half of `ask`, which returns immediately. Cancelling the future stops the work."""
        return self._loop.start(answer_question(plan, self.model, self.model_name, on_event, self.reporter))

    def ask_many(
        self,
        questions: Iterable[str | Question],
        method: PathLike | MethodFunction | None = None,
        *,
        within: str | Sequence[str] = (),
        context: ContextSource | None = None,
        **settings: object,
    ) -> Iterator[Answer | LocalthoughtError]:
        """Answer several questions in shared batches, in order. One that fails yields its error."""
        if isinstance(questions, str):
            raise UsageError("ask_many takes a list of questions. For one question, use ask.")
        shared = drop_none_values(settings | {"method": method})
        merged = self._merge_defaults(questions, context, shared)
        # An error in the shared arguments is raised once, and not yielded for each question.
        self._planner.select_method(shared)
        if sample := next((question for question in merged if question.settings == shared), None):
            self._planner.create_plan(sample, within=within)
        # Each future is deleted after it is yielded, so that a long batch does not retain its answers.
        futures = {index: Future[Answer]() for index in range(len(merged))}

        async def answer_item(index: int) -> None:
            question, future = merged[index], futures[index]
            try:
                check_question(question.text)
                plan = self._planner.create_plan(question, within=within)
                answer = await answer_question(plan, self.model, self.model_name, reporter=self.reporter)
                future.set_result(answer)
            except Exception as error:
                future.set_exception(error)

        pending = self._loop.start(
            run_with_concurrency_limit(answer_item, range(len(merged)), MAX_CONCURRENT_QUESTIONS)
        )
        pending.add_done_callback(lambda _: [future.cancel() for future in list(futures.values())])
        try:
            for index in range(len(merged)):
                try:
                    yield self._loop.wait_for(futures[index])
                except LocalthoughtError as error:
                    yield error
                del futures[index]
        finally:
            pending.cancel()

    def _merge_defaults(
        self,
        questions: Iterable[str | Question],
        context: ContextSource | None,
        settings: Mapping[str, object],
    ) -> list[Question]:
        """Add the shared `context` and `settings` to each question. Its own values take precedence."""
        self._loop.check_usable()
        passages = self._context if context is None else read_context(context, self.reporter)
        return [
            replace(
                question,
                context=question.context or passages,
                settings=drop_none_values(settings) | drop_none_values(question.settings),
            )
            for question in (Question(item) if isinstance(item, str) else item for item in questions)
        ]
