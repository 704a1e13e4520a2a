"""Parse files into documents."""

from localthought.library.readers.document import ParseResult
from localthought.library.readers.formats import get_format
from localthought.library.readers.parse_context import ParseLimits
from localthought.library.readers.pool import read_files
from localthought.library.readers.tesseract import find_tesseract

__all__ = ["ParseLimits", "ParseResult", "find_tesseract", "get_format", "get_reader_version", "read_files"]

# Increment this when a change to the readers or to chunking must apply to files that are already indexed.
_VERSION = 3


def get_reader_version(used_ocr: bool) -> str:
    """Return the version that is stored with a file's content. A file is parsed again when it changes."""
    return f"{_VERSION} ocr={'+'.join(find_tesseract().languages)}" if used_ocr else str(_VERSION)
