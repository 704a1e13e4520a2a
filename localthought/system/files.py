"""Owner-only directories, and atomic owner-only writes for output that quotes documents."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
lazy import tempfile

from localthought.errors import LocalthoughtError, UsageError


def make_private_dir(directory: Path) -> Path:
    """Create `directory` and any missing parents with mode 0700."""
    for missing_dir in reversed([path for path in (directory, *directory.parents) if not path.exists()]):
        missing_dir.mkdir(mode=0o700, exist_ok=True)
    return directory


def check_output_path(path: Path, suffixes: tuple[str, ...]) -> None:
    """Validate an output path before the work starts. An existing file must have one of `suffixes`."""
    try:
        if path.exists():
            if not path.is_file():
                raise UsageError(f"{path} is not a file. Use a path such as {path / f'answer{suffixes[0]}'}.")
            if path.suffix.lower() not in suffixes:
                raise UsageError(f"{path} would be overwritten. Use a file name that ends in {suffixes[0]}.")
            path.open("ab").close()
        with _create_temp_file(path):
            pass
    except OSError as error:
        raise UsageError(_format_write_error(path, error)) from error


def write_private_file(path: Path, text: str) -> None:
    """Atomically write `text` to `path` with mode 0600. On failure, an existing file is unchanged."""
    try:
        with _create_temp_file(path) as temp_path:
            temp_path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")
            # Without fsync, a power failure could lose both the old and the new contents.
            with temp_path.open("ab") as stream:
                os.fsync(stream.fileno())
            temp_path.replace(os.path.realpath(path))
    except OSError as error:
        raise LocalthoughtError(_format_write_error(path, error)) from error


@contextmanager
def _create_temp_file(path: Path) -> Iterator[Path]:
    # os.path.realpath, unlike Path.resolve, never raises on a symlink loop.
    descriptor, name = tempfile.mkstemp(dir=Path(os.path.realpath(path)).parent, prefix=".localthought-")
    os.close(descriptor)
    try:
        yield Path(name)
    finally:
        Path(name).unlink(missing_ok=True)


def _format_write_error(path: Path, error: OSError) -> str:
    return f"Cannot write {path}: {error.strerror}. Use a path in a writable directory with free disk space."
