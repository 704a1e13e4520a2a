"""Shell completion of the names of methods, models and libraries."""

from collections.abc import Callable, Iterable
from contextlib import suppress

import click
from click.shell_completion import CompletionItem

from localthought.errors import LocalthoughtError
lazy from localthought.catalog.sources import list_sources
lazy from localthought.library.registry import LibraryRegistry
lazy from localthought.methods import METHODS
lazy from localthought.settings import Settings


def _list_model_names() -> Iterable[str]:
    return (source.name for source in list_sources(Settings.load().models_dir))


def _list_library_names() -> Iterable[str]:
    return (database.name for database in LibraryRegistry(Settings.load().indexes_dir).list_databases())


class _NameParamType(click.types.StringParamType):
    def __init__(self, list_names: Callable[[], Iterable[str]], *, accepts_files: bool = False) -> None:
        self._list_names = list_names
        self._accepts_files = accepts_files

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        # In a comma-separated list, complete only the last name.
        prefix = "".join(incomplete.rpartition(",")[:2])
        items = []
        with suppress(LocalthoughtError, OSError):
            values = (prefix + name for name in self._list_names())
            items = [CompletionItem(value) for value in values if value.startswith(incomplete)]
        return items or ([CompletionItem(incomplete, type="file")] if self._accepts_files else [])


_METHOD_TYPE = _NameParamType(lambda: METHODS, accepts_files=True)
_MODEL_TYPE = _NameParamType(_list_model_names, accepts_files=True)
_LIBRARY_TYPE = _NameParamType(_list_library_names)
_PARAMETER_TYPES = {
    "method": _METHOD_TYPE,
    "methods": _METHOD_TYPE,
    "baseline": _METHOD_TYPE,
    "model": _MODEL_TYPE,
    "judge": _MODEL_TYPE,
    "library": _LIBRARY_TYPE,
    "prompts": _NameParamType(tuple, accepts_files=True),
    "template": _NameParamType(tuple, accepts_files=True),
    "models name": _MODEL_TYPE,
    "library name": _LIBRARY_TYPE,
}


def enable_name_completion(command: click.Command, group_name: str = "") -> None:
    """Replace the parameter types of `command` and its subcommands with types that complete names."""
    for parameter in command.params:
        key = f"{group_name} name" if parameter.name == "name" else parameter.name or ""
        parameter.type = _PARAMETER_TYPES.get(key, parameter.type)
    for subcommand in command.commands.values() if isinstance(command, click.Group) else ():
        enable_name_completion(subcommand, command.name or "")
