"""Installation of a model source as a GGUF file in the models directory."""

import shutil
from pathlib import Path, PurePosixPath

from localthought.catalog import encoders, model_files, selection
from localthought.catalog.names import LARGE_MODEL_QUANTIZATION
from localthought.catalog.sources import ModelSource
from localthought.catalog.staging import check_disk_space, commit_staged_path
from localthought.errors import ModelError
from localthought.progress import Reporter

# The converter imports numpy and gguf, which a plain download does not need.
lazy from localthought.catalog import conversion
lazy from localthought.catalog.hub import HubRepo, RepoUnavailableError


def download_gguf(
    repo: HubRepo, source: ModelSource, quantization: str | None, staging_dir: Path, reporter: Reporter
) -> Path:
    file_name = source.format_file_name(quantization or LARGE_MODEL_QUANTIZATION)
    part_names = [str(part) for part in model_files.list_parts(PurePosixPath(file_name))]
    if missing_names := [name for name in part_names if name not in repo.file_names]:
        raise RepoUnavailableError(f"{repo.name} has no file {missing_names[0]}.{_format_gguf_hint(repo)}")
    parts = repo.fetch_metadata(part_names)
    # Only a warning: the model may be intended for another machine.
    if not selection.can_fit_in_memory(size_bytes := sum(part.size_bytes or 0 for part in parts)):
        reporter.report_message(
            f"{source.name} is {size_bytes / 1e9:.1f} GB, and is unlikely to fit in this machine's free "
            "memory. Ctrl-C cancels the download, and `localthought doctor` lists the models that fit."
        )
    download_dir = repo.download_files(parts, staging_dir)
    model_files.validate_gguf(download_dir / file_name)
    for name in part_names:
        commit_staged_path(download_dir / name, source.directory / name)
    return source.directory / file_name


def convert_repo(
    repo: HubRepo, source: ModelSource, quantization: str | None, staging_dir: Path, reporter: Reporter
) -> Path:
    weights_name = model_files.find_weights_file(repo.file_names)
    if weights_name is None or "config.json" not in repo.file_names:
        raise ModelError(f"{repo.name} has no transformers weights to convert.{_format_gguf_hint(repo)}")
    metadata_names = {*conversion.METADATA_FILE_NAMES, *filter(model_files.is_shard_index, [weights_name])}
    metadata_files = repo.fetch_metadata(sorted(metadata_names & repo.file_names))
    directory = repo.download_files(metadata_files, staging_dir)
    if encoders.is_encoder_checkpoint(repo.file_names, model_files.read_json(directory / "config.json")):
        shutil.rmtree(directory)
        raise encoders.NotAChatModelError(repo.name)
    converter = conversion.Converter(directory, repo.name)  # validates before the weights are downloaded

    shards = repo.fetch_metadata(model_files.list_shard_names(directory / weights_name))
    quantization = quantization or converter.default_quantization
    extra_bytes = converter.estimate_disk_bytes(sum(shard.size_bytes or 0 for shard in shards), quantization)
    repo.download_files(shards, staging_dir, extra_bytes)
    paths, destination = [directory / shard.name for shard in shards], source.get_path(quantization)
    commit_staged_path(converter.convert_weights(paths, quantization, staging_dir, reporter), destination)
    return destination


def convert_directory(
    directory: Path, source: ModelSource, quantization: str | None, staging_dir: Path, reporter: Reporter
) -> Path:
    converter = conversion.Converter(directory, str(directory))
    weights_name = model_files.find_weights_file({path.name for path in directory.iterdir()})
    if weights_name is None:
        raise ModelError(f"{directory} has no model.safetensors or pytorch_model.bin, sharded or not.")
    shards = [directory / name for name in model_files.list_shard_names(directory / weights_name)]
    if missing := [shard for shard in shards if not shard.is_file()]:
        raise ModelError(f"{missing[0]} is missing, but {weights_name} lists it. Copy the entire directory.")
    for shard in shards:
        model_files.reject_placeholder_file(shard)

    quantization = quantization or converter.default_quantization
    weight_bytes, destination = sum(shard.stat().st_size for shard in shards), source.get_path(quantization)
    check_disk_space(staging_dir, converter.estimate_disk_bytes(weight_bytes, quantization))
    commit_staged_path(converter.convert_weights(shards, quantization, staging_dir, reporter), destination)
    return destination


def _format_gguf_hint(repo: HubRepo) -> str:
    paths = (PurePosixPath(name) for name in repo.file_names if name.endswith(".gguf"))
    choices = ", ".join(map(str, sorted({model_files.list_parts(path)[0] for path in paths})))
    return f" Specify one of these as {repo.name}:FILE: {choices}." if choices else ""
