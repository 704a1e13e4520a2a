"""`localthought doctor`"""

import click

from localthought.cli.terminal import print_json, print_result
lazy from localthought.doctor import run_checks
lazy from localthought.doctor.report import CheckStatus

_STYLES = {"ok": "green", "note": "dim", "warning": "yellow", "error": "bold red"}
_INDENT = " " * 11


@click.command("doctor")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(as_json: bool) -> None:
    """Check the installation, and print a fix for each problem.

    It changes nothing and uses no network. The exit status is 1 only if `ask` could not work.
    """
    report = run_checks()
    if as_json:
        print_json(report.to_json())
    else:
        for topic, results in report.results_by_topic.items():
            print_result(topic.capitalize(), style="bold")
            for result in results:
                print_result(f"  {result.status}".ljust(len(_INDENT)), style=_STYLES[result.status], end="")
                print_result(result.text.replace("\n", f"\n{_INDENT}"))
                if result.fix:
                    print_result(f"{_INDENT}Fix: {result.fix}", style="cyan")
        verdict = "`ask` can work." if report.can_ask else "`ask` cannot work."
        error_count, warning_count = map(report.count_status, (CheckStatus.ERROR, CheckStatus.WARNING))
        print_result(f"\n{verdict} Errors: {error_count}. Warnings: {warning_count}.", style="bold")
    if not report.can_ask:
        click.get_current_context().exit(1)
