"""Read-only diagnostics of an installation. Each problem is reported with a shell command that fixes it."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

# Lazy, so that the child processes that import `doctor.probes` do not load the checks.
lazy from localthought.doctor.configuration import check_configuration
lazy from localthought.doctor.directories import check_directories
lazy from localthought.doctor.extras import check_extras
lazy from localthought.doctor.libraries import check_libraries, has_active_library
lazy from localthought.doctor.machine import check_machine
lazy from localthought.doctor.models import check_encoders, check_models
lazy from localthought.doctor.probes import probe_build
lazy from localthought.doctor.report import CheckResult, DoctorReport, make_note
lazy from localthought.settings import Settings


def run_checks() -> DoctorReport:
    settings, invalid_settings = Settings.read()
    build = probe_build()
    checks: dict[str, Callable[[], Iterable[CheckResult]]] = {
        "settings": partial(check_configuration, settings, invalid_settings),
        "machine": partial(check_machine, settings, build),
        "folders": partial(check_directories, settings),
        "models": partial(check_models, settings, build),
        "encoders": lambda: check_encoders(settings, has_library=has_active_library(settings)),
        "libraries": partial(check_libraries, settings),
        "extras": check_extras,
    }
    return DoctorReport({topic: list(_run_check(check)) for topic, check in checks.items()})


def _run_check(check: Callable[[], Iterable[CheckResult]]) -> Iterator[CheckResult]:
    try:
        yield from check()
    except Exception as error:  # A broken installation can raise anything, and the other checks must run.
        yield make_note(f"Check aborted: {error} ({type(error).__name__})")
