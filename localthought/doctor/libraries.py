"""Checks each library's permissions, integrity, freshness and embedder."""

import importlib.metadata
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from localthought import library
from localthought.catalog import Catalog
from localthought.doctor import fixes
from localthought.doctor.directories import is_readable
from localthought.doctor.models import find_encoder_problem
from localthought.doctor.report import CheckResult, make_note, make_ok_result, make_problem
from localthought.errors import LibraryError, LocalthoughtError, ModelError
from localthought.library import Database, registry
from localthought.library.registry import DEFAULT_LIBRARY_NAME, LibraryHealth, LibraryRegistry, Summary
from localthought.methods.registry import METHODS
from localthought.settings import Settings


def check_libraries(settings: Settings) -> Iterator[CheckResult]:
    root, active_database = settings.indexes_dir, None
    if unreadable := [directory for directory in root.glob("*") if not is_readable(directory)]:
        is_active = (settings.library or DEFAULT_LIBRARY_NAME) in [directory.name for directory in unreadable]
        fix = fixes.format_command("chmod", "-R", "u+rwX", *unreadable)
        yield make_problem(f"Permission denied: {_format_paths(unreadable)}.", fix, is_fatal=is_active)
        return
    try:
        active_database = _find_active_database(settings)
    except LocalthoughtError as error:
        setting = "library" if settings.library else "all" if settings.all else "method"
        text = f"{error} The fix resets the setting `{setting}`, which requires this library."
        yield make_problem(text, fixes.reset_setting(setting), is_fatal=True)
    # check_directories reports why `root` cannot be listed.
    databases = LibraryRegistry(root).list_databases() if root.is_dir() and is_readable(root) else []
    if not databases:
        yield make_note("There are no libraries. `localthought index DIRECTORY` creates one.")
    for database in databases:
        is_active = active_database is not None and active_database.directory == database.directory
        try:
            summary, health = registry.get_library_summary(database), registry.check_health(database)
        except LibraryError as error:
            repair_command = _suggest_repair(database, error)
            yield make_problem(error, repair_command, is_fatal=is_active, library=database.name)
            continue
        yield _describe_library(summary, health)
        yield from _check_freshness(database, health)
        if summary.embedder:
            yield from _check_embedder(settings, database, summary.embedder, health, is_active)


def has_active_library(settings: Settings) -> bool:
    try:
        return _find_active_database(settings) is not None
    except LocalthoughtError, OSError:
        return False


def _find_active_database(settings: Settings) -> Database | None:
    """Return the database that `ask` would open. If a required one is missing, raise as `ask` would."""
    method_usage = METHODS[settings.method].library if settings.method in METHODS else "optional"
    if method_usage == "unused" and not settings.all:
        return None
    database = LibraryRegistry(settings.indexes_dir).get_database(settings.library)
    if settings.library or settings.all or method_usage == "required":
        database.check_exists()
    return database if database.exists() else None


def _describe_library(summary: Summary, health: LibraryHealth) -> CheckResult:
    integrity = "integrity verified" if health.is_verified else "too large for an integrity check"
    suffix = f" Skipped files: {health.skipped_count:,}; `localthought library show` lists the reasons."
    return (make_ok_result if summary.passages else make_note)(
        f"{summary.name}: {summary.files:,} files, {summary.passages:,} passages, "
        f"{decimal(summary.bytes)}, format {health.format_version}, {integrity}."
        + (suffix if health.skipped_count else ""),
        library=summary.name,
        files=summary.files,
        passages=summary.passages,
        format=health.format_version,
        verified=health.is_verified,
        skipped=health.skipped_count,
    )


def _check_freshness(database: Database, health: LibraryHealth) -> Iterator[CheckResult]:
    def make_warning(text: str, fix: str | None = None, **facts: Any) -> CheckResult:
        fix = fix or database.format_command("index")
        return make_problem(f"{database.name}: {text}", fix, library=database.name, **facts)

    missing, unmounted = health.missing_paths, health.unmounted_paths
    if missing:
        yield make_warning(
            f"missing, and excluded from search: {_format_paths(missing)}.\n"
            f"If it was moved, run `{database.format_command('index NEW_DIRECTORY')}`. If it was deleted:",
            database.format_command("library forget", *missing),
        )
    if stale := [file for file in health.stale_paths if not any(map(file.is_relative_to, missing))]:
        text = f"changed, moved or deleted since indexing, and excluded from search: {_format_paths(stale)}."
        yield make_warning(text, outdated=stale)
    if health.is_format_outdated:
        text = f"`{database.format_command('index')}` upgrades its format, and adds the headers of mail."
        yield make_note(f"{database.name}: {text}", library=database.name)
    if health.pending_count:
        yield make_warning(f"indexing is incomplete. Pending files: {health.pending_count:,}.")
    if not health.are_segments_intact:
        yield make_warning("a vector file is missing or corrupt, and must be rebuilt.")
    if unmounted:
        text = f"not mounted: {_format_paths(unmounted)}. Mount the volume, or erase it from the library:"
        yield make_warning(text, database.format_command("library forget", *unmounted))


def _check_embedder(
    settings: Settings, database: Database, name: str, health: LibraryHealth, is_active: bool
) -> Iterator[CheckResult]:
    # The same weights may have been moved, and configured under another name.
    installed = _get_fingerprint(settings, name) or _get_fingerprint(settings, settings.embedder)
    if health.fingerprint == installed:
        return
    rebuild_command = database.format_command("index --rebuild")
    if problem := find_encoder_problem(settings, "embedder", name, rebuild_command, is_required=is_active):
        text = f"{database.name} requires the embedder that indexed it. {problem.text}"
        yield CheckResult(problem.status, text, problem.fix, {"library": database.name})
    else:
        text = f"{database.name}: the weights of the embedder {name} have changed since indexing."
        yield make_problem(text, rebuild_command, is_fatal=is_active, library=database.name)


def _get_fingerprint(settings: Settings, encoder_name: str) -> str | None:
    try:
        directory = Catalog(settings).get_encoder_directory(encoder_name)
        return library.compute_fingerprint(directory, settings.models_dir / "derived", write_cache=False)
    except ModelError, OSError:
        return None


def _suggest_repair(database: Database, error: LibraryError) -> str | None:
    if isinstance(error, library.LibraryDamagedError):
        return fixes.format_command("localthought", "library", "remove", database.name)
    if isinstance(error, library.LibraryTooNewError):
        return _format_upgrade_command()
    if isinstance(error, library.LibraryPermissionError):
        return fixes.format_command("chmod", "-R", "u+rwX", database.directory)
    return None  # No command fixes an I/O error, a lock or a missing SQLite feature.


def _format_upgrade_command() -> str:
    """Upgrade from the installation's origin: a package of this name on an index may be unrelated."""
    if ((checkout := Path(__file__).parents[2]) / ".git").exists():
        return fixes.format_command("git", "-C", checkout, "pull")
    origin = json.loads(importlib.metadata.distribution("localthought").read_text("direct_url.json") or "{}")
    requirement = fixes.format_command(f"git+{origin['url']}" if "vcs_info" in origin else "NEWER_WHEEL")
    return fixes.format_pip_command(f"{{python}} -m pip install --upgrade {requirement}")


def _format_paths(paths: Sequence[Path]) -> str:
    return f"{paths[0]} and {len(paths) - 1:,} more" if paths[1:] else str(paths[0])
