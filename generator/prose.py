"""Sentences and tables that hold figures, so that the terminal, the page and its Markdown copy say the same."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rungkit.generator.figure import Figure, Shown

if TYPE_CHECKING:
    from concurrent.futures import Future


@dataclass(frozen=True)
class Link:
    text: str
    href: str


@dataclass(frozen=True)
class Strong:
    text: str


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Aside:
    """Smaller, and on a line of its own within a table's cell."""

    phrase: "Phrase"


Piece = str | Shown | Link | Strong | Code | Aside
Phrase = tuple[Piece, ...]
Sayable = Piece | Figure | Phrase


def phrase(*items: Sayable) -> Phrase:
    pieces: list[Piece] = []
    for item in items:
        pieces += item if isinstance(item, tuple) else [Shown(item) if isinstance(item, Figure) else item]
    return tuple(piece for piece in pieces if piece != "")


def say(template: str, *items: Sayable) -> Phrase:
    """Fill each `{}`. Text from a kit goes in `items`, never in the template."""
    first, *rest = template.split("{}")
    return phrase(first, *(part for item, after in zip(items, rest, strict=True) for part in (item, after)))


def joined(items: Sequence[Sayable], separator: str = ", ", last: str = " and ") -> Phrase:
    gaps = [separator] * (len(items) - 2) + [last] * (len(items) > 1) + [""]
    return phrase(*(part for item, gap in zip(items, gaps, strict=False) for part in (item, gap)))


def sentences(items: Iterable[Sayable]) -> Phrase:
    return joined([item for item in items if item], " ", " ")


def some(names: Sequence[str], most: int = 4) -> str:
    shown = [*names[:most], f"{len(names) - most:,} more"] if len(names) > most + 1 else names
    return plain(joined(shown, "; " if any("," in name for name in names) else ", "))


def bare(figure: Figure) -> Shown:
    return Shown(figure, with_unit=False)


def plain(pieces: Phrase) -> str:
    return "".join(
        piece if isinstance(piece, str) else f" {plain(piece.phrase)}" if isinstance(piece, Aside) else piece.text
        for piece in pieces
    )


@dataclass(frozen=True)
class Paragraph:
    text: Phrase
    role: str = ""


@dataclass(frozen=True)
class Bullets:
    items: list[Phrase]


@dataclass(frozen=True)
class Terms:
    entries: list[tuple[str, Phrase]]


@dataclass(frozen=True)
class Listing:
    text: str


@dataclass(frozen=True)
class Callout:
    title: str
    tag: str
    role: str
    blocks: list["Block"]


@dataclass(frozen=True)
class Column:
    title: str
    unit: str = ""
    numeric: bool = True


@dataclass(frozen=True)
class Table:
    """The first cell of a row is its heading."""

    caption: str
    columns: list[Column]
    rows: list[list[Phrase]]
    note: Phrase = ()


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    caption: str
    alternative: str
    svg: "Future[str]"
    legend: list[tuple[str, str, str]] = field(default_factory=list)
    """Colour, glyph and meaning."""
    data: list[dict[str, object]] = field(default_factory=list)


Block = Paragraph | Bullets | Terms | Listing | Callout | Table | Chart
