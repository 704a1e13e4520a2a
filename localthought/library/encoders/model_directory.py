"""Inspect a model directory without loading the model."""

import contextlib
import hashlib
import json
import re
from pathlib import Path
from typing import Any

from localthought.system.files import make_private_dir

# Libraries store their embedder's fingerprint, so changing the hash input would invalidate all of them.
_CONFIG_FILES = (
    "config.json",
    "config_sentence_transformers.json",
    "modules.json",
    "sentence_bert_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
)
_E5_NAME_PATTERN = re.compile(r"\be5-(small|base|large)(?!-instruct)")


def compute_fingerprint(directory: Path, cache_directory: Path, *, write_cache: bool = True) -> str:
    """Hash all that determines the model's output, but not its path. Read-only unless `write_cache`."""
    files = _list_model_files(directory)
    is_e5 = needs_e5_prefixes(directory)
    # Hashing weights can take seconds, so the digest is cached by each file's path, size and timestamps.
    stats = [(str(file), (stat := file.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file in files]
    cache_file = cache_directory / "fingerprints" / _hash_json([stats, is_e5])
    with contextlib.suppress(OSError, ValueError):
        return str(json.loads(cache_file.read_bytes()))
    file_hashes = [(file.relative_to(directory).as_posix(), _hash_file(file)) for file in files]
    digest = _hash_json([file_hashes, is_e5])
    if write_cache:
        with contextlib.suppress(OSError):
            make_private_dir(cache_file.parent)
            cache_file.write_text(json.dumps(digest))
    return digest


def needs_e5_prefixes(directory: Path) -> bool:
    """E5 models were trained with "query: " and "passage: ", which only their name and model card show."""
    card_path = directory / "README.md"
    card = card_path.read_bytes() if card_path.is_file() else b""
    has_prefixes = all(re.search(rb"""["']%b: """ % role, card) for role in (b"query", b"passage"))
    return has_prefixes or bool(_E5_NAME_PATTERN.search(directory.name.lower()))


def is_cross_encoder(directory: Path) -> bool:
    """Needed because sentence-transformers loads either model type as the other, with an untrained head."""
    if model_type := _read_json(directory / "config_sentence_transformers.json").get("model_type"):
        return bool(model_type == "CrossEncoder")
    architectures = _read_json(directory / "config.json").get("architectures") or []
    has_head = any(name.endswith(("ForSequenceClassification", "ForCausalLM")) for name in architectures)
    return has_head and not (directory / "modules.json").exists()


def _list_model_files(directory: Path) -> list[Path]:
    files: list[Path] = []
    for module in (directory, *sorted(directory.glob("[0-9]*_*/"))):
        files += sorted(module.glob("*.safetensors")) or sorted(module.glob("pytorch_model*.bin"))
        files += [module / name for name in _CONFIG_FILES if (module / name).is_file()]
    if not files:
        directory.iterdir()  # Raises if the directory is unreadable, which `glob` ignores.
        raise FileNotFoundError("the directory contains neither weights nor a configuration")
    return files


def _read_json(file: Path) -> dict[str, Any]:
    return dict(json.loads(file.read_bytes())) if file.is_file() else {}


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _hash_file(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
