"""A kit's results in the terminal."""

from pathlib import Path

import click
from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from rungkit.generator.book import Book
from rungkit.generator.checking import cause_text, wrapped
from rungkit.generator.comparing import CAUTION, Comparison
from rungkit.generator.findings import by_cause
from rungkit.generator.findings.catalogue import KINDS
from rungkit.generator.prose import Aside, Paragraph, Phrase, Table, plain, some
from rungkit.generator.reading.loading import open_kit
from rungkit.generator.sections import narrative, tables
from rungkit.generator.sections.view import View
from rungkit.text import printable

_SHORT_TITLES = {
    "total_rate": "Total",
    "stream_rate": "Stream",
    "busy_w": "Busy",
    "busy_mhz": "Clock",
    "peak_c": "Peak",
}
"""So that the table fits 80 columns."""


def _cell(pieces: Phrase) -> Text:
    text = Text()
    for piece in pieces:
        if isinstance(piece, Aside):
            text.append("\n" + printable(plain(piece.phrase)), "dim")
        else:
            text.append(printable(plain((piece,))))
    return text


def print_table(table: Table) -> None:
    grid = Grid(
        title=Text(printable(table.caption), "bold"),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        padding=(0, 0, 0, 1),
    )
    for column in table.columns:
        heading = Text(printable(f"{column.title}\n{column.unit}"))
        grid.add_column(heading, justify="right" if column.numeric else "left", overflow="fold")
    for row in table.rows:
        grid.add_row(*map(_cell, row))
    console = Console(highlight=False)
    (console if console.is_terminal else Console(highlight=False, width=160)).print(grid)


def print_results(kit_path: Path) -> None:
    book = Book(open_kit(kit_path))
    view = View(book)
    for cells in view.by_lane(view.groups):
        group = book.group_of[cells[0]]
        rates = [book.primary, *(name for name in ("stream_rate",) if name != book.primary and book.has(name, cells))]
        names = ["mean_w"] if group.is_idle else [*rates, "busy_w", "busy_mhz", "peak_c"]
        fields = [tables.metric_field(book, cells, name, title=_SHORT_TITLES.get(name)) for name in names]
        if group.compared and not group.is_idle:
            fields.insert(1, tables.change_field(book, book.primary))
        print_table(tables.lane_table(book, "Simulated" if book.kit.simulated else "Results", cells, fields))
    for block in (
        *tables.matrix(view),
        *tables.job_costs(view),
        *tables.speculation(view),
        *narrative.short_version(view),
    ):
        if isinstance(block, Table):
            print_table(block)
        if isinstance(block, Paragraph):
            click.echo(wrapped(plain(block.text)) + "\n")
    for sentence in book.kit.info.missing or []:
        click.echo(wrapped(sentence, "missing: "))
    for code, findings in by_cause(book).items():
        if KINDS[code].severity == "warning":
            click.echo(cause_text(code, findings, most=3))
        else:
            subjects = some([finding.subject for finding in findings])
            click.echo(wrapped(f"note [{code}] {KINDS[code].headline}: {subjects}."))


def print_comparison(comparison: Comparison) -> None:
    if comparison.simulated:
        click.echo("SIMULATED: at least one of these kits comes from a model, not from a card.\n")
    click.echo("What differs between A and B:" if comparison.conditions else "No recorded condition differs.")
    for key, sides in comparison.conditions.items():
        click.echo(wrapped(f"{key}: " + " → ".join("unknown" if side is None else str(side) for side in sides), "  - "))
    click.echo()
    for matched in comparison.matched:
        print_table(matched.table())
        code, sentence = matched.clock()
        click.echo(wrapped(f"[{code}] {sentence}") + "\n")
    for side, ids in comparison.unmatched.items():
        if ids:
            click.echo(wrapped(f"Only in {side.upper()}: {some(ids, 8)}."))
    click.echo(
        wrapped(
            f"[not-comparable] No figure can be compared: {comparison.obstacle}." if comparison.obstacle else CAUTION
        )
    )
