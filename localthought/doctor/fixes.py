"""Formats fix commands for a POSIX shell, or for PowerShell 7 on Windows. Nothing here runs them."""

import importlib.util
import os
import re
import shlex
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path

from localthought.settings import InvalidSetting, get_settings_path

_IS_POSIX = os.name == "posix"

type _LinePredicate = Callable[[int, str], bool]


def format_command(*arguments: object) -> str:
    return " ".join(_quote_argument(str(argument)) for argument in arguments)


def join_commands(*commands: str | None) -> str:
    return " && ".join(filter(None, commands))


def unset_variable(name: str) -> str:
    return f"unset {name}" if _IS_POSIX else f"Remove-Item Env:{name}"


def prefix_variables(command: str, **variables: object) -> str:
    """PowerShell cannot set a variable for one command, so there they stay set."""
    if _IS_POSIX:
        return " ".join([*(f"{name}={format_command(value)}" for name, value in variables.items()), command])
    return join_commands(*(_export_variable(name, value) for name, value in variables.items()), command)


def format_pip_command(template: str) -> str:
    """Replace `{python}` with this interpreter. Bootstrap pip, which uv and pipx environments lack."""
    python = format_command(sys.executable) if _IS_POSIX else f"& {format_command(sys.executable)}"
    bootstrap = None if importlib.util.find_spec("pip") else f"{python} -m ensurepip"
    return join_commands(bootstrap, template.replace("{python}", python))


def get_variable_name(setting: str) -> str:
    return f"LOCALTHOUGHT_{setting.upper()}"


def export_setting(setting: str, value: object) -> str:
    return _export_variable(get_variable_name(setting), value)


def reset_setting(setting: str) -> str:
    """Remove `setting` from the environment if it is set there, otherwise from the settings file."""
    if os.environ.get(variable := get_variable_name(setting)):
        return unset_variable(variable)
    return _comment_out_lines(get_settings_path(), _match_definition(setting))


def remove_invalid_setting(invalid: InvalidSetting) -> str:
    origin = invalid.origin
    if isinstance(origin, str):
        return unset_variable(origin)
    if invalid.name:
        return _comment_out_lines(origin, _match_definition(invalid.name))
    if not os.access(origin, os.R_OK):
        unreadable_path = find_existing_ancestor(origin)
        if unreadable_path.is_dir() or unreadable_path == origin:
            return format_command("chmod", "u+rwX", unreadable_path)
        return _rename_to_backup(unreadable_path)
    error_lines = re.findall(r"at line (\d+)", str(invalid.error))
    return _comment_out_lines(origin, lambda number, _: str(number) in error_lines)


def find_existing_ancestor(path: Path) -> Path:
    """Return `path` if it is visible, otherwise its closest visible ancestor."""
    return next((ancestor for ancestor in (path, *path.parents) if os.path.lexists(ancestor)), path)


def _quote_argument(argument: str) -> str:
    quoted = shlex.quote(argument)
    return quoted if _IS_POSIX or quoted == argument else "'" + argument.replace("'", "''") + "'"


def _export_variable(name: str, value: object) -> str:
    if _IS_POSIX:
        return f"export {name}={format_command(value)}"
    return format_command("Set-Item", f"Env:{name}", value)


def _match_definition(setting: str) -> _LinePredicate:
    return lambda _, line: bool(re.match(rf"""\ufeff?[\s["']*{re.escape(setting)}["'\s]*[].=]""", line))


def _comment_out_lines(file: Path, is_invalid: _LinePredicate) -> str:
    """This preserves the other settings. If the remainder is not valid TOML, rename the file instead."""
    try:
        lines = dict(enumerate(file.read_bytes().decode().split("\n"), 1))
        line_numbers = [number for number, line in lines.items() if is_invalid(number, line)]
        remainder = "\n".join(line for number, line in lines.items() if number not in line_numbers)
        tomllib.loads(remainder.removeprefix("\ufeff"))
    except OSError, ValueError:
        line_numbers = []
    if not line_numbers or not _IS_POSIX:
        return _rename_to_backup(file)
    return format_command("sed", "-i.old", ";".join(f"{number}s/^/# /" for number in line_numbers), file)


def _rename_to_backup(file: Path) -> str:
    return format_command("mv", file, f"{file}.old")
