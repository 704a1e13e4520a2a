"""Checks the settings file, the environment variables, the method and the server address."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from localthought.doctor.directories import is_readable
from localthought.doctor.fixes import remove_invalid_setting, reset_setting
from localthought.doctor.report import CheckResult, make_note, make_ok_result, make_problem
from localthought.errors import UsageError
from localthought.methods.registry import check_settings, find_method
from localthought.settings import InvalidSetting, Settings, get_settings_path
lazy from localthought.engine.remote.address import ServerAddress

_METHOD_SETTINGS = ("reading", "without", "prompts")


def check_configuration(
    settings: Settings, invalid_settings: Sequence[InvalidSetting]
) -> Iterator[CheckResult]:
    file = get_settings_path()
    # Report names only, because a value may be a secret.
    variables = sorted(name for name in os.environ if name.startswith("LOCALTHOUGHT_"))
    exists = os.path.lexists(file)
    state = "" if exists else " (not found)" if is_readable(file.parent) else " (permission denied)"
    text = f"File: {file}{state}. Variables: {', '.join(variables) or 'none'}."
    yield make_ok_result(text, file=file, exists=exists, variables=variables)
    for invalid in invalid_settings:
        yield make_problem(invalid.error, remove_invalid_setting(invalid), is_fatal=True)
    yield from _check_method(settings)
    if settings.server:
        yield _check_server_address(settings.server, settings)


def _check_method(settings: Settings) -> Iterator[CheckResult]:
    defaults = Settings(settings.models_dir, settings.indexes_dir)
    for name in _METHOD_SETTINGS:
        try:
            check_settings(replace(defaults, **{name: getattr(settings, name)}))
        except UsageError as error:
            yield make_problem(error, reset_setting(name), is_fatal=True)
    # Resolving a custom method would execute its file.
    if not (settings.method.lower().endswith(".py") and Path(settings.method).expanduser().is_file()):
        try:
            find_method(settings.method)
        except UsageError as error:
            yield make_problem(error, reset_setting("method"), is_fatal=True)


def _check_server_address(url: str, settings: Settings) -> CheckResult:
    for setting, key in ("server", None), ("server_key", settings.server_key):
        try:
            address = ServerAddress.parse(url, key)
        except UsageError as error:
            return make_problem(error, reset_setting(setting), is_fatal=True)
    text = f"`ask` uses {settings.model or 'the model'} on the server {address.url} (connection not tested)."
    if address.is_loopback:
        return make_ok_result(text, server=address.url)
    suffix = "" if address.is_encrypted else ", unencrypted"
    return make_note(f"{text} Questions and passages are sent to that host{suffix}.", server=address.url)
