"""The `Catalog` facade: selects, lists, installs and removes models and encoders."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

lazy from huggingface_hub import is_offline_mode

from localthought.catalog import encoders, model_files, names, selection, sources
from localthought.catalog.sources import ModelSource
from localthought.catalog.staging import get_staging_dir, lock_staging_dir
from localthought.errors import ModelError, UsageError
from localthought.progress import Reporter
from localthought.settings import Settings
lazy from localthought.catalog import hub, install
lazy from localthought.catalog.hub import HubRepo


@dataclass(frozen=True)
class LocalModel:
    name: str
    path: Path
    template: str | None  # None selects the template embedded in the GGUF file


@dataclass(frozen=True)
class ModelListing:
    """A row of `models list`. The field names are the keys of its JSON output."""

    name: str
    installed: bool
    default: bool
    size: int  # bytes; approximate unless installed
    path: Path | None
    about: str


class Catalog:
    def __init__(self, settings: Settings, reporter: Reporter | None = None) -> None:
        self._settings = settings
        self._models_dir = settings.models_dir
        self._reporter = reporter or Reporter()

    def ensure_model(self, name: str | None = None) -> LocalModel:
        """Return the model that `resolve_source` selects, installing it if it is missing."""
        return self._ensure_installed(self.resolve_source(name), None)

    def resolve_source(self, name: str | None = None) -> ModelSource:
        """Select `name`, else the configured, best installed or recommended model. Has no side effects."""
        if not (name or self._settings.model) and (best_source := self._find_best_installed()):
            return best_source
        return self._resolve_name(name)

    def pull_model(self, name: str | None = None, quantization: str | None = None) -> LocalModel:
        """Install `name`, else the configured or the recommended model, if it is missing.

        If `quantization` is given, it replaces any other installed quantization of the model.
        """
        source = self._resolve_name(name)
        if quantization is not None and quantization not in names.QUANTIZATIONS:
            choices = ", ".join(names.QUANTIZATIONS)
            raise UsageError(f"quantization must be one of {choices}, not {quantization!r}.")
        if quantization is not None and not source.is_quantizable:
            raise UsageError(f"{source.name} is a single GGUF file, so --quantization cannot be set.")
        return self._ensure_installed(source, quantization)

    def get_encoder_directory(self, name: str) -> Path:
        """Return the directory of the encoder with the path or Hub id `name`. It may not exist yet."""
        if (path := sources.find_local_path(name)) is not None:
            if not encoders.is_complete(path):
                raise ModelError(f"{path} is not an encoder directory with a config, tokenizer and weights.")
            return path
        if not sources.is_repo_id(name):
            model_files.check_accessible(name)
            raise ModelError(f"The encoder {name!r} is neither a directory nor OWNER/REPO on Hugging Face.")
        return encoders.get_install_dir(name, self._models_dir)

    def ensure_encoder(self, name: str) -> Path:
        """Return the encoder's directory, downloading the encoder if it is missing."""
        directory = self.get_encoder_directory(name)
        if not encoders.is_complete(directory):
            remedy = (
                f"On a connected machine, run `hf download {name} --local-dir DIR`, and copy the contents of "
                f"DIR into {directory}. Or run `localthought models pull --encoders` there with the same "
                f"settings, and copy the contents of its models directory into {self._models_dir}."
            )
            self._check_online(name, remedy)
            with lock_staging_dir(self._models_dir, f"encoder {name}", self._reporter) as staging_dir:
                if not encoders.is_complete(directory):
                    with self._open_repo(name, name, remedy) as repo:
                        encoders.download_encoder(repo, staging_dir, directory)
        return directory

    def list_models(self) -> list[ModelListing]:
        """Return the catalog's models and every other installed model."""
        best_source = None if self._settings.model else self._find_best_installed()
        default_name = best_source.name if best_source else self._settings.model
        rows = []
        for source in sources.list_sources(self._models_dir):
            name, entry, path = source.name, names.ENTRIES.get(source.name), source.find_installed_path()
            size = model_files.get_size_bytes(path) if path else entry.size_bytes if entry else None
            if size is not None:
                description = entry.description if entry else ""
                rows.append(ModelListing(name, bool(path), name == default_name, size, path, description))
        return rows

    def remove_model(self, name: str) -> list[Path]:
        """Delete a model and any partial download of it. Return the deleted paths."""
        source = sources.resolve_name(name, self._models_dir)
        files = [part for path in source.list_paths() for part in model_files.list_parts(path)]
        model_files.check_accessible(source.directory / source.file)
        files = [file for file in files if file.exists() or file.is_symlink()]
        for file in files:
            # Unlinking a symlink to a file is safe, but a symlinked parent can point to unrelated files.
            if not file.parent.resolve().is_relative_to(self._models_dir.resolve()):
                raise ModelError(f"Cannot delete {file}: it is outside models_dir ({self._models_dir}).")
        staging_dirs = list(filter(Path.exists, [get_staging_dir(self._models_dir, source.name)]))
        if not files and not staging_dirs:
            raise ModelError(f"{name} is not installed. `localthought models list` lists the models.")
        # Delete first: the lock file cannot be created on a full disk.
        for file in files:
            file.unlink(missing_ok=True)
        if staging_dirs:
            with lock_staging_dir(self._models_dir, source.name, self._reporter):
                pass  # Exiting the context deletes the directory.
        return files + staging_dirs

    def _resolve_name(self, name: str | None) -> ModelSource:
        name = name or self._settings.model or selection.recommend_entry().name
        if name in (self._settings.embedder, self._settings.reranker):
            raise encoders.NotAChatModelError(name)
        return sources.resolve_name(name, self._models_dir)

    def _find_best_installed(self) -> ModelSource | None:
        paths = {source: source.find_installed_path() for source in sources.list_sources(self._models_dir)}
        sizes = {source: model_files.get_size_bytes(path) for source, path in paths.items() if path}
        ranked_sources = selection.rank_sources(sizes)
        return next((source for source in ranked_sources if selection.can_fit_in_memory(sizes[source])), None)

    def _ensure_installed(self, source: ModelSource, quantization: str | None) -> LocalModel:
        path = source.find_installed_path(quantization) or self._install_model(source, quantization)
        model_files.validate_gguf(path)
        return LocalModel(source.name, path, names.infer_template_name(path.name))

    def _install_model(self, source: ModelSource, quantization: str | None) -> Path:
        if source.repo is None and source.checkpoint is None:
            return source.directory / source.file  # a part is missing, which the caller's check reports
        if source.repo:
            self._check_online(source.name, self._format_copy_instructions(source, quantization))
        with lock_staging_dir(self._models_dir, source.name, self._reporter) as staging_dir:
            if not (path := source.find_installed_path(quantization)):
                path = self._fetch_model(source, quantization, staging_dir)
            for other_path in source.list_paths():
                if other_path != path and other_path.exists():
                    other_path.unlink()
                    self._reporter.report_message(f"{path.name} replaces {other_path.name}.")
            return path

    def _fetch_model(self, source: ModelSource, quantization: str | None, staging_dir: Path) -> Path:
        if directory := source.checkpoint:
            self._reporter.report_message(f"Converting {directory} to GGUF, once, into {self._models_dir}.")
            return install.convert_directory(directory, source, quantization, staging_dir, self._reporter)
        assert source.repo
        remedy = self._format_copy_instructions(source, quantization)
        install_from_repo = install.convert_repo if source.is_converted else install.download_gguf
        with self._open_repo(source.repo, source.name, remedy, _format_alternatives(source)) as repo:
            return install_from_repo(repo, source, quantization, staging_dir, self._reporter)

    def _check_online(self, name: str, remedy: str) -> None:
        if self._settings.offline:
            raise ModelError(f"{name} is not installed, and offline mode forbids downloads. {remedy}")

    @contextmanager
    def _open_repo(self, repo_id: str, name: str, remedy: str, alternatives: str = "") -> Iterator[HubRepo]:
        self._reporter.report_message(f"Downloading {name} from Hugging Face, once, into {self._models_dir}.")
        try:
            with hub.open_repo(repo_id, self._reporter) as repo:
                yield repo
        except hub.HubUnreachableError as error:
            raise ModelError(f"{name} is not installed, and {error}.{alternatives} {remedy}") from error
        except hub.RepoUnavailableError as error:
            raise ModelError(f"{error}{alternatives}") from error

    def _format_copy_instructions(self, source: ModelSource, quantization: str | None) -> str:
        if names.ENTRIES.get(source.name) in names.TINY_ENTRIES:
            # By default, the connected machine would select the quantization for its own CPU.
            quantization = quantization or selection.select_tiny_model_quantization()
        option = f" --quantization {quantization}" if quantization else ""
        instructions = (
            f"On a connected machine, run `localthought models pull {source.name}{option}`, and copy the "
            f"contents of its models directory (see `localthought models list`) into {self._models_dir}."
        )
        if source.is_converted:
            return instructions
        file = source.format_file_name(quantization or names.LARGE_MODEL_QUANTIZATION)
        parts_hint = ", with its other parts beside it" if len(model_files.list_parts(Path(file))) > 1 else ""
        url = f"https://huggingface.co/{source.repo}/resolve/main/{file}"
        return f"{instructions} For the model alone, save {url} as {source.directory / file}{parts_hint}."


def _format_alternatives(failed_source: ModelSource) -> str:
    """List the other first-party catalog models, which a mirror that blocks GGUF repositories may serve."""
    if is_offline_mode():
        return ""
    alternatives = ", ".join(
        f"{entry.name} ({entry.checkpoint_gigabytes:.1f} GB)"
        for entry in names.ENTRIES.values()
        if entry.file is None and entry.name != failed_source.name
    )
    return (
        " These models come from their makers' own repositories, and may still be downloadable: "
        f"{alternatives}. Pass one to `localthought models pull` or to --model."
    )
