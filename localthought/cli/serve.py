"""`localthought serve`"""

import signal
import sys
from typing import Any

import click

from localthought.cli import options
from localthought.cli.terminal import TerminalReporter, print_message, print_result
lazy from localthought.reasoner import Reasoner
lazy from localthought.server import require_extra
lazy from localthought.server.lifecycle import create_listener, run_server
lazy from localthought.server.middleware import AccessPolicy
lazy from localthought.server.reporters import ServerReporter


@click.command("serve", cls=options.VariadicDocsCommand)
@click.option("--host", default="127.0.0.1", metavar="H", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    default=8765,
    type=click.IntRange(0, 65535),
    metavar="P",
    help="0 selects a free port.  [default: 8765]",
)
@click.option(
    "--token",
    envvar="LOCALTHOUGHT_TOKEN",
    metavar="T",
    help="The access token for requests.  [default: LOCALTHOUGHT_TOKEN, or a new random one]",
)
@click.option("--allow-host", multiple=True, metavar="NAME", help="Another host name to accept in requests.")
@options.method_option
@options.library_options
@options.reasoning_options
@options.model_options
def command(host: str, port: int, token: str | None, allow_host: tuple[str, ...], **settings: Any) -> None:
    """Serve a page and an OpenAI-compatible API. The flags of `ask` set the defaults for each request."""
    require_extra()
    # Bind first, so that a port conflict is reported before the slow model load.
    with create_listener(host or "127.0.0.1", port) as listener:
        access = AccessPolicy(listener.getsockname()[0], token, [host, *allow_host])
        if not access.is_loopback:
            print_message(
                f"Listening on {host}, so other machines can connect. Nothing is encrypted: whoever can read "
                "the traffic gets the token, and with it every library. An SSH tunnel avoids that.",
                style="yellow",
            )
        with (
            Reasoner(reporter=ServerReporter(TerminalReporter()), **settings) as reasoner,
            run_server(reasoner, listener, access) as server,
        ):
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            library = reasoner.libraries.resolve_name()
            library_label = f"the library {library!r}" if library else "no default library"
            print_message(f"Serving {reasoner.model_name} with {library_label}. Ctrl-C stops it.")
            if not library:
                print_message(
                    "Chat clients get answers from the model's memory, unless they name a library as in "
                    "ratt@NAME. --library NAME sets a default.",
                    style="yellow",
                )
            print_message(f"Chat clients use {server.url}/v1, with the token as the API key. The page is at")
            print_result(server.page_url)
            server.wait_for_exit()
