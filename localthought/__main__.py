"""Entry point of the `localthought` process."""

import sys

lazy from localthought import cli
lazy from localthought.cli.terminal import install_unraisable_hook


def main() -> None:
    try:
        install_unraisable_hook()
        cli.main()
    except KeyboardInterrupt:  # Raised during start-up, before handle_cli_errors is active.
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    main()
