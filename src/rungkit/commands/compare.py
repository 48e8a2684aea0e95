from pathlib import Path

import click

from rungkit.commands._options import FOLDER, echo_json, json_option


@click.command()
@click.argument("kit_a", type=FOLDER)
@click.argument("kit_b", type=FOLDER)
@json_option
def command(kit_a: Path, kit_b: Path, as_json: bool) -> None:
    """Say what changed between two sittings, and whether the clock can explain it."""
    from rungkit.generator.book import Book
    from rungkit.generator.comparing import Comparison
    from rungkit.generator.reading.loading import open_kit

    comparison = Comparison(Book(open_kit(kit_a)), Book(open_kit(kit_b)))
    if as_json:
        echo_json(comparison.as_json())
    else:
        from rungkit.generator.terminal import print_comparison

        print_comparison(comparison)
