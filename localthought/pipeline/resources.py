"""Opens the model and the libraries that the settings name."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Literal

from localthought.library import EncoderFactory
from localthought.library.registry import DEFAULT_LIBRARY_NAME, LibraryRegistry
from localthought.progress import Reporter
from localthought.settings import Settings
lazy from localthought.catalog import Catalog, LocalModel
lazy from localthought.engine import Model
lazy from localthought.engine.loading import load_engine
lazy from localthought.engine.memory_plan import EngineOptions
lazy from localthought.engine.remote.address import ServerAddress
lazy from localthought.engine.remote.discovery import ServedModel, discover_model
lazy from localthought.engine.remote.model import RemoteModel
lazy from localthought.library import Embedder, Library, Reranker

type ModelLocation = LocalModel | ServedModel
type LibraryChoice = str | Literal[False] | None
"""A library's name, False for no library, or None for the default one."""


def find_model(settings: Settings, reporter: Reporter, name: str | None = None) -> ModelLocation:
    """Locate the model `name`, else the configured or the default one, without loading it."""
    if not settings.server:
        return Catalog(settings, reporter).ensure_model(name)
    address = ServerAddress.parse(settings.server, settings.server_key)
    return discover_model(address, name or settings.model, settings.server_timeout)


def get_engine_options(settings: Settings) -> EngineOptions:
    return EngineOptions(settings.branches, settings.context_size, settings.pool_size, settings.gpu_layers)


def open_model(
    location: ModelLocation, settings: Settings, reporter: Reporter
) -> AbstractContextManager[Model]:
    if isinstance(location, LocalModel):
        return load_engine(
            location.path,
            template=settings.template or location.template,
            options=get_engine_options(settings),
            threads=settings.threads,
            reporter=reporter,
        )
    return RemoteModel(
        location,
        context_size=settings.context_size,
        timeout=settings.server_timeout,
        max_concurrent_requests=settings.server_requests,
        reporter=reporter,
    )


def open_library(
    settings: Settings, reporter: Reporter, *, docs: Sequence[Path] = (), create: bool = False
) -> Library:
    """Open the configured library, or with `docs` the library of those paths, which is indexed first.

    With `create` the library need not exist: its first `index` creates it.
    """
    registry = LibraryRegistry(settings.indexes_dir)
    if docs:
        database, is_new = registry.get_or_create_for_paths(docs, reporter)
    else:
        database, is_new = registry.get_database(settings.library), False
        if not create:
            database.check_exists()
    if is_new:
        reporter.report_message(
            f"Keeping the text of these documents in the library {database.name!r}, so that the next "
            f"question is quick. `localthought library remove {database.name}` erases it."
        )
    excluded_directories = settings.indexes_dir, settings.models_dir
    library = Library(database.directory, create_encoders(settings, reporter), reporter, excluded_directories)
    if docs:
        report = library.index(docs)
        for label, problems in ("Skipped", report.skipped), ("Read in part", report.warnings):
            if problems:
                suffix = f" (and {len(problems) - 1:,} more: see `localthought library show {database.name}`)"
                reporter.report_message(f"{label}: {problems[0]}{suffix if problems[1:] else ''}")
    return library


def has_library(settings: Settings) -> bool:
    return LibraryRegistry(settings.indexes_dir).get_database(settings.library).exists()


def fetch_encoders(settings: Settings, reporter: Reporter) -> None:
    """Download and convert the embedder and the reranker."""
    encoders = create_encoders(settings, reporter)
    encoders.open_embedder(encoders.embedder_name).load()
    encoders.open_reranker().load()


def create_encoders(settings: Settings, reporter: Reporter) -> EncoderFactory:
    def open_encoder[T: (Embedder, Reranker)](encoder_class: type[T], name: str) -> T:
        directories = Catalog(settings, reporter).ensure_encoder(name), settings.models_dir / "derived"
        return encoder_class(*directories, device=settings.encoder_device, reporter=reporter)

    # The library stores this name, and must find the model again from any working directory.
    path = Path(settings.embedder).expanduser()
    return EncoderFactory(
        str(path.resolve()) if path.is_dir() else settings.embedder,
        lambda name: open_encoder(Embedder, name),
        lambda: open_encoder(Reranker, settings.reranker),
    )


class LibraryCache:
    """A thread-safe cache of read-only libraries, which share one embedder and one reranker."""

    def __init__(
        self, settings: Settings, reporter: Reporter, docs: Sequence[Path] = (), *, has_default: bool = True
    ) -> None:
        """With `docs`, the default library is that of these paths, and its first use indexes them."""
        self.registry = LibraryRegistry(settings.indexes_dir)
        self._settings = settings
        self._reporter = reporter
        self._docs = docs
        self._has_default = has_default
        self._default_name = settings.library
        self._encoders = self._create_shared_encoders()
        self._libraries: dict[str, Library] = {}
        self._lock = threading.Lock()

    def resolve_name(self, choice: LibraryChoice = None) -> str | None:
        """Return None for no library, as when none is named and none is called "default"."""
        if choice is not None or not self._has_default:
            return choice or None
        with self._lock:
            if self._docs:
                with open_library(self._settings, self._reporter, docs=self._docs) as library:
                    self._default_name, self._docs = library.name, ()
        return self._default_name or (DEFAULT_LIBRARY_NAME if has_library(self._settings) else None)

    def get(self, name: str) -> Library:
        """Nothing is loaded before the library's first search."""
        database = self.registry.get_database(name)
        with self._lock:
            # The text of a library that another process has removed must not stay in memory.
            self._libraries = {
                key: library
                for key, library in self._libraries.items()
                if self.registry.get_database(key).exists()
            }
            if name not in self._libraries:
                database.check_exists()
                self._libraries[name] = Library(database.directory, self._encoders, self._reporter)
            return self._libraries[name]

    def close(self) -> None:
        """Release the vectors and the encoders."""
        self._libraries = {}
        self._encoders = self._create_shared_encoders()

    def _create_shared_encoders(self) -> EncoderFactory:
        encoders = create_encoders(self._settings, self._reporter)
        factories = _cache_with_lock(encoders.open_embedder), _cache_with_lock(encoders.open_reranker)
        return EncoderFactory(encoders.embedder_name, *factories)


def _cache_with_lock[T](factory: Callable[..., T]) -> Callable[..., T]:
    """`functools.cache` alone lets concurrent threads each call `factory`."""
    cached_factory, lock = cache(factory), threading.Lock()

    def call_factory(*arguments: str) -> T:
        with lock:
            return cached_factory(*arguments)

    return call_factory
