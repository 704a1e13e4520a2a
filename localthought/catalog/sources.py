"""Resolution of a model name to its origin and its local path. This module never uses the network."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
lazy import difflib
lazy import hashlib

from localthought.catalog import encoders, model_files
from localthought.catalog.names import ENTRIES, QUANTIZATIONS, ModelEntry
from localthought.errors import ModelError, UsageError

_REPO_ID_REGEX = r"\w[\w.-]{0,95}/\w[\w.-]{0,95}"
_REPO_FILE_PATTERN = re.compile(rf"({_REPO_ID_REGEX}):((?:\w[\w.+ -]*/)*\w[\w.+ -]*\.gguf)", re.ASCII)
_DOWNLOADED_SUBDIR, _CONVERTED_SUBDIR = "downloaded", "converted"


@dataclass(frozen=True)
class ModelSource:
    name: str
    directory: Path
    file: str  # relative to `directory`; if `is_quantizable`, its last `{}` is the quantization's placeholder
    is_quantizable: bool = False
    repo: str | None = None  # contains `file`, or else the weights to convert
    is_converted: bool = False
    checkpoint: Path | None = None  # local weights to convert

    def format_file_name(self, quantization: str) -> str:
        return quantization.join(self.file.rsplit("{}", 1)) if self.is_quantizable else self.file

    def get_path(self, quantization: str) -> Path:
        return self.directory / self.format_file_name(quantization)

    def list_paths(self) -> list[Path]:
        """Return the model's possible paths, in descending order of precision."""
        return list(dict.fromkeys(self.get_path(quantization) for quantization in reversed(QUANTIZATIONS)))

    def find_installed_path(self, quantization: str | None = None) -> Path | None:
        paths = [self.get_path(quantization)] if quantization else self.list_paths()
        return next(filter(model_files.has_all_parts, paths), None)


def resolve_name(name: str, models_dir: Path) -> ModelSource:
    for entry in ENTRIES.values():
        if name.lower() == entry.name or (entry.file is None and name == entry.repo):
            return _resolve_entry(entry, models_dir)
    if (path := find_local_path(name)) is not None:
        return _resolve_directory(path, models_dir) if path.is_dir() else _resolve_file(path)
    if match := _REPO_FILE_PATTERN.fullmatch(name):
        return _resolve_repo_file(match[1], match[2], models_dir)
    is_gguf_name = name.lower().endswith(".gguf")
    # A mistyped path can look like OWNER/REPO, and must not be sent to the Hub.
    if is_repo_id(name) and not is_gguf_name and not find_local_path(name.partition("/")[0]):
        if encoders.get_install_dir(name, models_dir).is_dir():
            raise encoders.NotAChatModelError(name)
        return _resolve_repo(name, models_dir)

    sources_by_name = {source.name: source for source in list_sources(models_dir)}
    for source in sources_by_name.values():
        file_names = (path.name for path in source.list_paths() if path.exists())
        if {name, f"{name}.gguf"} & {source.name, *file_names}:
            return source
    if ":" in name and is_repo_id(repo_id := name.partition(":")[0]):
        raise UsageError(f"Invalid model name {name!r}: expected a .gguf path in {repo_id} after the colon.")
    if is_gguf_name or Path(name).name != name:
        model_files.check_accessible(name)
        raise ModelError(f"There is no model file or directory at {os.path.abspath(name)}.")  # noqa: PTH100
    suggestions = " or ".join(difflib.get_close_matches(name.lower(), sources_by_name))
    hint = f"Did you mean {suggestions}?" if suggestions else f"The names are: {', '.join(sources_by_name)}."
    raise ModelError(
        f"There is no model named {name!r}. {hint} A path, OWNER/REPO or OWNER/REPO:FILE.gguf is also valid."
    )


def list_sources(models_dir: Path) -> list[ModelSource]:
    """Return the catalog's models, then every other model that has a file in `models_dir`."""
    sources = [_resolve_entry(entry, models_dir) for entry in ENTRIES.values()]
    for path in _find_first_parts(models_dir / _DOWNLOADED_SUBDIR, "*/*/**/*.gguf"):
        owner, repo_name, *file_parts = path.relative_to(models_dir / _DOWNLOADED_SUBDIR).parts
        sources.append(_resolve_repo_file(f"{owner}/{repo_name}", "/".join(file_parts), models_dir))
    for path in _find_first_parts(models_dir / _CONVERTED_SUBDIR, "*/*.gguf"):
        sources.append(_resolve_repo(f"{path.parent.name}/{path.stem.rpartition('.')[0]}", models_dir))
    known_paths = {path for source in sources for path in source.list_paths()}
    other_paths = (path for path in _find_first_parts(models_dir, "*.gguf") if path not in known_paths)
    return list(dict.fromkeys([*sources, *map(_resolve_file, other_paths)]))


def find_local_path(name: str) -> Path | None:
    if "\0" in name:  # expanduser raises ValueError on a null byte in a user name
        return None
    # pathlib raises on an unknown ~user and on a name that is too long; os.path does not.
    path = os.path.expanduser(name)  # noqa: PTH111
    return Path(os.path.abspath(path)) if os.path.exists(path) else None  # noqa: PTH100, PTH110


def is_repo_id(name: str) -> bool:
    return bool(re.fullmatch(_REPO_ID_REGEX, name, re.ASCII))


def _find_first_parts(directory: Path, pattern: str) -> list[Path]:
    # macOS writes a hidden "._" AppleDouble file beside each file that it copies to a USB drive.
    files = (path for path in directory.glob(pattern) if not path.name.startswith("."))
    return sorted({model_files.list_parts(path)[0] for path in files})


def _resolve_entry(entry: ModelEntry, models_dir: Path) -> ModelSource:
    file = entry.file or f"{entry.name}.{{}}.gguf"
    return ModelSource(entry.name, models_dir, file, True, entry.repo, is_converted=entry.file is None)


def _resolve_file(path: Path) -> ModelSource:
    first_part = model_files.list_parts(path)[0]
    return ModelSource(first_part.name, first_part.parent, first_part.name)


def _resolve_repo_file(repo: str, file: str, models_dir: Path) -> ModelSource:
    first_part = model_files.list_parts(Path(file))[0].as_posix()
    return ModelSource(f"{repo}:{first_part}", models_dir / _DOWNLOADED_SUBDIR / repo, first_part, repo=repo)


def _resolve_repo(repo: str, models_dir: Path) -> ModelSource:
    directory = models_dir / _CONVERTED_SUBDIR
    return ModelSource(repo, directory, f"{repo}.{{}}.gguf", True, repo, is_converted=True)


def _resolve_directory(directory: Path, models_dir: Path) -> ModelSource:
    paths, config_path = sorted(directory.iterdir()), directory / "config.json"
    if encoders.is_encoder_checkpoint([path.name for path in paths], model_files.read_json(config_path)):
        raise encoders.NotAChatModelError(directory)
    if not config_path.is_file():
        models = _find_first_parts(directory, "*.gguf")
        if len(models) == 1:
            return _resolve_file(models[0])
        hint = f" Specify one of its files: {', '.join(path.name for path in models)}." if models else ""
        raise ModelError(f"{directory} has neither a config.json nor exactly one GGUF model.{hint}")
    # The fingerprint changes with the files, so a stale conversion is never used after further training.
    suffixes = ".json", ".safetensors", ".bin", ".model", ".jinja"
    stats = {path.name: path.stat() for path in paths if path.suffix in suffixes and path.is_file()}
    signatures = ((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items())
    fingerprint = hashlib.sha256(ascii([str(directory.resolve()), *signatures]).encode()).hexdigest()[:8]
    name = f"{directory.name}-{fingerprint}"
    return ModelSource(name, models_dir, f"{name}.{{}}.gguf", True, is_converted=True, checkpoint=directory)
