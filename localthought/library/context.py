"""Splits a file or text into passages for a single use, without indexing, downloads or writes."""

import io
import os
from pathlib import Path
from typing import BinaryIO

lazy from tokenizers import Tokenizer, models, pre_tokenizers

from localthought.errors import UsageError
from localthought.library.types import Hit
from localthought.progress import Reporter
lazy from localthought.library.indexing.chunking import Chunker
lazy from localthought.library.indexing.records import split_documents
lazy from localthought.library.readers import read_files
lazy from localthought.library.readers.parse_context import DEFAULT_LIMITS, MIB

type ContextSource = str | bytes | os.PathLike[str]
"""Literal text, a file's contents, or a file's path."""

_MAX_PASSAGE_WORDS = 160


def read_pipe(stream: BinaryIO) -> bytes:
    """Read `stream` to EOF. Raise UsageError at the file size limit, since a pipe may be unbounded."""
    buffer = io.BytesIO()
    while block := stream.read(MIB):
        buffer.write(block)
        if buffer.tell() > DEFAULT_LIMITS.max_file_bytes:
            raise UsageError(
                f"The context exceeds the limit of {DEFAULT_LIMITS.max_file_bytes // MIB:,} MiB. "
                "Split it into files, and use --docs."
            )
    return buffer.getvalue()


def read_context(context: ContextSource, reporter: Reporter) -> list[Hit]:
    source = _resolve_source(context)
    [result] = read_files([source], workers=1)
    name = source if isinstance(source, Path) else "The context"
    if result.skip_reason:
        raise UsageError(f"{name} {result.skip_reason}.")
    for warning in result.warnings:
        reporter.report_message(f"Read in part: {name} {warning}")
    # No embedder limits the passage size here, so it is measured in words.
    tokenizer = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    path = result.path
    passages = split_documents(Chunker(tokenizer, _MAX_PASSAGE_WORDS), result.documents)
    hits = []
    for index, passage in enumerate(passages):
        hit = Hit(index, path, passage.page, passage.title or path.stem, passage.heading, passage.text, 0.0)
        hits.append(hit.apply_record(passage.record))
    return hits


def _resolve_source(context: ContextSource) -> Path | bytes:
    if isinstance(context, str):
        # Not Path.is_file: Path would parse the whole text as a path.
        if os.path.isfile(context):  # noqa: PTH113
            raise UsageError(f"A str context is literal text. To read the file, give Path({context!r}).")
        return context.encode("utf-8-sig", errors="replace")
    if isinstance(context, bytes):
        return context
    if not isinstance(context, os.PathLike):
        raise UsageError(f"context must be a str, bytes or a Path, not {type(context).__name__}.")
    path = Path(context).expanduser().absolute()
    if path.is_dir():
        raise UsageError(f"{path} is a directory, and a context must be one file. Use --docs with --all.")
    if path.is_fifo():  # For example, from a shell's <(command).
        with path.open("rb") as stream:
            return read_pipe(stream)
    return path
