"""Wraps the Reasoner for the routes: enforces limits, queues requests, and never blocks the event loop."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, Request
from starlette.concurrency import run_in_threadpool

from localthought.answer import Answer
from localthought.engine.local import Engine
from localthought.errors import LibraryError, UsageError
from localthought.library import Database, Library
from localthought.library.registry import DEFAULT_LIBRARY_NAME
from localthought.library.types import DEFAULT_SEARCH_TOP_K, SearchOutcome
from localthought.methods import METHODS, find_method
from localthought.methods.core.question import Question
from localthought.pipeline.history import Turn
from localthought.pipeline.planning import Plan
from localthought.pipeline.resources import LibraryChoice
from localthought.reasoner import Reasoner
from localthought.server import admission
from localthought.server.admission import AdmissionQueue
from localthought.server.errors import ApiError
from localthought.server.refresh import RefreshManager
from localthought.trace import Event


class ReasonerService:
    def __init__(self, reasoner: Reasoner) -> None:
        self.reasoner = reasoner
        self.question_queue = AdmissionQueue(admission.MAX_CONCURRENT_QUESTIONS)
        self.search_queue = AdmissionQueue(admission.MAX_CONCURRENT_SEARCHES)
        self.refresh_manager = RefreshManager(reasoner.settings)
        self._read_all_lock = asyncio.Lock()
        self._version = version("localthought")
        self._limits = {
            name: max(limit, getattr(reasoner.settings, name) or 0)
            for name, limit in admission.MAX_SETTING_VALUES.items()
        }
        configured_method = reasoner.settings.method
        stem = Path(configured_method).stem
        self.default_method = "custom" if configured_method not in METHODS and stem in METHODS else stem
        # An allowlist, so that a request can never name a file to execute.
        self.methods = {self.default_method: configured_method} | {name: name for name in METHODS}
        self._library_use = {name: find_method(method).library for name, method in self.methods.items()}

    async def create_plan(
        self,
        question: Question,
        turns: Sequence[Turn],
        method: str | None,
        library: LibraryChoice,
        within: Sequence[str] = (),
    ) -> Plan:
        """Validate and plan a question, so that an invalid one fails before it waits for a worker."""
        if method is not None and method not in self.methods:
            raise UsageError(f"Unknown method {method!r}. Available methods: {', '.join(self.methods)}.")
        self._check_limits(question.settings)

        def build_plan() -> Plan:
            uses_library = self._library_use[method or self.default_method] != "unused"
            if library and uses_library and not question.context:
                self.require_database(library)
            return self.reasoner.plan(
                question, method and self.methods[method], library=library, within=within, turns=turns
            )

        return await run_in_threadpool(build_plan)

    async def run_plan(self, plan: Plan, on_event: Callable[[Event], None] | None = None) -> Answer:
        """The caller must hold a `question_queue` slot. `on_event` runs in the Reasoner's thread."""
        # An `all` question can take hours, so these run serially and occupy at most one worker.
        lock = self._read_all_lock if plan.settings.all else nullcontext()
        async with lock, self.question_queue.acquire_worker():
            return await asyncio.wrap_future(self.reasoner.start(plan, on_event))

    async def search_library(
        self, query: str, library: str | None, top_k: int | None, within: Sequence[str]
    ) -> SearchOutcome:
        self._check_limits({"top_k": top_k})
        hit_count = self.reasoner.settings.override(top_k=top_k).top_k or DEFAULT_SEARCH_TOP_K

        def run_search() -> SearchOutcome:
            name = self.reasoner.libraries.resolve_name(library) or DEFAULT_LIBRARY_NAME
            return self.get_library(name).select_and_search([query], hit_count, within)[0]

        with self.search_queue.reserve_slots():
            async with self.search_queue.acquire_worker():
                return await run_in_threadpool(run_search)

    def require_database(self, name: str) -> Database:
        database = self.reasoner.libraries.registry.get_database(name)
        try:
            database.check_exists()
        except LibraryError as error:
            raise ApiError(404, "library_not_found", str(error), param="library") from error
        return database

    def get_library(self, name: str) -> Library:
        return self.reasoner.libraries.get(self.require_database(name).name)

    def get_status(self, default_library: str | None) -> dict[str, Any]:
        settings, model = self.reasoner.settings, self.reasoner.model
        return {
            "version": self._version,
            "model": self.reasoner.model_name,
            "context_size": model.context_size,
            "library": default_library,
            "method": self.default_method,
            "methods": [
                {"name": name, "needs_library": use == "required", "uses_library": use != "unused"}
                for name, use in self._library_use.items()
            ],
            "branches": settings.branches,
            "rounds": settings.rounds,
            "limits": self._limits | {"globs": admission.MAX_GLOBS},
            "max_request_bytes": admission.MAX_REQUEST_BYTES,
            "queue": self.question_queue.to_json(),
            "kv_cells": _get_cell_counts(model) if isinstance(model, Engine) else None,
        }

    def _check_limits(self, settings: Mapping[str, object]) -> None:
        for name, limit in self._limits.items():
            if isinstance(value := settings.get(name), int) and value > limit:
                flag = f"--{name.replace('_', '-')} {value}"
                message = f"{name} must be at most {limit}, got {value}. Restart the server with {flag}."
                raise ApiError(400, "over_limit", message, param=name)


def _get_cell_counts(engine: Engine) -> dict[str, int]:
    """Read without synchronizing with the engine thread, because one step can take many seconds."""
    cache = engine.scheduler.cache
    return {
        "pool": cache.pool_size,
        "free": cache.free_cells,
        "cached": cache.cached_cells,
        "active": cache.active_cells,
    }


async def _get_service(request: Request) -> ReasonerService:
    service: ReasonerService = request.app.state.service
    return service


ServiceDependency = Annotated[ReasonerService, Depends(_get_service)]
