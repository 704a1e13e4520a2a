"""Generates docs/commands.md from each command's --help."""

from collections.abc import Iterator
from pathlib import Path

import click

from localthought.cli import main

OUTPUT_PATH = Path(__file__).resolve().parents[1] / "docs" / "commands.md"

_LINE_WIDTH = 110
_PREAMBLE = """\
# Commands

`python scripts/command_reference.py` writes this page from `--help`. Most flags are also
[settings](usage.md#settings).
"""


def render_reference() -> str:
    root = click.Context(main, info_name="localthought", terminal_width=_LINE_WIDTH, **main.context_settings)
    return "\n".join([_PREAMBLE, *_render_sections(root)])


def _render_sections(context: click.Context) -> Iterator[str]:
    command = context.command
    # A group's help only lists the sections that follow it.
    if not (context.parent and isinstance(command, click.Group)):
        heading = context.command_path.removeprefix("localthought ")
        yield f"## {heading}\n\n```text\n{context.get_help()}\n```\n"
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from _render_sections(click.Context(command.get_command(context, name), context, name))


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_reference(), encoding="utf-8", newline="\n")
