"""A table's rows, a chunk at a time, and its columns as numbers, flags, moments or text."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from rungkit.importer import cells
from rungkit.importer.clock import Clock, Moments, parse_stamp
from rungkit.importer.columns import FIELDS, Column, kind_of_rows, plain_name, recognise
from rungkit.importer.layout import Layout, split_lines
from rungkit.importer.model import Rows, Source

T = TypeVar("T")
Floats = NDArray[np.float64]

_CHUNK_ROWS = 8192
_MOST_REMEMBERED = 100_000
_FOOTERS = {"total", "totals", "grand_total", "sum", "mean", "average", "avg", "median", "min", "max"}


@dataclass(frozen=True)
class Chunk:
    lines: list[int]
    columns: list[tuple[str, ...]]


class _Remembered(dict[str, T]):
    """A log repeats few distinct cells, so each is converted once."""

    def __init__(self, convert: Callable[[str], T]) -> None:
        self.convert = convert

    def __missing__(self, cell: str) -> T:
        if len(self) > _MOST_REMEMBERED:
            self.clear()
        value = self[cell] = self.convert(cell)
        return value


class _Watched:
    """Passes lines on, and keeps the latest."""

    def __init__(self, lines: Iterable[str]) -> None:
        self.lines, self.last = lines, "\n"

    def __iter__(self) -> Iterator[str]:
        for line in self.lines:
            self.last = line
            yield line


def _data_rows(source: Source, layout: Layout, lines: Iterable[str], needed: int) -> Iterator[tuple[int, list[str]]]:
    """Rows of the header's width, with their lines. A row may lack cells beyond the `needed` first."""
    titles = [plain_name(title) for title in layout.titles]
    width, known_starts = len(titles), set[str]()
    short: tuple[int, int] | None = None
    reader = split_lines(lines, layout.separator)
    for count, row in enumerate(reader, 1):
        line = layout.lines_above_data + getattr(reader, "line_num", count)
        if len(row) != width or not (row[0][:1].isdigit() or row[0] in known_starts):
            filled = [cell for cell in row if cell.strip("-:= ")]
            if not filled or filled[0].startswith("#"):
                continue
            is_header = plain_name(filled[0]) == next(filter(None, titles))
            if is_header or (width > 1 and [plain_name(cell) for cell in row[1 - width :]] == titles[1:]):
                if is_header and [plain_name(cell) for cell in filled] != list(filter(None, titles)):
                    raise source.error("a different header starts here. Split the file in two.", line)
                if short or not is_header:
                    source.note(f"Line {short[0] if short else line} was cut off by a restart and is left out.")
                short = None
                continue
            is_prose = not any(cell.strip()[:1].isdigit() for cell in filled) and len(filled) < max(2, width / 2)
            if plain_name(filled[0]) in _FOOTERS or (is_prose and not cells.is_unknown(filled[0])):
                source.note(f"Lines that are not data were passed over, such as {filled[0].strip()[:60]!r}.")
                continue
            if any(cell.strip() for cell in row[width:]):
                raise source.error(f"{len(row)} cells under {width} titles. Is there an unquoted comma?", line)
            if len(row) < needed and not short:
                short = line, len(row)
                continue
            row = (row + [""] * width)[:width]
            if row[0] and len(known_starts) < _MOST_REMEMBERED:
                known_starts.add(row[0])
        if short:
            raise source.error(f"{short[1]} cells under {width} titles. Mend or delete the line.", short[0])
        yield line, row
    if short:
        source.note(f"Its last line ({short[0]}) is cut off and is left out.")


class Table:
    """Rows that are `kind`: samples of a log, requests, or whole runs."""

    def __init__(self, source: Source, titles: Sequence[str], renames: Mapping[str, str]) -> None:
        self.source, self.titles = source, titles
        kind = source.rows or kind_of_rows(titles, renames)
        if kind is None:
            shown = ", ".join(repr(title.strip()[:30]) for title in titles[:12])
            raise source.error(
                f"its columns ({shown}) lack what a log needs (power.draw), what requests need (start, and end or "
                "duration_s) and what totals need (total_rate, or output and duration_s with --rows runs). "
                "If they are there under other titles, say so, as in --columns output=n_tok,start=t0."
            )
        self.kind: Rows = kind
        self._choices = recognise(titles, kind, renames)
        self.columns = {name: columns[0] for name, columns in self._choices.items()}
        self.mark: cells.DecimalMark = "."
        self.clock: Clock | None = None
        self._remembered: dict[str, _Remembered[float]] = {}

    def chunks_of_text(self, layout: Layout, lines: Iterable[str]) -> Iterator[Chunk]:
        needed = 1 + max((column.position for name, column in self.columns.items() if name != "error"), default=0)
        watched = _Watched(islice(lines, layout.lines_above_data, None))
        rows = _data_rows(self.source, layout, watched, needed)
        if self.kind == "samples" and needed == len(self.titles):
            rows = self._without_cut_cell(rows, watched)
        return self.chunks(rows, None if layout.separator == ";" else ".")

    def _without_cut_cell(
        self, rows: Iterator[tuple[int, list[str]]], watched: _Watched
    ) -> Iterator[tuple[int, list[str]]]:
        """A logger killed mid-line can leave every comma in place, and `10` of `100 %`."""
        above = ""
        for line, row in rows:
            last = row[-1].strip()
            if not watched.last.endswith("\n") and above and _is_cut(last, above):
                self.source.note(f"Its last line ({line}) looks cut off and is left out.")
                return
            above = last
            yield line, row

    def chunks(self, rows: Iterator[tuple[int, list[str]]], usual_mark: cells.DecimalMark) -> Iterator[Chunk]:
        first = list(islice(rows, _CHUNK_ROWS))
        if not first:
            raise self.source.error("it has a header but no rows.")
        self._settle([row for _, row in first[:500]], usual_mark)
        for batch in chain([first], iter(lambda: list(islice(rows, _CHUNK_ROWS)), [])):
            lines, table = zip(*batch, strict=True)
            yield Chunk(list(lines), list(zip(*table, strict=True)))

    def _settle(self, rows: list[list[str]], usual_mark: cells.DecimalMark) -> None:
        """Take each field's first column that holds anything, and learn the decimal mark."""
        for name, columns in self._choices.items():
            filled = (c for c in columns if not all(cells.is_unknown(row[c.position]) for row in rows))
            chosen = self.columns[name] = next(filled, columns[0])
            for twin in columns:
                if twin.rank == chosen.rank and any(row[twin.position] != row[chosen.position] for row in rows):
                    raise self.source.error(f"two columns are titled {chosen.title!r}. Rename one.")
        used = {row[column.position] for row in rows for name, column in self.columns.items() if name != "driver"}
        self.mark = cells.decimal_mark(used, usual_mark)

    def describe(self) -> str:
        used = {name: column.title for name, column in self.columns.items() if name != "identity"}
        read = (name if title == name else f"{title} as {name}" for name, title in used.items())
        left = len(self.titles) - len(used)
        return f"Columns read: {'; '.join(read)}." + (f" {left} more dropped." if left else "")

    def _convert(self, chunk: Chunk, column: Column, texts: Sequence[str], convert: Callable[[str], T]) -> list[T]:
        done: list[T] = []
        try:
            done.extend(map(convert, texts))
        except (ValueError, OverflowError) as error:
            cell = texts[len(done)].strip()[:60]
            raise self.source.error(f"{cell!r} under {column.title!r} {error}.", chunk.lines[len(done)]) from None
        return done

    def converted(self, chunk: Chunk, name: str, convert: Callable[[str], float]) -> Floats:
        """NaN stands for unknown, also where the table has no such column."""
        if name not in self.columns:
            return np.full(len(chunk.lines), math.nan)
        column, remembered = self.columns[name], self._remembered.setdefault(name, _Remembered(convert))
        return np.array(self._convert(chunk, column, chunk.columns[column.position], remembered.__getitem__))

    def numbers(self, chunk: Chunk, name: str) -> Floats:
        field, unit = FIELDS[self.kind][name], self.columns[name].unit if name in self.columns else ""

        def checked(cell: str) -> float:
            value = cells.quantity(cell, self.mark, field.units, unit)
            if value < 0 or value > field.most:
                raise ValueError(f"is not a possible {name} (0 to {field.most:g})")
            return value

        return self.converted(chunk, name, checked)

    def texts(self, chunk: Chunk, name: str) -> Sequence[str]:
        return chunk.columns[self.columns[name].position] if name in self.columns else [""] * len(chunk.lines)

    def moments(self, chunk: Chunk, name: str) -> Moments:
        """All of a table's moments are on one clock, which `self.clock` then names."""
        column, texts = self.columns[name], self.texts(chunk, name)
        unit_s = FIELDS[self.kind][name].units.get(column.unit, 1.0)
        if "date" in self.columns and texts[0].strip()[:3].count(":"):
            texts = [f"{day} {time}" for day, time in zip(self.texts(chunk, "date"), texts, strict=True)]

        def moment(cell: str) -> int:
            value, clock = parse_stamp(cell, self.mark, unit_s)
            if clock == "local" and column.unit == "utc":
                clock = "utc"
            if clock != self.clock:
                if self.clock:
                    raise ValueError("is not written like the times before it: some have a zone and some do not")
                self.clock = clock
            return value

        return np.array(self._convert(chunk, column, texts, _Remembered(moment).__getitem__), dtype=np.int64)


def _is_cut(cell: str, above: str) -> bool:
    """Whether `cell` lacks the ending that the one above has: its unit, its decimals or its last digits."""
    if not cell or (cell != above and above.startswith(cell)):
        return True
    if cell[0].isdigit() and above[0].isdigit():
        return not cell.endswith(above.lstrip("0123456789.,")) and not cell.startswith("0x")
    return any(word.startswith(cell) and word != cell for word in ("Active", "Not Active", "[N/A]"))
