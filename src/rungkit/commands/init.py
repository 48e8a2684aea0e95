from pathlib import Path

import click

from rungkit.commands._options import FOLDER


@click.command()
@click.argument("kit", type=FOLDER, required=False)
@click.option(
    "-o", "--site", "folder", type=click.Path(file_okay=False, path_type=Path), default="site", show_default=True
)
def command(kit: Path | None, folder: Path) -> None:
    """Start a site, a commented plan and, given a KIT, a draft page. No file is overwritten."""
    from rungkit.bench.plan import EXAMPLE_PLAN
    from rungkit.generator.site.drafts import start_site

    for path, is_new in start_site(folder, kit, (folder.parent / "plan.toml", EXAMPLE_PLAN)).items():
        click.echo(f"{'Wrote' if is_new else 'Kept'} {path}")
    click.echo(
        f"Next: edit the draft beside `rungkit serve {folder}`."
        if kit
        else "Next: edit the plan, then `rungkit bench plan.toml`."
    )
