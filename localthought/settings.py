"""Settings, in order of precedence: arguments, LOCALTHOUGHT_* environment variables, a TOML file."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, NamedTuple, Self, get_args

import platformdirs

from localthought.errors import UsageError

MAX_CONCURRENT_QUESTIONS = 8
"""The concurrency limit of a batch, both in this process and on a running server."""
PER_QUESTION_SETTINGS = (
    "method", "branches", "rounds", "broad_rounds", "detailed_rounds", "top_k", "exhaustive", "short", "seed",
    "beam", "without", "reading", "trigger", "prompts", "all", "abstain", "temperature",
)  # fmt: skip

_BOOLEAN_VALUES = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_TYPE_NAMES = {
    bool: "true or false", int: "a whole number", float: "a number", str: "text", Path: "a valid path",
}  # fmt: skip
_SYNTAX_HINT = "Write one setting per line, as in branches = 4, with strings and paths in 'single quotes'."


def _bounded_field(minimum: int, maximum: int, default: float | None) -> Any:
    return field(default=default, metadata={"range": (minimum, maximum)})


class InvalidSetting(NamedTuple):
    name: str | None
    """None if the file cannot be read or parsed."""
    origin: Path | str
    """The settings file, or the name of the environment variable."""
    error: UsageError


@dataclass(frozen=True)
class Settings:
    models_dir: Path
    indexes_dir: Path
    evaluations_dir: Path = Path("evaluations")
    offline: bool = False
    standalone: bool = False

    model: str | None = None
    template: str | None = None
    threads: int | None = _bounded_field(1, 1024, None)
    gpu_layers: int | None = _bounded_field(0, 1024, None)
    context_size: int | None = _bounded_field(256, 1 << 20, None)
    pool_size: int | None = _bounded_field(256, 1 << 22, None)

    server: str | None = field(default=None, repr=False)  # A URL can contain credentials.
    server_key: str | None = field(default=None, repr=False)
    server_timeout: float = _bounded_field(1, 86_400, 600.0)
    server_requests: int = _bounded_field(1, 1024, 32)

    library: str | None = None
    embedder: str = "sentence-transformers/all-MiniLM-L6-v2"
    reranker: str = "cross-encoder/ms-marco-MiniLM-L6-v2"
    encoder_device: str = "cpu"

    method: str = "ratt"
    branches: int = _bounded_field(1, 64, 4)
    rounds: int = _bounded_field(1, 32, 3)
    beam: int = _bounded_field(1, 64, 2)
    broad_rounds: int | None = _bounded_field(0, 32, None)
    detailed_rounds: int | None = _bounded_field(0, 32, None)
    top_k: int | None = _bounded_field(1, 1000, None)
    exhaustive: bool = False
    without: str = ""
    reading: str = "plain"
    trigger: str | None = None
    prompts: Path | None = None
    all: bool = False
    abstain: bool = True
    short: bool = False
    temperature: float = _bounded_field(0, 2, 0.0)
    seed: int = _bounded_field(0, (1 << 63) - 1, 0)

    @classmethod
    def load(cls, **arguments: object) -> Self:
        """Raise UsageError for the first invalid setting. Arguments that are None are ignored."""
        settings, invalid_settings = cls.read()
        if invalid_settings:
            raise invalid_settings[0].error
        return settings.override(**arguments)

    @classmethod
    def read(cls) -> tuple[Self, list[InvalidSetting]]:
        """Return the valid settings from the file and the environment, and a list of the invalid ones."""
        home = _get_portable_home() or platformdirs.user_data_path("localthought", appauthor=False)
        settings, file = cls(home / "models", home / "indexes", home / "evaluations"), get_settings_path()
        invalid_settings: list[InvalidSetting] = []
        raw_values: list[tuple[str, object, Path | str]] = []
        try:
            raw_values += [(name, value, file) for name, value in _read_settings_file(file).items()]
        except UsageError as error:
            invalid_settings.append(InvalidSetting(None, file, error))
        for setting in fields(cls):
            variable = f"LOCALTHOUGHT_{setting.name.upper()}"
            if text := os.environ.get(variable):
                raw_values.append((setting.name, text, variable))
        for name, value, origin in raw_values:
            try:
                label = f"{name} in {file}" if origin is file else str(origin)
                settings = settings._replace_setting(name, value, label)
            except UsageError as error:
                invalid_settings.append(InvalidSetting(name, origin, error))
        return settings, invalid_settings

    def override(self, **arguments: object) -> Self:
        settings = self
        for name, value in drop_none_values(arguments).items():
            settings = settings._replace_setting(name, value, name)
        return settings

    def _replace_setting(self, name: str, value: object, label: str) -> Self:
        fields_by_name = {setting.name: setting for setting in fields(self)}
        if not (setting := fields_by_name.get(name)):
            if isinstance(value, dict):
                raise UsageError(f"{label} is a section, but settings are flat. Delete the line [{name}].")
            raise UsageError(f"{label} is not a setting. The settings are: {', '.join(fields_by_name)}.")
        value_type: Any = (get_args(setting.type) or (setting.type,))[0]
        try:
            parsed = _parse_value(value_type, value)
        except KeyError, ValueError, OverflowError, RuntimeError:
            actual = f", not {value!r}" if setting.repr else ""
            raise UsageError(f"{label} must be {_TYPE_NAMES[value_type]}{actual}.") from None
        if bounds := setting.metadata.get("range"):
            minimum, maximum = bounds
            if not minimum <= parsed <= maximum:
                raise UsageError(f"{label} must be from {minimum} to {maximum:,}, not {parsed}.")
        return replace(self, **{name: parsed})


def get_settings_path() -> Path:
    directory = _get_portable_home() or platformdirs.user_config_path("localthought", appauthor=False)
    return directory / "localthought.toml"


def _get_portable_home() -> Path | None:
    home = os.environ.get("LOCALTHOUGHT_HOME")
    return Path(home).expanduser().absolute() if home else None


def drop_none_values(arguments: Mapping[str, object]) -> dict[str, object]:
    """Return `arguments` without the None values, which represent omitted arguments."""
    return {name: value for name, value in arguments.items() if value is not None}


def _parse_value(value_type: type, value: object) -> Any:
    if not isinstance(value, str | os.PathLike):
        if type(value) is not value_type and (type(value), value_type) != (int, float):
            raise ValueError(value)
        return value_type(value)
    text = str(value)
    if value_type is bool:
        return _BOOLEAN_VALUES[text.strip().lower()]
    # In a double-quoted TOML string, D:\temp\new contains a tab and a newline.
    if value_type is Path and re.search(r"[\x00-\x1f]", text):
        raise ValueError(text)
    return Path(text).expanduser().absolute() if value_type is Path else value_type(text)


def _read_settings_file(file: Path) -> dict[str, Any]:
    prefix = f"Cannot read the settings in {file}"
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise UsageError(f"{prefix}: {error.strerror}.") from error
    except UnicodeError as error:
        raise UsageError(f"{prefix}: it is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{prefix}: {error}. {_SYNTAX_HINT}") from error
