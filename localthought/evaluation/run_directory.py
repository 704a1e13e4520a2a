"""A run on disk: the manifest `run.json`, and `items.jsonl` with one record per item and variant.

Records are append-only during a run, and the last record for an item and variant takes precedence.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from localthought.errors import LocalthoughtError, UsageError
from localthought.evaluation.data import path_exists
from localthought.evaluation.variants import Variant
from localthought.system.files import make_private_dir, write_private_file

FORMAT_VERSION = 1
MANIFEST_FILE, RECORDS_FILE = "run.json", "items.jsonl"
REPORT_FILE, TRACES_FILE = "report.html", "traces.html"
_MANIFEST_KEYS = {"configuration", "metrics", "variants", "baseline"}

type Record = dict[str, Any]


class RunDirectory:
    def __init__(self, path: Path) -> None:
        """Read a snapshot of `path`, which another process may be writing."""
        self.path = path
        self.manifest: dict[str, Any] = {}
        self.records: dict[tuple[Variant, str], Record] = {}
        if path_exists(path / MANIFEST_FILE):
            self._read_manifest()
            self._read_records()

    @classmethod
    @contextmanager
    def open_for_writing(cls, path: Path) -> Iterator[Self]:
        if path.exists() and not path.is_dir():
            raise UsageError(f"--out must be a directory, but {path} is a file.")
        if not any(make_private_dir(path).iterdir()):
            path.chmod(0o700)
        lock = FileLock(path / ".lock", mode=0o600)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            message = f"Another run is writing to {path}. Wait for it to end, or choose another --out."
            raise LocalthoughtError(message) from None
        try:
            directory = cls(path)
            for name in (RECORDS_FILE, REPORT_FILE, TRACES_FILE):
                if not directory.manifest and (path / name).exists():
                    raise UsageError(f"{path / name} is not part of a run. Choose another --out.")
            yield directory
        finally:
            lock.release()

    def initialize(self, manifest: Mapping[str, Any]) -> None:
        self.manifest = {"format": FORMAT_VERSION, **manifest}
        self.save_manifest()
        self.compact()

    def save_manifest(self) -> None:
        write_private_file(self.path / MANIFEST_FILE, json.dumps(self.manifest, indent=2) + "\n")

    def append(self, record: Record) -> None:
        with (self.path / RECORDS_FILE).open("ab") as stream:
            stream.write(_serialize_record(record).encode())
            stream.flush()
            os.fsync(stream.fileno())
        self._index_record(record)

    def compact(self) -> None:
        """Drop superseded records and a truncated last line."""
        write_private_file(self.path / RECORDS_FILE, "".join(map(_serialize_record, self.records.values())))

    def _index_record(self, record: Record) -> None:
        self.records[Variant.from_record(record), record["item"]] = record

    def _read_manifest(self) -> None:
        file = self.path / MANIFEST_FILE
        try:
            self.manifest = json.loads(file.read_bytes())
            is_newer = self.manifest["format"] > FORMAT_VERSION
            is_valid = self.manifest.keys() >= _MANIFEST_KEYS
        except ValueError, LookupError, TypeError:
            is_newer = is_valid = False
        if is_newer:
            raise UsageError(f"{file} was written by a newer localthought. Upgrade to open it.")
        if not is_valid:
            raise UsageError(f"{file} is corrupt or not a run manifest. Use another directory.")

    def _read_records(self) -> None:
        file = self.path / RECORDS_FILE
        *lines, partial_line = file.read_bytes().split(b"\n") if path_exists(file) else [b""]
        for number, line in enumerate([*lines, partial_line], 1):
            try:
                self._index_record(json.loads(line))
            except ValueError, LookupError, TypeError:
                if line.strip() and number <= len(lines):
                    raise LocalthoughtError(
                        f"Line {number} of {file} is corrupt. Delete the line to rerun its item."
                    ) from None


def _serialize_record(record: Record) -> str:
    return json.dumps(record, default=str) + "\n"
