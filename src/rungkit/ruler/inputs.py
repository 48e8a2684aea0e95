"""Turn the ruler's arguments into series."""

import csv
import re
import shutil
import string
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from rungkit.errors import RungkitError
from rungkit.importer.model import Rows, Source, without_collector
from rungkit.importer.sniffing import holds_results
from rungkit.importer.sources import matches
from rungkit.ruler.numbers import Series, saved_numbers, starts_like_a_number, typed_numbers

MOST_BYTES = 2**25
_VERSUS = ("vs", "vs.", "versus", "against")


def _is_file(argument: str) -> bool:
    return len(argument) < 250 and Path(argument).exists()


def _is_typed(argument: str) -> bool:
    return (
        starts_like_a_number(argument) and not re.search(r"[*?{]|\.[a-zA-Z]{2,5}$", argument) and not _is_file(argument)
    )


def _sides(arguments: list[str]) -> list[list[str]]:
    """`vs` parts the sides. Without it each argument is one, but for a list that spaces broke up."""
    sides: list[list[str]] = [[]]
    if any(argument.lower() in _VERSUS for argument in arguments):
        for argument in arguments:
            sides += [[]] if argument.lower() in _VERSUS else []
            sides[-1] += [] if argument.lower() in _VERSUS else [argument]
        if not all(sides):
            raise click.UsageError("`vs` needs numbers or files on both sides.")
        return sides
    if len(arguments) > 2 and all(_is_typed(each) and not re.search(r"[,;\s]", each) for each in arguments):
        return [arguments]
    for argument in arguments:
        sides[-1].append(argument)
        if not argument.endswith((",", ";")):
            sides.append([])
    return [side for side in sides if side]


def _letter(position: int) -> str:
    return string.ascii_uppercase[position] if position < 26 else f"#{position + 1}"


def _saved(source: Source) -> list[Series]:
    if source.path.stat().st_size > MOST_BYTES:
        raise source.error(f"a list of numbers of more than {MOST_BYTES >> 20} MiB is not read.")
    with source.open() as file, without_collector():
        return saved_numbers(file.read(), source.place)


def _sources(argument: str, scratch: Path) -> list[Source]:
    if argument == "-":
        with (scratch / "stdin").open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        return [Source(scratch / "stdin", shown_as="standard input")]
    patterns = [argument] if _is_file(argument) else filter(None, argument.split(","))
    return [Source(path, labels) for pattern in patterns for path, labels in matches(pattern)]


def _pooled(parts: list[Series], name: str) -> list[Series]:
    return [Series(name, [value for part in parts for value in part.values])] if parts else []


def _gather(
    arguments: list[str], metric: str, columns: tuple[str, ...], rows: Rows | None, scratch: Path, notes: list[str]
) -> tuple[list[Series], bool]:
    sides = _sides(arguments)
    parted = len(sides) == 2 or len(sides) != len(arguments)
    bare: list[tuple[int, Series]] = []
    results: list[tuple[int, list[Source]]] = []
    for position, side in enumerate(sides):
        sources = [source for argument in side if not _is_typed(argument) for source in _sources(argument, scratch)]
        for source in sources:
            source.columns, source.rows = columns, rows
        found = [typed_numbers(argument) for argument in side if _is_typed(argument)]
        if sources and not found and (columns or rows or all(map(holds_results, sources))):
            results.append((position, sources))
            continue
        found += [series for source in sources for series in _saved(source)]
        if len(side) > 1 or len(sources) > 1:
            if len(found) > len(sources) + sum(map(_is_typed, side)):
                raise RungkitError(f"{side[0]}: files that make one side must each hold one list of numbers.")
            found = _pooled(found, "")
        if len(found) == len(sources) == 1 and side != ["-"]:
            found[0].name = found[0].name or side[0]
        notes += (f"{side[0]}: {len(each.gaps)} empty or unknown left out." for each in found if each.gaps)
        bare += [(position, series) for series in found if series.values]
    if results:
        from rungkit.ruler.results import result_series

        named = [(_letter(position) if parted and len(sides) > 1 else None, sources) for position, sources in results]
        found = result_series(named, metric, notes)
        if bare and any(series.group for series in found):
            raise RungkitError("These results hold several workloads, so bare numbers have nothing to be set against.")
        notes += (
            f"{name} is {' '.join(sides[p])}."
            for (name, _), (p, _) in zip(named, results, strict=True)
            if name and any(s.name == name for s in found)
        )
        places = {name: position for (name, _), (position, _) in zip(named, results, strict=True)}
        bare += [(places.get(series.name, results[0][0]) if bare else 0, series) for series in found]
    everything = [series for _, series in sorted(bare, key=lambda pair: pair[0])]
    for position, series in enumerate(everything):
        series.name = series.name or _letter(position)
    return everything, bool(results)


def gather(
    arguments: list[str], metric: str, columns: tuple[str, ...], rows: Rows | None, notes: list[str]
) -> tuple[list[Series], bool]:
    """The series in order, the baseline of each group first; and whether any came from result files."""
    with TemporaryDirectory() as scratch:
        try:
            found = _gather(arguments, metric, columns, rows, Path(scratch), notes)
        except csv.Error as error:
            raise RungkitError(f"A line cannot be parted into cells: {error}.") from None
    if not found[0]:
        raise RungkitError("There are no readings to measure.")
    return found
