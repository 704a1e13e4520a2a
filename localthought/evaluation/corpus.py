"""The retrieval input of a run: a library, or one context per item in the position study."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from localthought.errors import UsageError
from localthought.evaluation.benchmark import Item, Paragraph
from localthought.evaluation.plan import RunPlan
from localthought.evaluation.provenance import compute_digest
from localthought.evaluation.run_directory import MANIFEST_FILE, RECORDS_FILE, REPORT_FILE
from localthought.evaluation.variants import POSITIONS
from localthought.library import FileRecord, hash_file, list_files
from localthought.library.registry import LibraryRegistry
from localthought.library.types import Hit, Query
from localthought.methods.core.retrieval import Retriever
from localthought.pipeline.resources import open_library
from localthought.progress import Reporter
from localthought.settings import Settings
from localthought.system.files import make_private_dir, write_private_file

_CANDIDATES_PER_PASSAGE = 3
_OUTPUT_FILES = RECORDS_FILE, REPORT_FILE


@dataclass(frozen=True)
class LibraryRef:
    name: str
    digest: str
    """Hash of the embedder and the contents of the indexed files."""


@dataclass(frozen=True)
class StudyContext:
    gold: Sequence[Paragraph]
    distractors: Sequence[Paragraph]

    def build_hits(self, position: str) -> list[Hit]:
        index = int(len(self.distractors) * POSITIONS[position])
        passages = [*self.distractors[:index], *self.gold, *self.distractors[index:]]
        return [
            Hit(number, Path(f"passage {number}"), None, passage.title, "", passage.text, 0.0)
            for number, passage in enumerate(passages, 1)
        ]


def write_corpus_file(task: str, corpus: Sequence[Paragraph], settings: Settings) -> Path:
    """The file is content-addressed, so that all runs on the same passages share one library."""
    text = "".join(json.dumps(asdict(passage)) + "\n" for passage in corpus)
    file = make_private_dir(settings.evaluations_dir / "corpora") / f"{task}-{compute_digest(text)[:8]}.jsonl"
    if not file.exists():
        write_private_file(file, text)
    return file


def prepare_library(
    settings: Settings, docs: Sequence[Path], answer_files: Sequence[Path], reporter: Reporter
) -> LibraryRef:
    """Index `docs` if given; otherwise use `settings.library`."""
    with open_library(replace(settings, library=None) if docs else settings, reporter, docs=docs) as library:
        name = library.name
    with LibraryRegistry(settings.indexes_dir).get_database(name).read() as db:
        indexed = [file for file in list_files(db) if file.is_indexed]
        [embedder] = db.execute("SELECT fingerprint FROM library").fetchone()
    if not indexed:
        raise UsageError(f"The library {name!r} is empty: see `localthought library show {name}`.")
    _check_answers_not_indexed(name, indexed, answer_files)
    return LibraryRef(name, compute_digest([embedder, sorted(str(file.digest) for file in indexed)]))


def check_answers_outside_docs(docs: Sequence[Path], answer_paths: Sequence[Path]) -> None:
    """Reject answer files under `docs`: retrieving them would inflate the scores."""
    roots = [path.resolve() for path in docs]
    for path in answer_paths:
        if any(map(path.resolve().is_relative_to, roots)):
            raise UsageError(
                f"{path} contains the gold answers and is inside --docs. Move it out of that directory."
            )


def _check_answers_not_indexed(
    library: str, indexed: Sequence[FileRecord], answer_files: Sequence[Path]
) -> None:
    """Reject a library that has an answer file, even if edited or moved since, or a run's output."""
    paths = {file.resolve() for file in answer_files}
    digests = {hash_file(file) for file in answer_files if file.is_file()}
    for file in indexed:
        is_output = file.path.name in _OUTPUT_FILES and file.path.with_name(MANIFEST_FILE).exists()
        if is_output or file.digest in digests or file.path.resolve() in paths:
            raise UsageError(
                f"{file.path} contains the gold answers and is in library {library!r}. Move it out of "
                "the document directory and index again, or see `localthought library forget`."
            )


def prepare_run_library(plan: RunPlan) -> LibraryRef | None:
    docs = plan.docs
    if plan.searches_corpus:
        has_contexts = all(len(item.passages) >= plan.context_passages for item in plan.dataset.items)
        if not plan.will_search or (plan.positions and has_contexts):
            return None
        docs = [write_corpus_file(plan.task, plan.dataset.corpus, plan.settings)]
    elif not plan.has_library:
        return None
    return prepare_library(plan.settings, docs, plan.dataset.answer_files, plan.reporter)


def build_contexts(plan: RunPlan, library: LibraryRef | None) -> dict[str, StudyContext]:
    if not plan.positions:
        return {}
    with ExitStack() as stack:
        settings = replace(plan.settings, library=library.name if library else None)
        retriever = stack.enter_context(open_library(settings, plan.reporter)) if library else None
        by_item = {item.id: _build_context(plan, item, retriever) for item in plan.items}
    contexts = {item_id: context for item_id, context in by_item.items() if context}
    reason = "no passage with the answer, or no distractor"
    if not contexts:
        raise UsageError(f"--positions: every item has {reason}. Increase --limit or use another --library.")
    if skipped_count := len(by_item) - len(contexts):
        plan.reporter.report_message(f"Skipping {skipped_count} of {len(by_item)} items: {reason}.")
    return contexts


def _build_context(plan: RunPlan, item: Item, library: Retriever | None) -> StudyContext | None:
    """Fill the item's passages from `library`. Return None if gold passages or distractors are missing."""
    size = plan.context_passages
    context = _select_context(plan, item, item.passages)
    if library and not (context and len(context.gold) + len(context.distractors) == size):
        [hits] = library.search([Query(item.question.text)], size * _CANDIDATES_PER_PASSAGE)
        retrieved = [Paragraph(hit.title or hit.path.stem, hit.text) for hit in hits]
        context = _select_context(plan, item, [*item.passages, *retrieved])
    return context


def _select_context(plan: RunPlan, item: Item, passages: Sequence[Paragraph]) -> StudyContext | None:
    gold, distractors = plan.benchmark.split_passages(item, list(dict.fromkeys(passages)))
    distractors = distractors[: max(0, plan.context_passages - len(gold))]
    return StudyContext(gold, distractors) if gold and distractors else None
