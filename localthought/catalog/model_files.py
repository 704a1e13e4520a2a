"""Lookup and validation of model files: transformers checkpoints, and single-file or split GGUF models."""

import json
import re
from collections.abc import Collection
from pathlib import Path, PurePath
from typing import Any

from localthought.errors import ModelError

# In order of preference: a repository often stores the same weights in two formats.
_WEIGHTS_FILE_NAMES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_GGUF_PART_PATTERN = re.compile(r"(.+)-\d{5}-of-(?!0{5})(\d{5})\.gguf")


def find_weights_file(file_names: Collection[str]) -> str | None:
    """Return the name of the single weights file, or of the shard index."""
    return next((name for name in _WEIGHTS_FILE_NAMES if name in file_names), None)


def is_shard_index(file_name: str) -> bool:
    return file_name.endswith(".index.json")


def list_shard_names(weights_file: Path) -> list[str]:
    """Return the shard names in the directory of `weights_file`, which must exist if it is an index."""
    if not is_shard_index(weights_file.name):
        return [weights_file.name]
    names = sorted({str(name) for name in read_json(weights_file).get("weight_map", {}).values()})
    if not names or any(Path(name).name != name for name in names):
        raise ModelError(f"The weight_map of {weights_file.name} must list files in the same directory.")
    return names


def reject_placeholder_file(file: Path) -> None:
    """Raise ModelError if a failed download or clone left an empty file, an LFS pointer or an HTML page."""
    with file.open("rb") as stream:
        header = stream.read(256)
    if not header:
        raise ModelError(f"{file} is empty. Delete it, and download or copy it again.")
    if header.startswith(b"version https://git-lfs"):
        raise ModelError(f"{file} is a Git LFS pointer, not weights. Run `git lfs pull` in its repository.")
    if re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)", header, re.IGNORECASE):
        raise ModelError(
            f"{file} is a web page, not weights: probably an error or login page. Download the file again; "
            "on Hugging Face, its URL must contain /resolve/ instead of /blob/."
        )


def read_json(file: Path) -> dict[str, Any]:
    """Return the JSON object in `file`, or an empty dict if the file does not exist."""
    try:
        return dict(json.loads(file.read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError) as error:
        raise ModelError(f"{file} is damaged ({error}). Download or save the model again.") from error


def list_parts[P: PurePath](file: P) -> list[P]:
    """Return every file of the GGUF model that `file` belongs to. llama.cpp must be given the first."""
    if not (match := _GGUF_PART_PATTERN.fullmatch(file.name)):
        return [file]
    stem, count = match.groups()
    return [file.with_name(f"{stem}-{number:05}-of-{count}.gguf") for number in range(1, int(count) + 1)]


def check_accessible(path: Path | str) -> None:
    """Raise the PermissionError that `Path.exists`, `is_file` and `glob` would report as a missing path."""
    try:
        Path(path).expanduser().stat()
    except (OSError, ValueError, RuntimeError) as error:
        if isinstance(error, PermissionError):
            raise


def has_all_parts(file: Path) -> bool:
    check_accessible(file)
    return all(part.is_file() for part in list_parts(file))


def get_size_bytes(file: Path) -> int:
    return sum(part.stat().st_size for part in list_parts(file))


def validate_gguf(file: Path) -> None:
    """Check that every part exists and starts with the GGUF magic number. llama.cpp validates the rest."""
    for part in list_parts(file):
        if not part.is_file():
            hint = " All parts of a split model must be in one directory." if list_parts(file)[1:] else ""
            raise ModelError(f"{part} is {'not a file' if part.exists() else 'missing'}.{hint}")
        try:
            reject_placeholder_file(part)
            with part.open("rb") as stream:
                magic = stream.read(4)
        except OSError as error:
            raise ModelError(f"Cannot read {part}: {error.strerror}.") from error
        if magic != b"GGUF":
            raise ModelError(
                f"{part} is not a GGUF file (it starts with {magic!r}). If it should be one, download it "
                "again. For safetensors weights, pass their directory."
            )
