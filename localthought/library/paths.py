"""Path resolution, directory containment tests, and the globs of `--in` and `--exclude`."""

import errno
import fnmatch
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self
lazy import unicodedata

from localthought.errors import UsageError


class DirectorySet:
    """`path in directories` is true for a member or a descendant of one, in O(depth of `path`)."""

    def __init__(self, paths: Iterable[Path]) -> None:
        # Keyed by string: Path.is_relative_to would dominate an indexing run that finds no changes.
        self._paths = {str(path).rstrip(os.sep): path for path in paths}

    def __contains__(self, path: Path) -> bool:
        return any(self.find_ancestors(path))

    def find_ancestors(self, path: Path) -> Iterator[Path]:
        """Yield the members that equal or contain `path`, innermost first."""
        prefix, separator = str(path), os.sep
        while separator and self._paths:
            if prefix in self._paths:
                yield self._paths[prefix]
            prefix, separator, _ = prefix.rpartition(os.sep)


class Glob:
    """Matches whole path components, case-insensitively. `**` matches any number of directories.

    A glob that matches a directory matches all its descendants. A relative glob may start at any depth, from
    the source directory's own name down. A component that contains `[` or `*` also matches literally.
    """

    def __init__(self, pattern: str) -> None:
        self._is_absolute = _is_rooted(pattern)
        self._components = _split_path(resolve_path(pattern) if self._is_absolute else pattern)

    def matches(self, path: Path, source: Path) -> bool:
        """`source` is the source directory that contains `path`. Relative globs ignore its ancestors."""
        components = _split_path(path)
        if self._is_absolute:
            return _matches_prefix(components, self._components)
        return _matches_prefix(components[len(source.parts) - 1 :], ["**", *self._components])


class DirectoryGlob(str):
    """A glob with its own working directory, such as that of a server's client."""

    directory: str

    def __new__(cls, pattern: str, directory: str | Path) -> Self:
        glob = super().__new__(cls, pattern)
        glob.directory = str(directory)
        return glob


def resolve_path(path: Path | str) -> Path:
    """Expand `~` and resolve symlinks, without raising for a symlink loop or an unknown `~name`."""
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111


def get_file_mode(path: Path) -> int:
    """Return `st_mode`, or 0 if `path` is missing. Unlike Path.is_file, raise if permission is denied."""
    try:
        return path.stat().st_mode
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise
        return 0


def expand_glob(pattern: str) -> list[str]:
    """Return the forms of `pattern` that are independent of the working directory. `a/b` has two."""
    if not pattern.strip() or "\0" in pattern:
        raise UsageError(f"A glob must not be empty or contain a null character, got {pattern!r}.")
    directory = pattern.directory if isinstance(pattern, DirectoryGlob) else ""
    absolute_pattern = str(resolve_path(Path(directory, os.path.expanduser(pattern))))  # noqa: PTH111
    if _is_rooted(pattern):
        return [absolute_pattern]
    return [pattern, absolute_pattern] if len(Path(pattern).parts) > 1 else [pattern]


def _is_rooted(pattern: str) -> bool:
    return pattern.replace(os.sep, "/").partition("/")[0] in (".", "..", "~") or Path(pattern).is_absolute()


def _matches_prefix(names: Sequence[str], patterns: Sequence[str]) -> bool:
    offsets = {0}
    for pattern in patterns:
        if pattern == "**":
            offsets = set(range(min(offsets), len(names) + 1))
        else:
            offsets = {i + 1 for i in offsets if i < len(names) and _matches_name(names[i], pattern)}
        if not offsets:
            return False
    return True


def _matches_name(name: str, pattern: str) -> bool:
    return name == pattern or fnmatch.fnmatchcase(name, pattern)


def _split_path(path: Path | str) -> tuple[str, ...]:
    return Path(unicodedata.normalize("NFC", str(path)).casefold()).parts
