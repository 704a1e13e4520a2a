"""Convert a model to CTranslate2 once, validate it against sentence-transformers, and cache the result."""

import json
import logging
import shutil
import sys
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
lazy import transformers
lazy from ctranslate2.converters import TransformersConverter
lazy from filelock import FileLock

from localthought.library.encoders.ctranslate2_runtime import (
    CLASSIFIER_FILE,
    TOKENIZER_FILE,
    WEIGHTS_DIRECTORY,
    CTranslate2Runtime,
)
from localthought.library.encoders.types import EncoderConfig, EncoderRuntime, ModelKind
from localthought.progress import Reporter
from localthought.system.files import make_private_dir
from localthought.system.subprocesses import run_in_subprocess
lazy from localthought.library.encoders.torch_runtime import SentenceTransformersRuntime

MIN_COSINE_SIMILARITY = 0.99
MAX_LOGIT_ERROR = 0.5

_MANIFEST_FILE = "manifest.json"
_VALIDATION_QUERIES = (
    "When must the tenant give notice?",
    "average rainfall in spring",
    "Wann wurde die Brücke eröffnet?",
)
_VALIDATION_PASSAGES = (
    "The tenant gives three months' notice in writing. The landlord returns the deposit within 30 days.",
    "Weather > Rainfall\n| Season | Rain (mm) |\n| Spring | 148.5 |\n| Summer | 96.0 |",
    "Die Brücke wurde im Mai 1932 eröffnet. Le pont relie les deux rives du fleuve.",
    "def parse_date(text):\n    return datetime.strptime(text, '%Y-%m-%d')",
    "这座桥连接河的两岸，每天有很多人经过。",
    # Exceeds the `max_tokens` of most models, to check that both runtimes truncate identically.
    " ".join(f"In week {week} the crew inspected the roof and wrote a report." for week in range(50)),
)


def ensure_converted(source: Path, kind: ModelKind, target: Path, reporter: Reporter) -> EncoderConfig:
    """Convert the model in `source` into the directory `target`, unless a valid conversion is there."""
    if config := _read_manifest(target):
        return config
    reporter.report_message(f"Preparing the {kind} {source.name} for this machine. This happens once.")
    if "torch" in sys.modules:
        config = _populate_cache(source, kind, target)
    else:
        # Use a subprocess: importing torch here would add about 700 MB of resident memory until exit.
        config = run_in_subprocess(
            _populate_cache, source, kind, target, name="the conversion", timeout_seconds=None
        )
    if config.head is None:
        reporter.report_message(
            f"{source.name} runs only in sentence-transformers, which takes seconds to start."
        )
    return config


def _populate_cache(source: Path, kind: ModelKind, target: Path) -> EncoderConfig:
    make_private_dir(target.parent)
    with FileLock(target.with_suffix(".lock")):
        if config := _read_manifest(target):
            return config
        if target.exists():
            shutil.rmtree(target)
        config = _convert_model(source, kind, make_private_dir(target))
        # Written last, so that an interrupted conversion is a cache miss.
        manifest = {"description": asdict(config), "sizes": _get_file_sizes(target)}
        (target / _MANIFEST_FILE).write_text(json.dumps(manifest))
    return config


def _read_manifest(directory: Path) -> EncoderConfig | None:
    """Return None if the manifest is missing or corrupt, or if a file differs from its recorded size."""
    try:
        manifest = json.loads((directory / _MANIFEST_FILE).read_bytes())
        is_intact = manifest["sizes"].items() <= _get_file_sizes(directory).items()
    except OSError, ValueError:
        return None
    return EncoderConfig(**manifest["description"]) if is_intact else None


def _get_file_sizes(directory: Path) -> dict[str, int]:
    files = (path for path in directory.rglob("*") if path.is_file())
    return {file.relative_to(directory).as_posix(): file.stat().st_size for file in files}


def _convert_model(source: Path, kind: ModelKind, target: Path) -> EncoderConfig:
    """Write the model's files to `target`. The result's `head` is None if CTranslate2 cannot run it."""
    reference = SentenceTransformersRuntime(source, kind)
    config = reference.config
    (target / TOKENIZER_FILE).write_text(reference.serialize_tokenizer(), encoding="utf-8")
    if config.head is None:
        return config
    if config.head == "classifier":
        np.savez(target / CLASSIFIER_FILE, allow_pickle=False, **reference.get_classifier_weights())

    # The int8 quantization error depends on the model, and on whether this CPU has VNNI.
    for precision in ("int8_float32", "float32"):
        try:
            _write_weights(source, target / WEIGHTS_DIRECTORY, precision)
            if is_within_tolerance(CTranslate2Runtime(target, config), reference, kind):
                return config
        except ValueError, KeyError, AssertionError, AttributeError, RuntimeError:
            continue  # CTranslate2 raises any of these for an unsupported architecture or precision.
    shutil.rmtree(target / WEIGHTS_DIRECTORY, ignore_errors=True)
    return replace(config, head=None)


def is_within_tolerance(converted: EncoderRuntime, reference: EncoderRuntime, kind: ModelKind) -> bool:
    queries, passages = _VALIDATION_QUERIES, _VALIDATION_PASSAGES
    if kind == "reranker":
        pairs = [(query, passage) for query in queries for passage in passages]
        return bool(np.abs(converted.score(pairs) - reference.score(pairs)).max() <= MAX_LOGIT_ERROR)
    actual, expected = (
        np.concatenate([runtime.embed(queries, "query"), runtime.embed(passages, "passage")])
        for runtime in (converted, reference)
    )
    return bool((actual * expected).sum(axis=1).min() >= MIN_COSINE_SIMILARITY)


def _write_weights(source: Path, output_directory: Path, precision: str) -> None:
    # The converter loads the model without its head. Suppress transformers' warning about unused weights.
    logger = transformers.logging.get_logger()
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        TransformersConverter(str(source)).convert(str(output_directory), quantization=precision, force=True)
    finally:
        logger.setLevel(previous_level)
