from pathlib import Path

import click

from rungkit.commands._options import site_argument, start_painter


@click.command()
@site_argument
@click.option("-o", "--output", type=click.Path(file_okay=False, path_type=Path), help="[default: DIR/public]")
def command(folder: Path, output: Path | None) -> None:
    """Build every page in DIR (default: site), a report for each kit that no page names, an index and a feed.

    A build that fails leaves the earlier one as it was.
    """
    start_painter()
    from rungkit.generator.site.output import write_out
    from rungkit.generator.site.shelf import Shelf

    output = output or folder / "public"
    site = Shelf(folder).build()
    for path, record in site.records.items():
        staged = path.with_name(f".{path.name}")
        staged.write_bytes(record)
        staged.replace(path)
        click.echo(f"Recorded the published figures in {path}: commit it.")
    write_out(site.files, output)
    for page in site.pages:
        click.echo(f"Wrote {output / page.name / 'index.html'}")
    click.echo(f"Wrote {output / 'index.html'}")
