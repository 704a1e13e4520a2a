"""Server discovery: the record that a running server writes, and the settings that a command must match.

The record tells the same user's commands the server's address, its token and its load-time settings.
"""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any
lazy from importlib.metadata import version

lazy import psutil

from localthought.errors import LocalthoughtError
from localthought.settings import PER_QUESTION_SETTINGS, Settings
from localthought.system.files import make_private_dir, write_private_file

# Every request overrides these, so the server's defaults do not affect the result.
REQUEST_SETTINGS = tuple(name for name in PER_QUESTION_SETTINGS if name not in ("method", "prompts"))
_SEARCH_SETTINGS = ("version", "indexes_dir", "models_dir", "embedder", "reranker", "encoder_device")
_NAME_OR_PATH_SETTINGS = ("embedder", "reranker", "template", "prompts")
# The model is compared by its file signature, and each request specifies its library.
_IGNORED_SETTINGS = ("model", "library", "evaluations_dir", "offline", "standalone")
# A command that leaves one of these unset accepts the value that the server loaded the model with.
_MODEL_LOAD_SETTINGS = ("template", "context_size", "threads", "gpu_layers", "pool_size")
_WILDCARD_TO_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}
# Cannot collide with a library, since library names never start with a dot.
_RECORD_DIRECTORY_NAME = ".servers"


@dataclass(frozen=True)
class ServerRecord:
    host: str
    """The address that the socket is bound to."""
    port: int
    token: str = field(repr=False)
    pid: int
    started: float
    """The process creation time, which detects a reused `pid`."""
    settings: dict[str, Any]
    model_file: dict[str, Any] | None
    """The model's file signature, or None for a remote model."""

    @property
    def address(self) -> tuple[str, int]:
        return _WILDCARD_TO_LOOPBACK.get(self.host, self.host), self.port

    @property
    def url(self) -> str:
        return build_url(self.host, self.port)

    def is_listening(self) -> bool:
        """Return whether the process that wrote the record is running and still listens on `port`."""
        try:
            process = psutil.Process(self.pid)
            return (
                process.create_time() == self.started
                and process.username() == psutil.Process().username()
                and process.status() != psutil.STATUS_STOPPED
                and any(
                    socket.status == psutil.CONN_LISTEN and tuple(socket.laddr) == (self.host, self.port)
                    for socket in process.net_connections("tcp")
                )
            )
        except psutil.Error, TypeError, ValueError:
            return False


def build_url(host: str, port: int) -> str:
    """Return the URL at which a local client reaches a socket bound to `host` and `port`."""
    host = _WILDCARD_TO_LOOPBACK.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def register_server(
    settings: Settings, model_file: Path | None, host: str, port: int, token: str
) -> Iterator[None]:
    """Write this process's record, and delete it on exit. `host` and `port` are the socket's address."""
    process = psutil.Process()
    signature = get_file_signature(model_file) if model_file else None
    record = ServerRecord(
        host, port, token, process.pid, process.create_time(), serialize_settings(settings), signature
    )
    with ExitStack() as cleanup:
        # The record is optional, so that the server also runs with a read-only home directory.
        with suppress(OSError, LocalthoughtError):
            record_directory = make_private_dir(settings.indexes_dir / _RECORD_DIRECTORY_NAME)
            for path, existing_record in _read_records(record_directory):
                if not psutil.pid_exists(existing_record.pid):
                    path.unlink(missing_ok=True)
            record_path = record_directory / f"{record.pid}-{port}.json"
            write_private_file(record_path, json.dumps(asdict(record)))
            cleanup.callback(record_path.unlink, missing_ok=True)
        yield


def find_running_servers(settings: Settings) -> Iterator[ServerRecord]:
    """Yield this user's live servers for `settings.indexes_dir`, or none if `settings.standalone` is set."""
    records = () if settings.standalone else _read_records(settings.indexes_dir / _RECORD_DIRECTORY_NAME)
    return (record for _, record in records if record.is_listening())


def _read_records(record_directory: Path) -> Iterator[tuple[Path, ServerRecord]]:
    for path in sorted(record_directory.glob("*.json")):
        try:
            record = ServerRecord(**json.loads(path.read_bytes()))
        except OSError, ValueError, TypeError:  # Corrupt, or written by another version.
            continue
        yield path, record


def serialize_settings(settings: Settings) -> dict[str, Any]:
    """Return `settings` as JSON that is independent of the working directory and contains no secrets."""
    serialized: dict[str, Any] = {"version": version("localthought")}
    for name, value in asdict(settings).items():
        if name in _NAME_OR_PATH_SETTINGS and value is not None:
            serialized[name] = _serialize_name_or_path(str(value))
        elif name not in _IGNORED_SETTINGS and not name.startswith("server"):
            serialized[name] = str(value.resolve()) if isinstance(value, Path) else value
    return serialized


def find_setting_mismatch(settings: Settings, server: ServerRecord, *, for_answers: bool) -> str | None:
    """Return the name of the first setting that would change the result on `server`, or None."""
    local = serialize_settings(settings)
    for name in local if for_answers else _SEARCH_SETTINGS:
        if name == "method" or (name in _MODEL_LOAD_SETTINGS and local[name] is None):
            continue
        # A request can override a server setting, but cannot reset it to None.
        if local[name] != server.settings.get(name) and (name not in REQUEST_SETTINGS or local[name] is None):
            return name
    return None


def get_file_signature(path: Path) -> dict[str, Any]:
    """Identify a file and its version. The name is included because it selects a model's chat template."""
    stat = path.stat()
    return {"name": path.name, "path": str(path.resolve()), "size": stat.st_size, "time": stat.st_mtime_ns}


def _serialize_name_or_path(value: str) -> object:
    # Unlike pathlib, os.path does not raise for a string that is not a valid path.
    path = os.path.expanduser(value)  # noqa: PTH111
    return get_file_signature(Path(path)) if os.path.exists(path) else value  # noqa: PTH110
