from pathlib import Path

import click

from rungkit.commands._options import kit_argument, max_cost_option, start_painter


@click.command()
@kit_argument
@click.option(
    "-o", "--output", required=True, type=click.Path(file_okay=False, path_type=Path), help="Folder to write."
)
@max_cost_option
@click.option("--allow", multiple=True, metavar="TEXT", help="Publish this text although it looks private.")
def command(kit: Path, output: Path, max_cost_pct: float | None, allow: tuple[str, ...]) -> None:
    """Render one kit's complete page, with its data and its zip."""
    start_painter()
    from rungkit.generator.site.output import write_out
    from rungkit.generator.site.shelf import build_report

    write_out(build_report(kit, max_cost_pct, list(allow)).files, output)
    click.echo(f"Wrote {output / 'index.html'}")
