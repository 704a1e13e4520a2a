"""A searchable copy of a user's documents, kept in sync with their directories.

Other packages import only this facade, `types` and `registry`.
"""

from localthought.library.types import Hit, IndexReport, Query
lazy from localthought.library.context import ContextSource, read_context, read_pipe
lazy from localthought.library.encoder_cache import EncoderFactory
lazy from localthought.library.encoders import Embedder, Reranker
lazy from localthought.library.encoders.model_directory import compute_fingerprint, is_cross_encoder
lazy from localthought.library.errors import LibraryDamagedError, LibraryPermissionError, LibraryTooNewError
lazy from localthought.library.indexing.scan import hash_file
lazy from localthought.library.library import Library
lazy from localthought.library.paths import DirectoryGlob
lazy from localthought.library.readers import get_format
lazy from localthought.library.readers.parse_context import ParseError
lazy from localthought.library.readers.sheets import split_rows
lazy from localthought.library.readers.tesseract import find_tesseract
lazy from localthought.library.readers.text import decode_text
lazy from localthought.library.store.database import Database
lazy from localthought.library.store.files import FileRecord, list_files

__all__ = [
    "ContextSource",
    "Database",
    "DirectoryGlob",
    "Embedder",
    "EncoderFactory",
    "FileRecord",
    "Hit",
    "IndexReport",
    "Library",
    "LibraryDamagedError",
    "LibraryPermissionError",
    "LibraryTooNewError",
    "ParseError",
    "Query",
    "Reranker",
    "compute_fingerprint",
    "decode_text",
    "find_tesseract",
    "get_format",
    "hash_file",
    "is_cross_encoder",
    "list_files",
    "read_context",
    "read_pipe",
    "split_rows",
]
