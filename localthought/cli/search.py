"""`localthought search`"""

import textwrap
from contextlib import closing
from itertools import batched
from pathlib import Path

import click

from localthought.cli import inputs, options
from localthought.cli.terminal import TerminalReporter, print_json, print_message, print_result
from localthought.library.types import DEFAULT_SEARCH_TOP_K, Hit
lazy from localthought.client.server_client import DelegatedLibrary, connect_delegated_library
lazy from localthought.library import Library
lazy from localthought.pipeline.resources import open_library
lazy from localthought.settings import Settings

_QUERY_BATCH_SIZE = 16


@click.command("search")
@click.argument("query", required=False)
@click.option("--library", metavar="NAME", help="The library to search.  [default: default]")
@click.option(
    "--top-k", type=int, metavar="K", help=f"Number of passages.  [default: {DEFAULT_SEARCH_TOP_K}]"
)
@click.option("--in", "within", metavar="GLOB", multiple=True, help="Search only the files that match.")
@inputs.batch_option
@click.option("--offline", is_flag=True, default=None, help="Never download a model.")
@options.standalone_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each query.")
def command(
    query: str | None, within: tuple[str, ...], batch: Path | None, as_json: bool, **params: object
) -> None:
    """Find the passages of a library that best match QUERY."""
    texts = inputs.read_entries(query, batch, "query")
    settings = Settings.load(**params)
    top_k = settings.top_k or DEFAULT_SEARCH_TOP_K
    with closing(_open_local_or_delegated(settings, texts, top_k, within)) as library:
        for queries in batched(texts, _QUERY_BATCH_SIZE, strict=False):
            for outcome in library.select_and_search(queries, top_k, within):
                if as_json:
                    print_json(outcome.to_json())
                    continue
                if query is None:
                    print_result(f"{outcome.query}\n", style="bold underline")
                if outcome.selection:
                    print_result(f"{outcome.selection.format_summary()}\n")
                _print_hits(outcome.hits)


def _open_local_or_delegated(
    settings: Settings, texts: list[str], top_k: int, within: tuple[str, ...]
) -> Library | DelegatedLibrary:
    reporter = TerminalReporter()
    if delegated := connect_delegated_library(settings, texts, top_k, within, reporter):
        options.print_delegation_notice(delegated.connection.record.url)
        return delegated
    return open_library(settings, reporter)


def _print_hits(hits: list[Hit]) -> None:
    if not hits:
        print_message("No passages found.")
    for rank, hit in enumerate(hits, 1):
        page = f", page {hit.page}" if hit.page else ""
        print_result(f"{rank}. {hit.path}{page}{hit.format_mail_suffix()}", style="bold", end="")
        print_result(f"  (score {hit.score:.1f})", style="dim")
        if hit.heading:
            print_result(f"   {hit.heading}", style="cyan")
        print_result(textwrap.indent(hit.text, "   "), end="\n\n")
