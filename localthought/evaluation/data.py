"""Downloading datasets, and reading their records from JSON, CSV or Parquet."""

import csv
import gzip
import hashlib
import json
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

lazy import httpx2
lazy from pyarrow import ArrowException, parquet

from localthought.errors import LocalthoughtError, UsageError
from localthought.evaluation.benchmark import Item
from localthought.library import ParseError, decode_text, split_rows
from localthought.progress import Reporter
from localthought.settings import Settings
from localthought.system.files import make_private_dir

type Row = dict[str, Any]
type DataFile = Path | zipfile.Path

_RECORD_SEPARATOR = re.compile(r"[\s\ufeff]*")
_MAX_HEADER_SEARCH_ROWS = 30


def path_exists(path: Path) -> bool:
    """Unlike `Path.exists`, raise PermissionError if a parent directory cannot be traversed."""
    with suppress(FileNotFoundError, NotADirectoryError):
        path.stat()
        return True
    return False


def find_file(data: Path, *patterns: str) -> Path:
    """Return `data` if it is a file, else its entry that matches the earliest of the glob `patterns`."""
    if not data.is_dir():
        return data
    for pattern in patterns:
        if matches := sorted(data.glob(pattern)):
            return matches[0]
    raise UsageError(f"{data} has no file matching {' or '.join(patterns)}. Pass the file to --data.")


def read_text(file: DataFile) -> str:
    """Decode `file`, which may be gzip-compressed."""
    try:
        data = file.read_bytes()
        return decode_text(gzip.decompress(data) if file.suffix.lower() == ".gz" else data)
    except ParseError as error:
        raise UsageError(f"{file} {error}. Save it as CSV or JSON Lines.") from None
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise UsageError(f"Cannot read {file}: {error}") from error


def read_rows[T](file: DataFile, parse_row: Callable[[int, Row], T], *columns: str) -> list[T]:
    """Call `parse_row` with the 1-based number and the fields of each record.

    Field names are lowercased. A table's header is the first row that contains one of `columns`, or its
    first row if none are given. A missing field or wrong type raises a UsageError that names the record.
    """
    parsed = []
    for number, row in enumerate(_read_records(file, columns), 1):
        try:
            parsed.append(parse_row(number, {_normalize_key(name): value for name, value in row.items()}))
        except KeyError as error:
            raise UsageError(f"Record {number} of {file} has no field {error}.") from None
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            raise UsageError(f"Record {number} of {file} is invalid: {error}.") from None
    if not parsed:
        raise UsageError(f"{file} contains no records.")
    return parsed


def shuffle_items(items: Iterable[Item]) -> list[Item]:
    """Sort by the hash of the id: a pseudorandom order that is stable across machines and releases."""
    return sorted(items, key=lambda item: hashlib.sha256(item.id.encode()).digest())


def _read_records(file: DataFile, columns: Sequence[str]) -> Iterable[Row]:
    if file.suffix == ".parquet":
        return _read_parquet_rows(file)
    text = read_text(file)
    is_json = ".json" in file.name or text.lstrip("\ufeff \t\r\n").startswith(("{", "["))
    return _read_json_rows(file, text) if is_json else _read_table_rows(file, text, columns)


def _read_parquet_rows(file: DataFile) -> list[Row]:
    try:
        return list(parquet.ParquetFile(file).read().to_pylist())
    except ArrowException as error:
        raise UsageError(f"Cannot read {file}: {error}") from error


def _normalize_key(name: str) -> str:
    return " ".join(name.lower().split())


def _read_json_rows(file: DataFile, text: str) -> Iterator[Row]:
    decoder, end = json.JSONDecoder(strict=False), 0
    while (start := _RECORD_SEPARATOR.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise UsageError(f"{file} has invalid JSON on line {error.lineno}: {error.msg}.") from None
        yield from value if isinstance(value, list) else [value]


def _read_table_rows(file: DataFile, text: str, columns: Sequence[str]) -> Iterator[Row]:
    try:
        rows = (row for row in split_rows(text) if any(map(str.strip, row)))
    except csv.Error as error:
        raise UsageError(f"Cannot read {file} as a table: {error}. Save it as JSON Lines.") from None
    for header in islice(rows, _MAX_HEADER_SEARCH_ROWS):
        if not columns or set(columns) & set(map(_normalize_key, header)):
            break
    else:
        expected = f" with a column named {columns[0]}" if columns else ""
        raise UsageError(f"{file} has no header row{expected}.")
    for name, count in Counter(map(_normalize_key, header)).items():
        if name and count > 1:
            raise UsageError(f"{file} has two columns named {name!r}. Rename or merge them.")
    for row in rows:
        if any(map(str.strip, row[len(header) :])):
            raise UsageError(
                f"In {file}, the row that begins {row[0][:60]!r} has more cells than the header. "
                "Quote cells that contain the delimiter."
            )
        if row != header:
            yield dict.fromkeys(header, "") | dict(zip(header, map(str.strip, row), strict=False))


def fetch_dataset(task: str, urls: Mapping[str, str], settings: Settings, reporter: Reporter) -> Path:
    """Return the directory of the task's files, downloading only those that are missing."""
    if not urls:
        raise UsageError(f"{task} has no download URL. Pass its file to --data.")
    directory = settings.evaluations_dir / "data" / task
    for name, url in urls.items():
        if path_exists(directory / name):
            continue
        remedy = f"Save {url} as {directory / name}, or pass a copy of the dataset to --data."
        if settings.offline:
            raise LocalthoughtError(f"{task} is not downloaded, and offline mode forbids downloads. {remedy}")
        reporter.report_message(f"Downloading {task} from {url} to {directory}.")
        with TemporaryDirectory(dir=make_private_dir(directory.parent)) as staging:
            if failure := _fetch_file(url, Path(staging, name), reporter):
                raise LocalthoughtError(f"{task} could not be downloaded ({failure}). {remedy}")
            Path(staging, name).replace(make_private_dir(directory) / name)
    return directory


def _fetch_file(url: str, file: Path, reporter: Reporter) -> str | None:
    """Download `url` to `file`. Return the cause of a failure, or None."""
    headers = {"User-Agent": "localthought", "Accept-Encoding": "identity"}
    timeout = httpx2.Timeout(30, connect=5)
    try:
        with httpx2.stream("GET", url, headers=headers, timeout=timeout, follow_redirects=True) as response:
            if not response.is_success:
                return f"HTTP {response.status_code}"
            if response.headers.get("Content-Type", "").startswith("text/html"):
                return "the response is an HTML page"
            size = int(response.headers.get("Content-Length", 0)) or None
            with (
                file.open("wb") as stream,
                reporter.track_progress(f"Downloading {file.name}", size, "bytes") as advance,
            ):
                for chunk in response.iter_bytes():
                    advance(stream.write(chunk))
    except httpx2.HTTPError as error:
        return str(error) or type(error).__name__
    return None
