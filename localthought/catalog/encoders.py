"""Detection, validation and download of sentence-transformers embedders and cross-encoders."""

import shutil
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import Any

lazy from safetensors import SafetensorError, safe_open

from localthought.catalog import model_files
from localthought.catalog.staging import commit_staged_path
from localthought.errors import ModelError
lazy from localthought.catalog.hub import HubRepo

_TOKENIZER_FILES = {"tokenizer.json", "vocab.txt", "vocab.json", "sentencepiece.bpe.model", "spiece.model"}
# Some models document their required query and passage prefixes only in their README.
_EXTRA_FILES = {"README.md", "modules.json", "merges.txt", "added_tokens.json", "special_tokens_map.json"}


class NotAChatModelError(ModelError):
    def __init__(self, name: object) -> None:
        super().__init__(
            f"{name} is not a chat model: it embeds or ranks text, and cannot generate it. Use it as the "
            "`embedder` or `reranker` setting. `localthought models list` lists chat models."
        )


def is_encoder_checkpoint(file_names: Collection[str], config: dict[str, Any]) -> bool:
    """Return whether a checkpoint with `file_names` and `config` is an embedder or a reranker."""
    heads = ("ForMaskedLM", "ForSequenceClassification")
    return (
        "modules.json" in file_names
        or "bert" in str(config.get("model_type"))
        or any(head in str(config.get("architectures")) for head in heads)
    )


def get_install_dir(repo_id: str, models_dir: Path) -> Path:
    return models_dir / "encoders" / repo_id


def validate_files(directory: Path) -> None:
    """Raise ModelError for a truncated or corrupt file, without loading the model."""
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        model_files.read_json(directory / name)
    for file in directory.glob("*.safetensors"):
        model_files.reject_placeholder_file(file)
        try:
            safe_open(file, "numpy")
        except SafetensorError as error:
            raise ModelError(f"{file} is truncated or corrupt ({error}).") from error


def is_complete(directory: Path) -> bool:
    """Return whether `directory`, possibly copied manually, has the files that every encoder requires."""
    model_files.check_accessible(directory / "config.json")
    return _has_required_files({path.name for path in (*directory.glob("*"), *directory.glob("[0-9]*/*"))})


def download_encoder(repo: HubRepo, staging_dir: Path, destination: Path) -> None:
    # Only the root and the numbered modules (1_Pooling, 2_Dense): other directories hold exports and logs.
    names_by_directory: dict[PurePosixPath, set[str]] = {}
    for path in map(PurePosixPath, repo.file_names):
        if len(path.parts) == 1 or path.parts[0][0].isdigit():
            names_by_directory.setdefault(path.parent, set()).add(path.name)

    selected_paths = []
    for directory, names in names_by_directory.items():
        selected = {name for name in names if name in _TOKENIZER_FILES | _EXTRA_FILES or _is_config(name)}
        if weights_name := model_files.find_weights_file(names):
            weights_path = directory / weights_name
            if model_files.is_shard_index(weights_name):
                repo.download_files(repo.fetch_metadata([weights_path]), staging_dir)
            selected |= {weights_name, *model_files.list_shard_names(staging_dir / "files" / weights_path)}
        selected_paths += [directory / name for name in selected]
    if not _has_required_files({path.name for path in selected_paths}):
        raise ModelError(
            f"{repo.name} is not a sentence-transformers model: it requires a config.json, a tokenizer, and "
            "safetensors or PyTorch weights."
        )

    download_dir = repo.download_files(repo.fetch_metadata(sorted(selected_paths)), staging_dir)
    shutil.rmtree(destination, ignore_errors=True)  # an incomplete copy may exist
    commit_staged_path(download_dir, destination)


def _has_required_files(names: set[str]) -> bool:
    return bool("config.json" in names and names & _TOKENIZER_FILES and model_files.find_weights_file(names))


def _is_config(name: str) -> bool:
    return "config" in name and name.endswith(".json")
