"""The prompt templates, and their overrides by the settings `prompts` and `trigger`."""

import functools
import re
import tomllib
from collections.abc import Mapping
from importlib import resources
from typing import Any

from localthought.errors import UsageError
from localthought.settings import Settings

PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")
DEFAULT_PROMPTS = {
    file.name.removesuffix(".toml"): tomllib.loads(file.read_text(encoding="utf-8"))
    for file in (resources.files("localthought.methods") / "prompts").iterdir()
    if file.name.endswith(".toml")
}
# A template without these would omit the question or the passage from the prompt.
_REQUIRED_PLACEHOLDERS = {"question", "text"}


def render_template(template: str, /, **fields: object) -> str:
    """Replace each {name} with its field. All other braces, including those in `fields`, stay literal."""
    return PLACEHOLDER.sub(lambda match: str(fields.get(match[1], match[0])), template)


def load_prompts(settings: Settings) -> dict[str, Any]:
    prompts = DEFAULT_PROMPTS
    if settings.prompts:
        try:
            if settings.prompts.is_fifo():
                raise ValueError("it is a pipe, which can be read only once. Save the prompts in a file.")
            prompts = _parse_overrides(settings.prompts.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot use the prompts in {settings.prompts}: {error}") from error
    if settings.trigger is not None:
        prompts = prompts | {"thot": prompts["thot"] | {"trigger": settings.trigger}}
    return prompts


# Keyed by content, so that a file is validated once for all questions, and again after an edit.
@functools.lru_cache(maxsize=32)
def _parse_overrides(source: str) -> dict[str, Any]:
    return _merge_tables(DEFAULT_PROMPTS, tomllib.loads(source), ())


def _merge_tables(
    defaults: Mapping[str, Any], overrides: Mapping[str, Any], path: tuple[str, ...]
) -> dict[str, Any]:
    merged = dict(defaults)
    # A table nested in a method's table, such as ratt.strategies, accepts new keys.
    is_entry = len(path) > 1
    for key, value in overrides.items():
        name = ".".join([*path, key])
        if key not in defaults and not is_entry:
            raise ValueError(f"{name} is unknown. Valid names are: {', '.join(sorted(defaults))}.")
        default = defaults.get(key, next(iter(defaults.values())))
        if isinstance(default, dict):
            if not isinstance(value, dict):
                raise ValueError(f"{name} must be a table, written [{name}].")
            merged[key] = _merge_tables(default, value, (*path, key))
        else:
            _validate_value(name, value, default, is_entry=is_entry)
            merged[key] = value
    return merged


def _validate_value(name: str, value: object, default: object, *, is_entry: bool = True) -> None:
    if isinstance(default, list):
        # Within an entry, a list of strings is a tuple: each index has a fixed meaning.
        is_tuple = is_entry and isinstance(default[0], str)
        if not isinstance(value, list) or not value or (is_tuple and len(value) != len(default)):
            expected_length = len(default) if is_tuple else "one or more"
            raise ValueError(f"{name} must be a list of {expected_length} entries.")
        for index, entry in enumerate(value):
            _validate_value(f"entry {index + 1} of {name}", entry, default[index if is_tuple else 0])
    elif isinstance(default, dict):
        if not isinstance(value, dict) or value.keys() != default.keys():
            raise ValueError(f"{name} must be a table with the keys {', '.join(default)}.")
        for key in default:
            _validate_value(f"{key} in {name}", value[key], default[key])
    elif type(value) is not type(default):
        raise ValueError(f"{name} must have the type of its default, {default!r}, got {value!r}.")
    elif isinstance(value, str):
        allowed, used = set(PLACEHOLDER.findall(str(default))), set(PLACEHOLDER.findall(value))
        if unknown := used - allowed:
            choices = ", ".join(f"{{{placeholder}}}" for placeholder in sorted(allowed)) or "none"
            raise ValueError(f"{name} has the unknown placeholder {{{min(unknown)}}}. It takes: {choices}.")
        if missing := allowed & _REQUIRED_PLACEHOLDERS - used:
            raise ValueError(f"{name} needs the placeholder {{{min(missing)}}}.")
