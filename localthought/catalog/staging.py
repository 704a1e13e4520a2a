"""Locked staging directories, which hold downloads and conversions until they are complete."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
lazy import hashlib

lazy import filelock

from localthought.errors import ModelError
from localthought.progress import Reporter
from localthought.system.files import make_private_dir

_DISK_FULL_REMEDY = "Free some disk space, or set LOCALTHOUGHT_MODELS_DIR to a directory on another disk."
_PERMISSION_REMEDY = "Set LOCALTHOUGHT_MODELS_DIR to a writable directory."
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)


def get_staging_dir(models_dir: Path, name: str) -> Path:
    return models_dir / ".partial" / hashlib.sha256(ascii(name).encode()).hexdigest()[:16]


@contextmanager
def lock_staging_dir(models_dir: Path, name: str, reporter: Reporter) -> Iterator[Path]:
    """Yield the staging directory. It is deleted on success, and kept on failure so that a rerun resumes."""
    staging_dir = get_staging_dir(models_dir, name)
    try:
        lock = filelock.FileLock(make_private_dir(staging_dir.parent) / f"{staging_dir.name}.lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            reporter.report_message(f"Waiting for another localthought process that is installing {name}.")
            lock.acquire()
    except OSError as error:
        raise _make_write_error(models_dir, error) from error
    try:
        yield make_private_dir(staging_dir)
        shutil.rmtree(staging_dir)
    except OSError as error:
        if error.errno in (*_DISK_FULL_ERRNOS, errno.EROFS):
            raise _make_write_error(models_dir, error) from error
        raise
    finally:
        with suppress(OSError):
            staging_dir.rmdir()  # succeeds only if there is nothing to resume
        lock.release()


def check_disk_space(directory: Path, required_bytes: int) -> None:
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        raise ModelError(
            f"The installation requires {required_bytes / 1e6:,.1f} MB of disk space, and the models "
            f"directory has {free_bytes / 1e6:,.1f} MB free. {_DISK_FULL_REMEDY}"
        )


def commit_staged_path(staged_path: Path, destination: Path) -> None:
    """Atomically rename a complete file or directory to `destination`."""
    for file in [staged_path] if staged_path.is_file() else filter(Path.is_file, staged_path.rglob("*")):
        # Without fsync, a power failure could persist the rename but not the contents.
        with file.open("ab") as stream:
            os.fsync(stream.fileno())
    make_private_dir(destination.parent)
    staged_path.replace(destination)


def _make_write_error(models_dir: Path, error: OSError) -> ModelError:
    remedy = _DISK_FULL_REMEDY if error.errno in _DISK_FULL_ERRNOS else _PERMISSION_REMEDY
    return ModelError(f"Cannot write to the models directory, {models_dir}: {error.strerror}. {remedy}")
