"""`evaluate`, and the runner that answers, scores and judges the items that a run is missing."""

import os
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import batched
from pathlib import Path
from typing import Any

from localthought.answer import Answer
from localthought.engine import Model
from localthought.errors import LocalthoughtError, UsageError
from localthought.evaluation import corpus, provenance
from localthought.evaluation.benchmark import Benchmark, Item, Scores, TaskOptions
from localthought.evaluation.plan import RunPlan
from localthought.evaluation.report import EvaluationReport, choose_baseline
from localthought.evaluation.report_view import write_report
from localthought.evaluation.run_directory import Record, RunDirectory
from localthought.evaluation.variants import MethodSpec, Variant, build_variants, parse_names, read_triggers
from localthought.methods.core.question import Question
from localthought.pipeline.resources import ModelLocation, find_model, open_model
from localthought.progress import Reporter
from localthought.reasoner import PathLike, Reasoner
from localthought.system.concurrency import BackgroundLoop, run_with_concurrency_limit

_JOB_BATCH_SIZE = 512
_MAX_CONCURRENT_JUDGE_CALLS = 8
_SEED_LIMIT = 1 << 63

type Job = tuple[Variant, Item]


@dataclass(frozen=True)
class JobExecutor:
    benchmark: Benchmark
    items: Sequence[Item]
    specs: Mapping[str, MethodSpec]
    contexts: Mapping[str, corpus.StudyContext]
    """By item id, for the position study."""
    directory: RunDirectory
    reporter: Reporter

    def list_unanswered(self, variants: Sequence[Variant]) -> list[Job]:
        """Includes failed jobs, so that they are retried."""
        return [job for job in self._iterate_jobs(variants) if not self._get_record(job).get("samples")]

    def list_unjudged(self, variants: Sequence[Variant]) -> list[Job]:
        records = ((job, self._get_record(job)) for job in self._iterate_jobs(variants))
        return [job for job, record in records if record.get("samples") and not record["judged"]]

    def answer_jobs(self, jobs: Sequence[Job], reasoner: Reasoner) -> None:
        label = f"Answering with {reasoner.model_name}"
        with self.reporter.track_progress(label, len(jobs), "answers") as advance:
            for batch in batched(jobs, _JOB_BATCH_SIZE, strict=False):
                questions = [question for job in batch for question in self._make_questions(job)]
                outcomes_by_job = batched(reasoner.ask_many(questions), self.benchmark.samples, strict=True)
                for job, outcomes in zip(batch, outcomes_by_job, strict=True):
                    self.directory.append(self._score_job(job, outcomes))
                    advance(1)

    def judge_jobs(self, jobs: Sequence[Job], model: Model, loop: BackgroundLoop) -> None:
        async def judge_and_store(job: Job) -> None:
            self.directory.append(await self._judge_job(job, model))

        self._run_concurrently("Judging", judge_and_store, jobs, loop)

    def list_unprepared(self) -> list[Item]:
        if type(self.benchmark).prepare is Benchmark.prepare:
            return []
        return [item for item in self.items if item.id not in self.directory.manifest["prepared"]]

    def prepare_items(self, items: Sequence[Item], model: Model, loop: BackgroundLoop) -> None:
        async def prepare_and_store(item: Item) -> None:
            prepared = await self.benchmark.prepare(model, item)
            self.directory.manifest["prepared"][item.id] = [prepared.question.text, prepared.reference]
            self.directory.save_manifest()

        self._run_concurrently("Preparing", prepare_and_store, items, loop)

    def _run_concurrently[T](
        self, label: str, handle: Callable[[T], Awaitable[None]], inputs: Sequence[T], loop: BackgroundLoop
    ) -> None:
        with self.reporter.track_progress(label, len(inputs), "items") as advance:

            async def handle_and_advance(value: T) -> None:
                await handle(value)
                advance(1)

            coroutine = run_with_concurrency_limit(handle_and_advance, inputs, _MAX_CONCURRENT_JUDGE_CALLS)
            loop.wait_for(loop.start(coroutine))

    def _iterate_jobs(self, variants: Sequence[Variant]) -> Iterator[Job]:
        """An item's variants are adjacent, to share its prefix, and rotate, to spread the prefill cost."""
        for index, item in enumerate(self.items):
            if prepared := self.directory.manifest["prepared"].get(item.id):
                text, reference = prepared
                item = replace(item, question=replace(item.question, text=text), reference=reference)
            first = index % len(variants)
            yield from ((variant, item) for variant in (*variants[first:], *variants[:first]))

    def _get_record(self, job: Job) -> Record:
        variant, item = job
        return self.directory.records.get((variant, item.id), {})

    def _make_questions(self, job: Job) -> Iterator[Question]:
        variant, item = job
        spec, question = self.specs[variant.method], item.question
        if variant.position:
            question = replace(question, context=self.contexts[item.id].build_hits(variant.position))
        settings = {**question.settings, **spec.overrides}
        if variant.trigger:
            settings["trigger"] = variant.trigger
        for sample in range(self.benchmark.samples):
            yield replace(question, settings=settings | {"seed": (spec.settings.seed + sample) % _SEED_LIMIT})

    def _score_job(self, job: Job, outcomes: Sequence[Answer | LocalthoughtError]) -> Record:
        variant, item = job
        answers = [outcome for outcome in outcomes if isinstance(outcome, Answer)]
        error = next((outcome for outcome in outcomes if isinstance(outcome, LocalthoughtError)), None)
        scores = Scores({}) if error else self.benchmark.score(item, answers)
        return {
            "item": item.id,
            **asdict(variant),
            "question": item.question.text,
            "reference": item.reference,
            "answer": answers[0].text if answers else None,
            "error": error and str(error),
            "scores": dict(scores.values),
            "details": scores.details,
            "judged": False,
            "judge_details": None,
            "cost": None if error else _sum_costs(answers),
            "samples": [] if error else [answer.to_json() for answer in answers],
        }

    async def _judge_job(self, job: Job, model: Model) -> Record:
        record = self._get_record(job)
        answers = [sample["answer"] for sample in record["samples"]]
        try:
            scores = await self.benchmark.judge(model, job[1], answers)
        except LocalthoughtError as error:
            return record | {"error": f"The judge failed: {error}"}
        verdict = {"scores": {**record["scores"], **scores.values}, "judge_details": scores.details}
        return record | verdict | {"judged": True, "error": None}


def _sum_costs(answers: Sequence[Answer]) -> dict[str, float]:
    return {
        "seconds": round(sum(answer.stats.busy_seconds for answer in answers), 3),
        "prompt_tokens": sum(answer.stats.prompt_tokens for answer in answers),
        "cached_tokens": sum(answer.stats.cached_tokens for answer in answers),
        "generated_tokens": sum(answer.stats.generated_tokens for answer in answers),
    }


class EvaluationRunner:
    def __init__(self, plan: RunPlan, models: Sequence[str], judge: PathLike | None) -> None:
        self._plan, self._reporter = plan, plan.reporter
        self._models: dict[str, ModelLocation] = {}
        self._requested_names: dict[str, str] = {}
        for name in models or [plan.settings.model or ""]:
            resolved = find_model(plan.settings, plan.reporter, name)
            if self._models.setdefault(resolved.name, resolved) != resolved:
                raise UsageError(f"Two of the models are named {resolved.name}. Rename one of the files.")
            self._requested_names[resolved.name] = name or resolved.name
        first = next(iter(self._models.values()))
        self._judge = find_model(plan.settings, plan.reporter, os.fspath(judge)) if judge else first
        self._variants = build_variants(self._models, plan.specs.values(), plan.positions, plan.triggers)

    def run_plan(self, out: Path | None, baseline: str | None) -> EvaluationReport:
        plan = self._plan
        library = corpus.prepare_run_library(plan)
        configuration = self._build_configuration(library)
        environment = provenance.get_environment_info(plan.settings, self._judge)
        if out is None:
            identity = provenance.compute_digest([configuration | {"methods": None}, environment["source"]])
            out = plan.settings.evaluations_dir / "runs" / f"{plan.task}-{identity[:8]}"
        with RunDirectory.open_for_writing(out) as directory:
            if stored := directory.manifest:
                configuration = provenance.merge_configuration(stored["configuration"], configuration, out)
            contexts = corpus.build_contexts(plan, library)
            items = [item for item in plan.items if item.id in contexts or not plan.positions]
            manifest = self._build_manifest(stored, configuration, environment, len(items), baseline)
            directory.initialize(manifest)
            executor = JobExecutor(plan.benchmark, items, plan.specs, contexts, directory, self._reporter)
            self._report_progress(executor)
            self._execute_jobs(executor, library)
            directory.compact()
            write_report(EvaluationReport(directory))
        return EvaluationReport(directory, baseline, self._variants, {item.id for item in items})

    def _execute_jobs(self, executor: JobExecutor, library: corpus.LibraryRef | None) -> None:
        """Only one model is loaded at a time."""
        if items := executor.list_unprepared():
            with self._open_judge() as (model, loop):
                executor.prepare_items(items, model, loop)
        for name in self._models:
            variants = [variant for variant in self._variants if variant.model == name]
            if jobs := executor.list_unanswered(variants):
                with self._open_reasoner(name, library) as reasoner:
                    executor.answer_jobs(jobs, reasoner)
        if self._plan.is_judged and (jobs := executor.list_unjudged(self._variants)):
            with self._open_judge() as (model, loop):
                executor.judge_jobs(jobs, model, loop)

    def _open_reasoner(self, model: str, library: corpus.LibraryRef | None) -> Reasoner:
        # Each question sets its method. With `io` as the default, the library is opened on demand.
        arguments: dict[str, Any] = {**self._plan.overrides, "method": "io"}
        arguments["library"] = library.name if library and not self._plan.positions else False
        return Reasoner(self._requested_names[model], reporter=self._reporter, **arguments)

    @contextmanager
    def _open_judge(self) -> Iterator[tuple[Model, BackgroundLoop]]:
        settings = self._plan.settings
        if self._judge not in self._models.values():
            settings = replace(settings, template=None)
        resources = ExitStack()
        model = resources.enter_context(open_model(self._judge, settings, self._reporter))
        loop = BackgroundLoop(on_close=resources.close)
        try:
            yield model, loop
        finally:
            # A decode step of a large model can take many seconds, and Ctrl-C must not wait for it.
            loop.close(wait=not isinstance(sys.exception(), KeyboardInterrupt))

    def _build_configuration(self, library: corpus.LibraryRef | None) -> dict[str, Any]:
        plan = self._plan
        models = {*self._models.values(), self._judge}
        hashes = {model: provenance.hash_model(model, self._reporter) for model in models}
        return {
            "task": plan.task,
            "data": provenance.hash_dataset(plan.dataset),
            "skip": plan.skip,
            "samples": plan.benchmark.samples,
            "library": library.digest if library and not plan.searches_corpus else None,
            "context_passages": plan.context_passages if plan.positions else None,
            "models": {name: hashes[model] for name, model in self._models.items()},
            "judge": {"name": self._judge.name, "sha256": hashes[self._judge]} if plan.is_judged else None,
            "settings": provenance.serialize_settings(replace(plan.settings, method="")),
            "methods": {
                label: provenance.serialize_settings(spec.settings) for label, spec in plan.specs.items()
            },
            "versions": provenance.get_versions(),
        }

    def _build_manifest(
        self,
        stored: Mapping[str, Any],
        configuration: Mapping[str, Any],
        environment: Mapping[str, Any],
        item_count: int,
        baseline: str | None,
    ) -> dict[str, Any]:
        planned = {Variant.from_record(row): row["items"] for row in stored.get("variants", ())}
        planned |= {variant: max(item_count, planned.get(variant, 0)) for variant in self._variants}
        baseline = baseline or stored.get("baseline")
        choose_baseline(baseline, list(planned))
        sessions = stored.get("sittings", [])
        if sessions and sessions[-1]["source"] != environment["source"]:
            self._reporter.report_message("localthought's source code has changed since this run last ran.")
        session = {**environment, "data": str(self._plan.data), "library": self._plan.library}
        return {
            "configuration": configuration,
            "metrics": [asdict(metric) for metric in self._plan.benchmark.metrics],
            "variants": [asdict(variant) | {"items": count} for variant, count in planned.items()],
            "baseline": baseline,
            "sittings": [*sessions, session],
            "prepared": stored.get("prepared", {}),
        }

    def _report_progress(self, executor: JobExecutor) -> None:
        total = len(executor.items) * len(self._variants)
        completed = total - len(executor.list_unanswered(self._variants))
        progress = f" Resuming with {completed:,} of {total:,} answers." if completed else ""
        self._reporter.report_message(f"Saving the run in {executor.directory.path}.{progress}")


def evaluate(
    task: str,
    *,
    data: PathLike | None = None,
    methods: str | Sequence[str] = (),
    model: PathLike | Sequence[PathLike] = (),
    library: str | None = None,
    docs: PathLike | Sequence[PathLike] = (),
    limit: int | None = None,
    skip: int = 0,
    out: PathLike | None = None,
    baseline: str | None = None,
    judge: PathLike | None = None,
    samples: int | None = None,
    run_code: bool = False,
    positions: str | Sequence[str] = (),
    context_passages: int = 10,
    triggers: PathLike | None = None,
    reporter: Reporter | None = None,
    **settings: object,
) -> EvaluationReport:
    """Run `task`, or resume the run in `out`. The arguments are the flags of `localthought eval`."""
    plan = RunPlan(task, TaskOptions(run_code, samples), settings, reporter or Reporter())
    trigger_texts = read_triggers(_resolve_path(triggers)) if triggers else []
    plan.choose_studies(parse_names(positions), context_passages, trigger_texts)
    plan.choose_items(_resolve_path(data) if data else None, skip, limit)
    plan.choose_library(library, [_resolve_path(path) for path in _to_sequence(docs)])
    plan.choose_methods(parse_names(methods))
    directory = _resolve_path(out) if out else None
    corpus.check_answers_outside_docs(plan.docs, [*plan.dataset.answer_files, *filter(None, [directory])])
    if judge and not plan.is_judged:
        raise UsageError(f"{task} is scored without a judge. Remove --judge {judge}.")
    runner = EvaluationRunner(plan, [os.fspath(name) for name in _to_sequence(model)], judge)
    return runner.run_plan(directory, baseline)


def _resolve_path(path: PathLike) -> Path:
    return Path(path).expanduser().absolute()


def _to_sequence(paths: PathLike | Sequence[PathLike] | None) -> Sequence[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else paths or ()
