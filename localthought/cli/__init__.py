"""The `localthought` command. Subcommand NAME is the `command` attribute of the module `cli.NAME`."""

import importlib
from typing import Any

import click

from localthought.cli.terminal import handle_cli_errors
lazy from localthought.cli.completion import enable_name_completion

# Defined here, so that --help imports no subcommand module.
_COMMAND_SUMMARIES = {
    "ask": "Answer a question from your documents.",
    "chat": "Talk about your documents.",
    "index": "Add files and directories to a library, or update it.",
    "search": "Find the passages of a library that best match a query.",
    "serve": "Serve a local page and an OpenAI-compatible API.",
    "eval": "Compare methods on a data set, or on your own questions.",
    "library": "List, inspect and erase libraries.",
    "models": "List, fetch and delete models.",
    "doctor": "Check this machine, its models and its libraries.",
}


class _LazyCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMAND_SUMMARIES)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMAND_SUMMARIES.items()))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMAND_SUMMARIES:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        if ctx.resilient_parsing:  # True during shell completion.
            enable_name_completion(command)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with handle_cli_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with handle_cli_errors():
            return super().invoke(ctx)


@click.group(cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="localthought")
def main() -> None:
    """Reason over private documents on your own machine."""
