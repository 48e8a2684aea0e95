from pathlib import Path

import click

from rungkit.commands._options import echo_json, json_option, kit_argument


@click.command()
@kit_argument
@json_option
def command(kit: Path, as_json: bool) -> None:
    """Validate a kit, and say what its rows show about its conditions.

    Every error is listed with its file, line and remedy, and makes the exit status 1. A kit without errors gets
    its findings: warnings and notes, worst first.
    """
    from rungkit.generator.checking import check_kit

    result = check_kit(kit)
    if as_json:
        echo_json(result.problems())
    else:
        click.echo(result.text())
    raise SystemExit(1 if result.errors else 0)
