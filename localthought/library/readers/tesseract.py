"""Locate the system's Tesseract and its languages. Nothing is downloaded."""

import os
import shutil
import subprocess
from dataclasses import dataclass

_NON_LANGUAGE_DATA = {"osd", "equ", "snum"}
# Each language slows every page, and some packages install more than a hundred.
_MAX_DEFAULT_LANGUAGES = 4


@dataclass(frozen=True)
class TesseractInstallation:
    program: str
    languages: list[str]
    """Empty when OCR cannot run."""
    remedy: str
    packages: list[str]
    """The required Debian packages."""


def find_tesseract() -> TesseractInstallation:
    # The Windows installer does not add Tesseract to PATH.
    windows_directory = os.path.expandvars("%PROGRAMFILES%/Tesseract-OCR")
    program = shutil.which("tesseract") or shutil.which("tesseract", path=windows_directory) or ""
    installed = _list_languages(program) if program else []
    requested = os.environ.get("LOCALTHOUGHT_OCR_LANGUAGES", "").replace("+", " ").replace(",", " ").split()
    requested = requested or (installed if 0 < len(installed) <= _MAX_DEFAULT_LANGUAGES else ["eng"])
    missing = [name for name in requested if name not in installed]
    language_packages = [f"tesseract-ocr-{name.replace('_', '-')}" for name in missing if name != "eng"]
    packages = ["tesseract-ocr", *language_packages]
    remedy = f"install Tesseract with its data (Debian: apt install {' '.join(packages)}) and index again"
    if program and missing and (directory := os.environ.get("TESSDATA_PREFIX")):
        remedy += f"; TESSDATA_PREFIX={directory} has no {missing[0]}.traineddata"
    return TesseractInstallation(program, [] if missing else requested, remedy, packages)


def _list_languages(program: str) -> list[str]:
    command, devnull = [program, "--list-langs"], subprocess.DEVNULL
    try:
        output = subprocess.check_output(command, stdin=devnull, stderr=devnull, timeout=30)
    except OSError, subprocess.SubprocessError:
        return []
    return sorted(set(output.decode(errors="replace").splitlines()[1:]) - _NON_LANGUAGE_DATA - {""})
