"""The author in the metadata of a file other than mail."""

import io
import zipfile
from contextlib import suppress
from typing import Any

lazy from pptx.oxml import parse_xml

from localthought.library.readers.document import normalize_space
from localthought.library.types import EMPTY_RECORD, DocumentRecord

CORE_PROPERTIES_PART = "docProps/core.xml"
_MAX_AUTHOR_CHARS = 300


def make_file_record(author: str) -> DocumentRecord:
    return DocumentRecord(author=normalize_space(author)[:_MAX_AUTHOR_CHARS] or None)


def read_core_properties(data: bytes) -> DocumentRecord:
    """Return the record of a DOCX or PPTX package, or `EMPTY_RECORD` if the part is missing or malformed."""
    # zipfile, lxml and python-pptx raise many exception types on malformed input.
    with suppress(Exception), zipfile.ZipFile(io.BytesIO(data)) as package:
        properties: Any = parse_xml(package.read(CORE_PROPERTIES_PART))
        return make_file_record(properties.author_text)
    return EMPTY_RECORD
