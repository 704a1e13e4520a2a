"""The inputs that determine a run's results: recorded at its start, and compared when it resumes."""

import hashlib
import json
import platform
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import localthought
from localthought.catalog import LocalModel, model_files
from localthought.errors import UsageError
from localthought.evaluation.benchmark import Dataset
from localthought.pipeline.resources import ModelLocation
from localthought.progress import Reporter
from localthought.settings import PER_QUESTION_SETTINGS, Settings

_OUTPUT_SETTINGS = ("template", "context_size", "embedder", "reranker")
_PERFORMANCE_SETTINGS = ("threads", "gpu_layers", "pool_size", "encoder_device")
_PATH_SETTINGS = ("method", "prompts", "template")
_CHUNK_BYTES = 1 << 24


def compute_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def hash_dataset(dataset: Dataset) -> str:
    """Hash the parsed content, so that the file's path and encoding do not affect the result."""
    items = [
        (
            item.id,
            item.question.text,
            [message.content for message in item.question.history],
            [hit.text for hit in item.question.context] + [passage.text for passage in item.passages],
            item.reference,
        )
        for item in dataset.items
    ]
    return compute_digest([items, [(passage.title, passage.text) for passage in dataset.corpus]])


def hash_model(model: ModelLocation, reporter: Reporter) -> str:
    """Return the SHA-256 of the concatenated GGUF shards, or of a server's model metadata."""
    if not isinstance(model, LocalModel):
        return compute_digest([model.served_name, model.fingerprint])
    hasher, size_bytes = hashlib.sha256(), model_files.get_size_bytes(model.path)
    with reporter.track_progress(f"Hashing {model.name}", size_bytes, "bytes") as advance:
        for part in model_files.list_parts(model.path):
            with part.open("rb") as stream:
                while chunk := stream.read(_CHUNK_BYTES):
                    hasher.update(chunk)
                    advance(len(chunk))
    return hasher.hexdigest()


def hash_source() -> str:
    """Distinguishes working copies with the same version number."""
    package = Path(localthought.__file__).parent
    files = sorted(file for file in package.rglob("*") if file.suffix in (".py", ".toml"))
    return compute_digest([file.read_bytes() for file in files])


def serialize_settings(settings: Settings) -> dict[str, Any]:
    """Return the settings that affect answers, and the hash of each file that they name."""
    values = asdict(settings)
    serialized = {name: values[name] for name in (*PER_QUESTION_SETTINGS, *_OUTPUT_SETTINGS)}
    for name in _PATH_SETTINGS:
        file = Path(values[name] or "").expanduser()
        if file.suffix and file.is_file():
            serialized[name] = str(values[name])
            serialized[f"{name} file"] = hashlib.sha256(file.read_bytes()).hexdigest()
    return serialized


def get_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("localthought", "llama-cpp-python")}


def get_environment_info(settings: Settings, model: ModelLocation) -> dict[str, Any]:
    """Return the details that may change when a run resumes."""
    libraries = ("numpy", "scipy", "ctranslate2", "sentence-transformers", "hnswlib")
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "source": hash_source(),
        "platform": platform.platform(),
        "versions": {"python": platform.python_version()}
        | {name: metadata.version(name) for name in libraries},
        "settings": {name: getattr(settings, name) for name in _PERFORMANCE_SETTINGS},
        "server": None if isinstance(model, LocalModel) else model.address.url,
    }


def merge_configuration(
    stored: Mapping[str, Any], requested: Mapping[str, Any], directory: Path
) -> dict[str, Any]:
    """Merge added methods and models into `stored`. Any other difference raises UsageError."""
    changes = list(_diff_values(stored, requested, ()))
    if removed := [name for name in stored["models"] if name not in requested["models"]]:
        changes.insert(0, f"the model was {', '.join(removed)}, and is now {', '.join(requested['models'])}")
    # A changed shared setting is repeated under every method: report it once.
    changes = [change for change in changes if not change.startswith("methods >")] or changes
    if changes:
        raise UsageError(
            f"The run in {directory} has a different configuration: {'; '.join(changes)}. "
            "Restore the stored values to resume it, or choose another --out."
        )
    return {**requested, "methods": stored["methods"] | requested["methods"]}


def _diff_values(stored: object, requested: object, path: Sequence[str]) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(requested, dict):
        for name in (name for name in stored if name in requested):
            yield from _diff_values(stored[name], requested[name], (*path, name))
    elif stored != requested:
        yield f"{' > '.join(path)} was {_format_value(stored)}, and is now {_format_value(requested)}"


def _format_value(value: object) -> str:
    text = "not set" if value is None else str(value)
    return f"{text[:12]}..." if len(text) == 64 and text.isalnum() else text
