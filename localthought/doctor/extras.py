"""Checks the optional components: OCR, the `serve` extra and the code sandbox."""

import ctypes.util
import importlib.metadata
import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence

from localthought.doctor import fixes
from localthought.doctor.report import CheckResult, make_note, make_ok_result, make_problem
from localthought.library import find_tesseract
lazy from localthought.evaluation.code.execution import require_sandbox
lazy from localthought.evaluation.code.sandbox import SandboxError

_SANDBOX_PACKAGES = ["bubblewrap", "libseccomp2"]


def check_extras() -> Iterator[CheckResult]:
    yield _check_ocr()
    yield _check_serve_extra()
    yield _check_sandbox()


def _check_ocr() -> CheckResult:
    tesseract = find_tesseract()
    if languages := tesseract.languages:
        text = f"OCR: {tesseract.program} supports {', '.join(languages)}."
        return make_ok_result(text, ocr_languages=languages)
    if not tesseract.program:
        cause, fix = "Tesseract is not installed", _format_install_command(tesseract.packages)
    elif directory := os.environ.get("TESSDATA_PREFIX"):
        cause = f"language data is missing from TESSDATA_PREFIX={directory}"
        fix = fixes.unset_variable("TESSDATA_PREFIX")
    else:
        cause, fix = "Tesseract language data is missing", _format_install_command(tesseract.packages)
    return make_problem(f"OCR: scans and images are skipped, because {cause}.", fix, ocr_languages=[])


def _check_serve_extra() -> CheckResult:
    metadata = "\n".join(importlib.metadata.requires("localthought") or ())
    required = re.findall(r"^(([\w-]+)[^;\n]*); extra == .serve.$", metadata, re.MULTILINE)
    if missing := [requirement for requirement, name in required if not importlib.util.find_spec(name)]:
        fix = fixes.format_pip_command(f"{{python}} -m pip install {fixes.format_command(*missing)}")
        return make_problem("`serve` cannot start, because its extra is not installed.", fix, serve=False)
    return make_ok_result("The `serve` extra is installed.", serve=True)


def _check_sandbox() -> CheckResult:
    try:
        require_sandbox()
    except SandboxError as error:
        if sys.platform == "linux" and not (shutil.which("bwrap") and ctypes.util.find_library("seccomp")):
            text = "`eval --run-code` has no sandbox: bubblewrap or libseccomp is not installed."
            return make_problem(text, _format_install_command(_SANDBOX_PACKAGES), sandbox=False)
        # There is no fix for a container without user namespaces, or for a system other than Linux.
        return make_note(f"Affects only `eval --run-code`: {error}", sandbox=False)
    return make_ok_result("The sandbox for `eval --run-code` works.", sandbox=True)


def _format_install_command(packages: Sequence[str]) -> str:
    """`packages` are Debian package names. On macOS and Windows, only Tesseract is ever requested."""
    if sys.platform == "darwin":
        return "brew install tesseract tesseract-lang"
    if sys.platform == "win32":
        return "winget install UB-Mannheim.TesseractOCR"
    sudo_prefix = ["sudo"] if os.getuid() else []
    return fixes.format_command(*sudo_prefix, "apt-get", "install", "-y", *packages)
