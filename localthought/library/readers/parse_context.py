"""The limits, errors and mutable state of parsing one file."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from localthought.errors import LocalthoughtError
from localthought.library.readers.document import normalize_space
from localthought.library.readers.tesseract import TesseractInstallation, find_tesseract
from localthought.text.normalize import clean_text

MIB = 1 << 20


@dataclass(frozen=True)
class ParseLimits:
    max_file_bytes: int = 1024 * MIB
    max_unpacked_bytes: int = 1024 * MIB
    """The decompressed size of a file, or of a message with all its attachments."""
    max_chars: int = 250_000_000
    max_pixels: int = 150_000_000
    max_attachment_depth: int = 5
    max_memory_bytes: int = 3072 * MIB
    timeout_seconds: float = 120
    """The inactivity timeout. Each page, attachment or batch of records resets it."""


DEFAULT_LIMITS = ParseLimits()


class ParseError(LocalthoughtError):
    """The message is the skip reason, which is displayed after the file name."""

    @classmethod
    def for_password(cls) -> Self:
        return cls("needs a password; save a copy without one")

    @classmethod
    def for_damage(cls, cause: object) -> Self:
        detail = normalize_space(clean_text(str(cause)))[:120] or type(cause).__name__
        return cls(f"is damaged, or its content does not match its extension ({detail})")

    @classmethod
    def for_size_limit(cls, verb_phrase: str, limit_bytes: int) -> Self:
        return cls(f"{verb_phrase} more than the limit of {limit_bytes / MIB:,.4g} MiB; split it")


@dataclass
class ParseContext:
    limits: ParseLimits
    report_progress: Callable[[], None] = lambda: None
    depth: int = 0
    """The attachment nesting depth."""
    warnings: list[str] = field(default_factory=list)
    used_ocr: bool = False
    unpacked_bytes: int = 0

    def get_tesseract(self) -> TesseractInstallation:
        self.used_ocr = True
        return find_tesseract()

    @property
    def remaining_unpack_bytes(self) -> int:
        return self.limits.max_unpacked_bytes - self.unpacked_bytes

    def add_unpacked_bytes(self, byte_count: int) -> None:
        if byte_count > self.remaining_unpack_bytes:
            verb_phrase = "with the attachments before it unpacks to" if self.unpacked_bytes else "unpacks to"
            raise ParseError.for_size_limit(verb_phrase, self.limits.max_unpacked_bytes)
        self.unpacked_bytes += byte_count

    def check_char_count(self, char_count: int) -> None:
        if char_count > self.limits.max_chars:
            raise ParseError(f"holds more than the limit of {self.limits.max_chars:,} characters; split it")


def format_ranges(noun: str, numbers: list[int]) -> str:
    """Format `numbers` as "page 2" or "pages 1-3, 7", listing at most 20 ranges."""
    ranges: list[list[int]] = []
    for number in sorted(numbers):
        if ranges and number == ranges[-1][-1] + 1:
            ranges[-1][1:] = [number]
        else:
            ranges.append([number])
    text = ", ".join("-".join(map(str, bounds)) for bounds in ranges[:20])
    return f"{noun}{'s' if len(numbers) > 1 else ''} {text}{' and more' if ranges[20:] else ''}"
