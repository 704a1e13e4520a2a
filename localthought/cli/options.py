"""Options shared by several commands. Most are named after a setting, and are None unless passed."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from localthought.cli.terminal import print_message


class VariadicDocsCommand(click.Command):
    """Expands `--docs a b` to `--docs a --docs b`, so that the shell glob in `--docs *.pdf` works."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        expanded_args: list[str] = []
        for argument in args:
            if expanded_args[-2:-1] == ["--docs"] and argument and Path(argument).exists():
                expanded_args.append("--docs")
            expanded_args.append(argument)
        return super().parse_args(ctx, expanded_args)


def _combine_options[F: Callable[..., Any]](*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply_options(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return apply_options


def _make_int_option[F: Callable[..., Any]](flag: str, metavar: str, help: str) -> Callable[[F], F]:
    return click.option(flag, type=int, metavar=metavar, help=help)


def _make_bool_option[F: Callable[..., Any]](name: str, help: str) -> Callable[[F], F]:
    return click.option(f"--{name}/--no-{name}", default=None, help=help)


method_option = click.option(
    "--method",
    metavar="NAME|FILE.py",
    help="ratt (the default), thot, rag, compress, cot, cot-sc, tot, rat, io, or a custom method's file.",
)

library_options = _combine_options(
    click.option("--library", metavar="NAME", help="The library to search."),
    click.option(
        "--docs",
        multiple=True,
        metavar="PATH...",
        type=click.Path(exists=True, path_type=Path),
        help="Directories or files to index and search, instead of a library.",
    ),
)

reasoning_options = _combine_options(
    _make_bool_option("all", "Read every passage of the chosen files, not only the best."),
    _make_bool_option("abstain", "Decline to answer if the documents lack the answer.  [default: abstain]"),
    _make_bool_option("short", "Answer with a phrase."),
    _make_int_option("--top-k", "K", "Passages for each search and the answer.  [default: 4]"),
    _make_int_option("--branches", "M", "Thoughts in each round.  [default: 4]"),
    _make_int_option("--rounds", "T", "Maximum number of rounds.  [default: 3]"),
    _make_int_option("--beam", "B", "Thoughts that tot keeps at each depth.  [default: 2]"),
    _make_int_option("--broad-rounds", "N", "The first N rounds search for background."),
    _make_int_option("--detailed-rounds", "N", "The last N rounds search for exact details."),
    _make_bool_option("exhaustive", "Run every step for every branch and round."),
    click.option("--reading", metavar="plain|thot", help="How RATT reads its passages.  [default: plain]"),
    click.option("--without", metavar="STEP,...", help="Steps of RATT to disable."),
    click.option("--trigger", metavar="TEXT", help="The sentence that starts Thread of Thought's analysis."),
    click.option("--prompts", metavar="FILE.toml", help="Prompts that replace the built-in ones."),
    click.option(
        "--temperature",
        type=float,
        metavar="X",
        help="Sampling temperature of the final answer.  [default: 0]",
    ),
    _make_int_option("--seed", "N", "The same seed gives the same answer.  [default: 0]"),
)

runtime_options = _combine_options(
    click.option(
        "--server", metavar="URL", help="Run the model on an OpenAI-compatible server: http://HOST:PORT/v1."
    ),
    click.option("--template", metavar="NAME|PATH", help="chatml, llama2, vicuna or a Jinja file."),
    _make_int_option("--context-size", "TOKENS", "Maximum length of a prompt plus its reply."),
    _make_int_option("--pool-size", "TOKENS", "Size of the KV cache that all branches share."),
    _make_int_option("--gpu-layers", "N", "Layers on the GPU; 0 for none."),
    _make_int_option("--threads", "N", "CPU threads for the model."),
    click.option("--offline", is_flag=True, default=None, help="Never download."),
)

model_options = _combine_options(
    click.option(
        "--model",
        metavar="NAME|PATH",
        help="A catalog name, a GGUF file, repo:file on Hugging Face, or a model of the --server.",
    ),
    runtime_options,
)

question_options = _combine_options(
    method_option,
    library_options,
    click.option("--in", "within", multiple=True, metavar="GLOB", help="Search only the files that match."),
    click.option(
        "--context",
        metavar="FILE|-",
        type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path),
        help="Read all of this file, or of standard input, and keep no index of it.",
    ),
    reasoning_options,
    model_options,
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each question."),
    click.option(
        "--trace",
        metavar="FILE.html",
        type=click.Path(readable=False, path_type=Path),
        help="Write an HTML page with the tree and the sources.",
    ),
)

standalone_option = click.option(
    "--standalone", is_flag=True, default=None, help="Do not use a running `localthought serve`."
)


def print_delegation_notice(url: str, model_name: str | None = None) -> None:
    model_clause = f" with the model {model_name}" if model_name else ""
    print_message(f"Using the server at {url}{model_clause}; --standalone bypasses it.", style="dim")
