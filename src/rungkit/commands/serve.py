from pathlib import Path

import click

from rungkit.commands._options import site_argument, start_painter


@click.command()
@site_argument
@click.option("--port", type=click.IntRange(0, 65535), default=8123, show_default=True, help="0 picks a free one.")
def command(folder: Path, port: int) -> None:
    """Preview the site in DIR (default: site) on loopback, rebuilding on every save."""
    start_painter()
    from rungkit.generator.site.serving import serve

    serve(folder, port)
