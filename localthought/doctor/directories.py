"""Checks the access permissions, free space and privacy of the data directories."""

import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from rich.filesize import decimal

from localthought.doctor.fixes import export_setting, find_existing_ancestor, format_command, join_commands
from localthought.doctor.report import CheckResult, make_ok_result, make_problem
from localthought.settings import Settings

_SETTING_LABELS = {"models_dir": "Models", "indexes_dir": "Libraries", "evaluations_dir": "Evaluations"}
_MIN_FREE_BYTES = 200_000_000


@dataclass(frozen=True)
class WriteProblem:
    reason: str
    """The rest of a sentence whose subject is the directory."""
    fix: str


def check_directories(settings: Settings) -> Iterator[CheckResult]:
    for setting, label in _SETTING_LABELS.items():
        directory: Path = getattr(settings, setting)
        if problem := find_write_problem(settings, setting):
            is_required = setting == "indexes_dir" or (setting == "models_dir" and not settings.server)
            is_fatal = is_required and not is_readable(directory)
            text = f"{label}: {directory} {problem.reason}."
            yield make_problem(text, problem.fix, is_fatal=is_fatal, folder=directory)
        else:
            free_bytes = shutil.disk_usage(find_existing_ancestor(directory)).free
            state = "writable" if directory.exists() else "created on first use"
            text = f"{label}: {directory}, {state}, {decimal(free_bytes)} free."
            yield make_ok_result(text, folder=directory, free_bytes=free_bytes)
        if directory.is_dir() and _is_owned_by_user(directory) and directory.stat().st_mode & 0o077:
            fix = format_command("chmod", "700", directory)
            yield make_problem(f"{label}: {directory} is accessible to other users.", fix)


def is_readable(directory: Path) -> bool:
    """A missing directory counts as readable if its closest existing ancestor can be traversed."""
    ancestor = find_existing_ancestor(directory)
    return not ancestor.is_dir() or os.access(ancestor, os.X_OK | (os.R_OK if ancestor == directory else 0))


def find_write_problem(
    settings: Settings, setting: str, size_bytes: int = _MIN_FREE_BYTES
) -> WriteProblem | None:
    """Return what would prevent writing `size_bytes` to the directory that `setting` names."""
    directory: Path = getattr(settings, setting)
    if not (reason := _find_unwritable_reason(directory, size_bytes)):
        return None
    ancestor = find_existing_ancestor(directory)
    if ancestor.is_dir() and _is_owned_by_user(ancestor) and ~ancestor.stat().st_mode & stat.S_IRWXU:
        return WriteProblem(reason, format_command("chmod", "u+rwx", ancestor))
    return WriteProblem(reason, _format_relocation(directory, setting, size_bytes))


def _find_unwritable_reason(directory: Path, size_bytes: int) -> str | None:
    ancestor = find_existing_ancestor(directory)
    if not ancestor.is_dir():
        return f"is unusable, because {'it' if ancestor == directory else ancestor} is not a directory"
    if not is_readable(directory):
        return "cannot be read"
    if not os.access(ancestor, os.W_OK):
        return "is read-only" if ancestor == directory else f"cannot be created: {ancestor} is read-only"
    if (free_bytes := shutil.disk_usage(ancestor).free) < size_bytes:
        return f"has only {decimal(free_bytes)} free"
    return None


def _format_relocation(directory: Path, setting: str, size_bytes: int) -> str:
    """Return commands that copy `directory` to a volume with enough space and point `setting` at the copy."""
    files = [Path(parent, name) for parent, _, names in os.walk(directory) for name in names]
    size_bytes += sum(file.lstat().st_size for file in files)
    paths = (root / "localthought-data" / directory.name for root in _list_storage_roots())
    new_paths = (path for path in paths if not os.path.lexists(path))
    usable = (path for path in new_paths if not _find_unwritable_reason(path, size_bytes))
    target = next(usable, Path("DIRECTORY_ON_ANOTHER_DISK", directory.name))
    copy = format_command("mkdir", "-p", target.parent), format_command("cp", "-pR", directory, target)
    return join_commands(*(copy if files else ()), export_setting(setting, target))


def _list_storage_roots() -> Iterator[Path]:
    with suppress(RuntimeError):
        yield Path.home()
    yield from (Path(partition.mountpoint) for partition in psutil.disk_partitions())


def _is_owned_by_user(path: Path) -> bool:
    """Always False on Windows, where mode bits do not control access."""
    return sys.platform != "win32" and path.stat().st_uid == os.getuid()
