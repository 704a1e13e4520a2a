"""Checks the language models and encoders: installation, integrity, chat template and memory requirement."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from rich.filesize import decimal

from localthought.catalog import Catalog, encoders, model_files, selection, sources
from localthought.catalog.names import ENTRIES, QUANTIZATIONS, ModelEntry, infer_template_name
from localthought.catalog.sources import ModelSource
from localthought.client import server_client
from localthought.client.discovery import ServerRecord
from localthought.doctor import fixes
from localthought.doctor.directories import find_write_problem
from localthought.doctor.probes import LlamaBuildInfo, ModelHeader, probe_model_header
from localthought.doctor.report import CheckResult, CheckStatus, make_note, make_ok_result, make_problem
from localthought.engine import memory_plan
from localthought.engine.chat_template import ChatTemplate, load_template_source
from localthought.engine.memory_plan import EngineOptions, MemoryPlan, ModelDimensions
from localthought.engine.weights import UnsupportedModelError
from localthought.errors import LocalthoughtError, ModelError
from localthought.library import is_cross_encoder
from localthought.pipeline.resources import get_engine_options
from localthought.settings import Settings
from localthought.system import hardware

_BYTES_PER_KV_ELEMENT = 4  # A 16-bit key and a 16-bit value.
_HUB_OFFLINE_VARIABLE = "HF_HUB_OFFLINE"


@dataclass(frozen=True)
class ModelAssessment:
    source: ModelSource
    path: Path | None = None
    """None unless the model is installed."""
    header: ModelHeader | None = None
    """None if the file is invalid, or the model is neither installed nor in the catalog."""
    file_error: ModelError | None = None
    memory_plan: MemoryPlan | None = None
    branch_count: int = 0
    memory_error: ModelError | None = None

    @property
    def size_bytes(self) -> int:
        """The size on disk, or the catalog's estimate if the model is not installed. Requires `header`."""
        assert self.header
        return model_files.get_size_bytes(self.path) if self.path else self.header.dimensions.weight_bytes


def check_models(settings: Settings, build: LlamaBuildInfo | ModelError) -> Iterator[CheckResult]:
    if isinstance(build, ModelError):
        yield make_note("Skipped, because llama.cpp failed to load.")
    else:
        yield from _ModelChecker(settings, build).check_all()


class _ModelChecker:
    def __init__(self, settings: Settings, build: LlamaBuildInfo) -> None:
        self._settings, self._options = settings, get_engine_options(settings)
        self._free_bytes = hardware.get_free_memory(), sum(gpu.free_bytes for gpu in build.gpus)
        with ThreadPoolExecutor(hardware.count_usable_cores()) as pool:
            models = pool.map(_inspect_model, sources.list_sources(settings.models_dir))
            self._models = {model.source: self._assess_memory(model, self._options) for model in models}

    def check_all(self) -> Iterator[CheckResult]:
        settings, unused = self._settings, dict(self._models)
        try:
            if server := _find_running_server(settings):
                yield _describe_server(server)
                unused = {source: model for source, model in unused.items() if not _is_served(model, server)}
            elif not settings.server:
                source = Catalog(settings).resolve_source()
                model = unused.pop(source, None) or self._assess_memory(_inspect_model(source), self._options)
                yield from self._check_active_model(model)
        except LocalthoughtError as error:
            yield make_problem(error, self._suggest_other_model(), is_fatal=True)
        yield from map(self._check_unused_model, sorted(unused.values(), key=lambda model: not model.path))

    def _assess_memory(self, model: ModelAssessment, options: EngineOptions) -> ModelAssessment:
        if not (header := model.header):
            return model
        try:
            plan = memory_plan.plan_memory(header.dimensions, options, *self._free_bytes)
        except ModelError as error:
            return replace(model, memory_error=error)
        branch_count = memory_plan.get_max_concurrent_branches(header.dimensions, options, *self._free_bytes)
        branch_count = min(branch_count, header.max_branches)
        return replace(model, memory_plan=plan, branch_count=branch_count, memory_error=None)

    def _check_active_model(self, model: ModelAssessment) -> Iterator[CheckResult]:
        name, facts = model.source.name, _collect_facts(model) | {"in_use": True}
        if model.file_error:
            fix = self._suggest_file_repair(model) or self._suggest_other_model()
            yield CheckResult(CheckStatus.ERROR, f"`ask` would use {name}. {model.file_error}", fix, facts)
        elif model.memory_error:
            fix = self._suggest_memory_reduction(model)
            yield CheckResult(CheckStatus.ERROR, f"`ask` would use {name}. {model.memory_error}", fix, facts)
        else:
            text = f"`ask` uses {name} ({_format_size(model)}), which {_describe_memory_plan(model)}."
            yield make_ok_result(text, **facts)
            yield self._check_template(model.path, model) if model.path else self._check_download(model)

    def _check_download(self, model: ModelAssessment) -> CheckResult:
        source, settings = model.source, self._settings
        if source.checkpoint:
            return make_note(f"Its first use will convert {source.checkpoint} to GGUF.")
        size_bytes = _estimate_disk_bytes(source.name) if model.header else 0
        fix = _format_pull_command(settings, source.name, size_bytes=size_bytes)
        return _report_missing_model(settings, source.name, fix, is_required=True, size_bytes=size_bytes)

    def _check_template(self, path: Path, model: ModelAssessment) -> CheckResult:
        name = self._settings.template or infer_template_name(path.name)
        embedded_template = model.header.chat_template if model.header else None
        try:
            ChatTemplate(load_template_source(name, embedded_template, path), "", "")
        except (LocalthoughtError, OSError) as error:
            if self._settings.template:
                return make_problem(error, fixes.reset_setting("template"), is_fatal=True)
            text = f"{error} The fix sets the most common template. Check it against the model card."
            return make_problem(text, fixes.export_setting("template", "chatml"), is_fatal=True)
        origin = "from the settings" if self._settings.template else "inferred from the model name"
        description = f"{name}, {origin}" if name else "embedded in the GGUF file"
        return make_ok_result(f"Chat template: {description}.", template=name)

    def _check_unused_model(self, model: ModelAssessment) -> CheckResult:
        if model.file_error:
            fix = self._suggest_file_repair(model) or _format_remove_command(model)
            return CheckResult(CheckStatus.WARNING, str(model.file_error), fix, _collect_facts(model))
        state = "installed" if model.path else ""
        row = f"{model.source.name:<13} {_format_size(model):>8}  {state:<9}  {_describe_memory_plan(model)}"
        return (make_note if model.memory_error else make_ok_result)(row, **_collect_facts(model))

    def _suggest_file_repair(self, model: ModelAssessment) -> str | None:
        """The fix deletes only a model that can be downloaded or converted again."""
        source = model.source
        if model.path and model.path.is_file() and not os.access(model.path, os.R_OK):
            return fixes.format_command("chmod", "u+r", model.path)
        if isinstance(model.file_error, UnsupportedModelError) or not (source.repo or source.checkpoint):
            return None
        kinds = [
            kind for kind in QUANTIZATIONS if source.is_quantizable and source.get_path(kind) == model.path
        ]
        arguments = [str(source.checkpoint or source.name), *(f"--quantization={kind}" for kind in kinds)]
        pull_command = _format_pull_command(self._settings, *arguments)
        return fixes.join_commands(_format_remove_command(model), pull_command)

    def _suggest_memory_reduction(self, model: ModelAssessment) -> str | None:
        if not self._assess_memory(model, EngineOptions()).memory_plan:
            return self._suggest_other_model()
        memory_settings = ("pool_size", "context_size", "gpu_layers")
        overridden = [name for name in memory_settings if getattr(self._settings, name) is not None]
        return fixes.join_commands(*map(fixes.reset_setting, overridden))

    def _suggest_other_model(self) -> str | None:
        """Select the best model that fits in memory, preferring an installed one. None if no model fits."""
        usable = [model for model in self._models.values() if model.memory_plan]
        installed_sizes = {model.source: model.size_bytes for model in usable if model.path}
        if ranked := selection.rank_sources(installed_sizes):
            return fixes.export_setting("model", ranked[0].name)
        if not (names := [model.source.name for model in usable if model.source.name in ENTRIES]):
            return None
        name = recommended if (recommended := selection.recommend_entry().name) in names else names[-1]
        pull_command = _format_pull_command(self._settings, name, size_bytes=_estimate_disk_bytes(name))
        return fixes.join_commands(pull_command, fixes.export_setting("model", name))


def _inspect_model(source: ModelSource) -> ModelAssessment:
    path = source.find_installed_path()
    if path is None and (source.repo or source.checkpoint):
        entry = ENTRIES.get(source.name) if source.repo else None
        return ModelAssessment(source, header=estimate_header(entry) if entry else None)
    path = path or source.directory / source.file
    try:
        model_files.validate_gguf(path)
        return ModelAssessment(source, path, probe_model_header(path))
    except ModelError as error:
        return ModelAssessment(source, path, file_error=error)


def estimate_header(entry: ModelEntry) -> ModelHeader:
    shape = entry.kv_shape
    cell_bytes = shape.layer_count * shape.kv_width * _BYTES_PER_KV_ELEMENT
    dimensions = ModelDimensions(shape.layer_count, entry.size_bytes, cell_bytes, 0, shape.context_length)
    return ModelHeader(dimensions, chat_template=None)


def _estimate_disk_bytes(entry_name: str) -> int:
    """During a conversion, the checkpoint, an unquantized GGUF and the result exist at the same time."""
    entry = ENTRIES[entry_name]
    return round(entry.checkpoint_gigabytes * 2e9) + entry.size_bytes


def _find_running_server(settings: Settings) -> ServerRecord | None:
    """Return the server that `ask` would delegate to. Its model is loaded, so it needs no more memory."""
    for server in server_client.list_candidate_servers(settings):
        if not server_client.find_incompatible_setting(settings, server):
            return server
    return None


def _is_served(model: ModelAssessment, server: ServerRecord) -> bool:
    return bool(model.path and server.model_file and str(model.path.resolve()) == server.model_file["path"])


def _describe_server(server: ServerRecord) -> CheckResult:
    assert server.model_file
    name, configured = server.model_file["name"], server.settings["template"]
    template = configured["path"] if isinstance(configured, dict) else configured or infer_template_name(name)
    text = f"`ask` uses {name}, loaded by the server at {server.url}."
    text += f" Chat template: {template or 'embedded in the GGUF file'}."
    return make_ok_result(text, server=server.url, template=template)


def _format_size(model: ModelAssessment) -> str:
    return decimal(model.size_bytes) if model.header else "size unknown"


def _describe_memory_plan(model: ModelAssessment) -> str:
    if not model.header:
        return "cannot be assessed until it is installed"
    if not (plan := model.memory_plan):
        return "does not fit"
    layer_count = model.header.dimensions.layer_count + 1
    partial_offload = f" with {plan.gpu_layers} of {layer_count} layers on the GPU"
    offload = {0: "", layer_count: " on the GPU"}.get(plan.gpu_layers, partial_offload)
    branches = f"{model.branch_count} branch{'es' * (model.branch_count > 1)}"
    return f"fits{offload}: {branches}, context {plan.context_size:,}"


def _collect_facts(model: ModelAssessment) -> dict[str, object]:
    return {
        "model": model.source.name,
        "path": model.path,
        "in_use": False,
        "fits": bool(model.memory_plan) if model.header else None,
        "branches": model.branch_count,
        "gpu_layers": model.memory_plan and model.memory_plan.gpu_layers,
        "context_size": model.memory_plan and model.memory_plan.context_size,
    }


def check_encoders(settings: Settings, *, has_library: bool) -> Iterator[CheckResult]:
    # A library is searched with the embedder that indexed it, which check_libraries covers.
    for setting, is_required in ("embedder", False), ("reranker", has_library):
        name, reset_command = getattr(settings, setting), fixes.reset_setting(setting)
        if problem := find_encoder_problem(settings, setting, name, reset_command, is_required=is_required):
            yield problem
        elif is_cross_encoder(Catalog(settings).get_encoder_directory(name)) != (setting == "reranker"):
            text = f"The setting `{setting}` is {name}, which is the wrong type of encoder."
            yield make_problem(text, reset_command, is_fatal=is_required)
        else:
            yield make_ok_result(f"The {setting} {name} is installed.", **{setting: name})


def find_encoder_problem(
    settings: Settings, setting: str, name: str, fallback_fix: str, *, is_required: bool
) -> CheckResult | None:
    """`fallback_fix` applies to an encoder that cannot be downloaded."""
    variables = {} if name == getattr(settings, setting) else {fixes.get_variable_name(setting): name}
    fix = _format_pull_command(settings, "--encoders", size_bytes=0, **variables)
    directory: Path | None = None
    try:
        directory = Catalog(settings).get_encoder_directory(name)
        if not encoders.is_complete(directory):
            return _report_missing_model(settings, f"The {setting} {name}", fix, is_required=is_required)
        encoders.validate_files(directory)
    except ModelError as error:
        was_downloaded = directory and not sources.find_local_path(name)
        reinstall = fixes.join_commands(fixes.format_command("rm", "-r", directory), fix)
        return make_problem(error, reinstall if was_downloaded else fallback_fix, is_fatal=is_required)
    return None


def _format_remove_command(model: ModelAssessment) -> str:
    name = model.source.checkpoint or model.source.name
    return fixes.format_command("localthought", "models", "remove", name)


def _format_pull_command(settings: Settings, *arguments: str, size_bytes: int = 0, **variables: str) -> str:
    """Return `models pull`, with offline mode disabled and after any fix that the models directory needs."""
    problem = find_write_problem(settings, "models_dir", size_bytes)
    command = fixes.format_command("localthought", "models", "pull", *arguments)
    variables = dict.fromkeys(_list_offline_variables(settings), "0") | variables
    return fixes.join_commands(problem.fix if problem else None, fixes.prefix_variables(command, **variables))


def _report_missing_model(
    settings: Settings, label: str, fix: str, *, is_required: bool, size_bytes: int = 0
) -> CheckResult:
    """A missing model is fatal only if `ask` requires it and cannot download it."""
    if problem := find_write_problem(settings, "models_dir", size_bytes):
        reason = f"the models directory {problem.reason}"
    elif _list_offline_variables(settings):
        reason = (
            "offline mode forbids downloads. Without a network, run the fix on a connected machine, and "
            f"copy the contents of its models directory into {settings.models_dir}"
        )
    else:
        return make_problem(f"{label} is not installed, so its first use will download it.", fix)
    return make_problem(f"{label} is not installed, and {reason}.", fix, is_fatal=is_required)


def _list_offline_variables(settings: Settings) -> list[str]:
    """Return the variables that must be set to 0 to allow a download."""
    is_hub_offline = os.environ.get(_HUB_OFFLINE_VARIABLE, "").lower() in ("1", "on", "yes", "true")
    return ["LOCALTHOUGHT_OFFLINE"] * settings.offline + [_HUB_OFFLINE_VARIABLE] * is_hub_offline
