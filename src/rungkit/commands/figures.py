from pathlib import Path

import click

from rungkit.commands._options import echo_json, json_option, kit_argument, max_cost_option


@click.command()
@kit_argument
@json_option
@max_cost_option
def command(kit: Path, as_json: bool, max_cost_pct: float | None) -> None:
    """List every figure of a kit, by the id that a page uses."""
    from rungkit.generator.book import Book
    from rungkit.generator.figure import Shown
    from rungkit.generator.reading.loading import open_kit
    from rungkit.text import printable

    book = Book(open_kit(kit).allowing_cost(max_cost_pct))
    if as_json:
        echo_json({id: figure.as_json() | {"origin": book.kit.info.origin} for id, figure in book.figures.items()})
        return
    width = max(map(len, book.figures))
    lines = ["SIMULATED: these figures come from a model, not from a card."] * book.kit.simulated
    for id, figure in book.figures.items():
        interval = f"  {figure.verdict}, interval {Shown(figure, part='interval').text}" if figure.bounds else ""
        lines.append(f"{id:{width}}  {figure.text}{interval}")
    click.echo(printable("\n".join(lines)))
