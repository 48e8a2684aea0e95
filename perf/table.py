"""The rows that a part of the harness yields, and how they are printed."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple


class Row(NamedTuple):
    what: str
    ours: str
    peer: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None  # None where there is no target


HEADER = "| What | rungkit | Peer | Ours ÷ peer | Target | Met |\n|---|---|---|---|---|---|"


def line(row: Row) -> str:
    return "| " + " | ".join([*row[:-1], {True: "yes", False: "**no**", None: ""}[row.met]]) + " |"


def typical(values: Iterable[float], unit: str, digits: int = 2) -> str:
    """The median, then the range."""
    ordered = sorted(values)
    low, high = (f"{value:,.{digits}f}" for value in (ordered[0], ordered[-1]))
    return f"{median(ordered):,.{digits}f} {unit}" + f" ({low} to {high})" * (low != high)


def against(
    what: str, ours: Sequence[float], peer: str, theirs: Sequence[float], unit: str, most: float | None, digits: int = 2
) -> Row:
    """`most` is the largest share of the peer's figure that meets the target."""
    share = abs(median(ours) / median(theirs))
    return Row(
        what,
        typical(ours, unit, digits),
        f"{peer}: {typical(theirs, unit, digits)}",
        f"{share:.2g}" if share < 0.1 else f"{share:.2f}",
        "" if most is None else f"≤ {most:.2g} of the peer",
        None if most is None else share <= most,
    )


def within(what: str, ours: Sequence[float], unit: str, most: float, digits: int = 2) -> Row:
    return Row(what, typical(ours, unit, digits), target=f"≤ {most:,g} {unit}", met=median(ours) <= most)
