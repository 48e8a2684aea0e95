from pathlib import Path

import click

from rungkit.commands._options import kit_argument


@click.command()
@kit_argument
@click.option("-o", "--output", required=True, type=click.Path(path_type=Path), help="The new kit's folder.")
@click.option("--word", "words", multiple=True, metavar="TEXT", help="Also remove this, such as a machine's name.")
def command(kit: Path, output: Path, words: tuple[str, ...]) -> None:
    """Make a new, sealed kit without host names, addresses, home paths and keys. KIT is not touched."""
    from rungkit.generator.redacting import redact

    click.echo("\n".join([*(redact(kit, output, words) or ["Nothing needed removing."]), f"Wrote {output}"]))
