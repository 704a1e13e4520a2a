"""`localthought models`: list, fetch and delete models."""

from dataclasses import asdict

import click
lazy from rich import filesize

from localthought.catalog import QUANTIZATIONS
from localthought.cli.terminal import TerminalReporter, print_json, print_result
lazy from localthought.catalog import Catalog
lazy from localthought.engine.weights import read_model_dimensions
lazy from localthought.pipeline.resources import fetch_encoders
lazy from localthought.settings import Settings


@click.group("models")
def command() -> None:
    """List, fetch and delete models."""


@command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def list_models(as_json: bool) -> None:
    """Show the installed models, and those in the catalog."""
    settings = Settings.load()
    models = Catalog(settings).list_models()
    if as_json:
        print_json({"folder": settings.models_dir, "models": [asdict(model) for model in models]})
        return
    name_width = max(len(model.name) for model in models)
    for model in models:
        state = "installed" if model.installed else ""
        default_marker = "*" if model.default else " "
        size = filesize.decimal(model.size)
        row = f"{default_marker} {model.name:<{name_width}}  {size:>8}  {state:<9}  {model.about}"
        print_result(row.rstrip(), style="bold" if model.installed else None)
    if any(model.default for model in models):
        print_result("\n* is used when no model is named.", end="")
    print_result(f"\nModels directory: {settings.models_dir}")


@command.command("pull")
@click.argument("name", required=False)
@click.option(
    "--quantization",
    type=click.Choice(QUANTIZATIONS, case_sensitive=False),
    metavar="KIND",
    help=f"One of {', '.join(QUANTIZATIONS)}; it replaces any other that is installed. "
    "Default: Q4_K_M from 3 billion parameters on, else Q8_0 or, where that is faster, BF16.",
)
@click.option("--encoders", "only_encoders", is_flag=True, help="Fetch only the embedder and the reranker.")
@click.option("--offline", is_flag=True, default=None, help="Never download; report what is missing instead.")
def pull_model(name: str | None, quantization: str | None, only_encoders: bool, offline: bool | None) -> None:
    """Fetch a model and the encoders that `ask` needs.

    NAME is one from `models list`, OWNER/REPO:FILE.gguf or OWNER/REPO on Hugging Face, or a local GGUF file
    or a directory with a Llama or SmolLM3 checkpoint. The default is the configured model, else the one
    recommended for this hardware.
    """
    if only_encoders and (name or quantization):
        raise click.UsageError("--encoders fetches no language model, so it takes no NAME or --quantization.")
    settings, reporter = Settings.load(offline=offline), TerminalReporter()
    if only_encoders:
        fetch_encoders(settings, reporter)
        print_result(f"{settings.embedder} and {settings.reranker} are ready.")
        return
    model = Catalog(settings, reporter).pull_model(name, quantization)
    read_model_dimensions(model.path)  # Detects a manually copied file that is truncated.
    fetch_encoders(settings, reporter)
    print_result(f"{model.name} is ready: {model.path}")


@command.command("remove")
@click.argument("name")
def remove_model(name: str) -> None:
    """Delete a model, or an unfinished download, from the models directory."""
    for path in Catalog(Settings.load(), TerminalReporter()).remove_model(name):
        print_result(f"Deleted {path}")
