"""What several commands share."""

from pathlib import Path

import click


def _percent(text: str) -> float:
    if not 0 <= (percent := float(str(text).rstrip("% "))) <= 100:
        raise ValueError("it must lie between 0 and 100.")
    return percent


FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
kit_argument = click.argument("kit", type=FOLDER)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON value and nothing else.")
max_cost_option = click.option(
    "--max-cost",
    "max_cost_pct",
    type=_percent,
    metavar="PERCENT",
    help="The most that a recommended limit may cost.  [default: the plan's, or 2]",
)


def echo_json(value: object) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(value), indent=1))


site_argument = click.argument(
    "folder", metavar="[DIR]", type=click.Path(file_okay=False, path_type=Path), default="site"
)


def start_painter() -> None:
    """Before the slow imports, so that the two overlap."""
    from rungkit.generator.charts import painter

    painter.start()
