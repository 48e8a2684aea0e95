"""Refuse a measurement that was typed, and suggest the figure that it probably is."""

import re
from collections.abc import Iterator
from functools import cached_property

from rungkit.generator.book import Book

_SPELLINGS = {
    "W": r"W|w|[Ww]atts?",
    "kW": r"kW|kilowatts?",
    "kWh": r"kWh|Wh",
    "MHz": r"MHz|Mhz|mhz|MHZ|megahertz",
    "GHz": r"GHz|Ghz|ghz",
    "°C": r"[°º] ?[Cc]?|℃|C|deg(?:rees?)?(?: C)?",
    "%": r"%|％|[Pp]er ?cent|pct|percentage points?",
    "ms": r"ms|msec|milliseconds?",
    "µs": r"[µμ]s|microseconds?",
    "J": r"[km]?J|[Jj]oules?",
    "tok/s": r"(?:[Tt]ok(?:en)?s?|t) ?(?:/|per|a) ?s(?:ec(?:ond)?)?|tps|TPS",
}
_NUMBER = r"(?<![\w.])(?:\d{1,18}(?:[,\u202f]\d{3}){0,6}(?:[.,]\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_RANGE = r"\s?(?:[-–—→/]|->|to|and|or|against|vs\.?)\s?"
_CONFIDENCE = re.compile(r"95\s?%\s(?:interval|confidence|CI)")
MOST_IN_A_RANGE = 8


def _value(typed: str) -> tuple[float, int]:
    """The number and its decimals. A comma before three digits separates thousands."""
    digits = re.sub(r"[,\u202f](?=\d{3}(?!\d))", "", typed).replace(",", ".")
    return float(digits), len(digits.partition(".")[2])


class TypedNumbers:
    def __init__(self, books: list[Book]) -> None:
        self.books = books
        rates = {f"{cell.unit}/s" for book in books for cell in book.cells.values()} - {"tok/s"}
        self.units = _SPELLINGS | {rate: f"{re.escape(rate[:-2])}s?(?:/s| per second)" for rate in sorted(rates)}
        any_unit = "|".join(
            f"(?P<unit{index}>{spelling})(?![\\w])" for index, spelling in enumerate(self.units.values())
        )
        run = rf"{_NUMBER}(?:{_RANGE}{_NUMBER}){{0,{MOST_IN_A_RANGE}}}"
        self._measurement = re.compile(rf"(?P<numbers>{run})[\s\u2011-]?\s?(?:{any_unit})")
        self._heading = re.compile(rf"(?<![\w/])(?<!\d )(?<!\d)(?:{any_unit})")

    @cached_property
    def settings(self) -> set[tuple[float, str]]:
        """What the kits were set to, which nobody measured."""
        found: set[tuple[float | None, str]] = set()
        for book in self.books:
            for card in book.kit.info.gpus:
                found |= {(watts, "W") for watts in (card.default_limit_w, card.min_limit_w, card.max_limit_w)}
                found.add((card.max_sm_clock_mhz, "MHz"))
            for cell in book.cells.values():
                found |= {(watts, "W") for watts in cell.limits_w.values()}
                found |= {(rung.summary.locked_clock_mhz, "MHz") for rung in cell.attempts}
                if percent := re.fullmatch(r"([\d.]+)pct", cell.arm):
                    found.add((float(percent[1]), "%"))
        return {(value, unit) for value, unit in found if value is not None}

    def _unit(self, match: re.Match[str]) -> str:
        return next(unit for index, unit in enumerate(self.units) if match[f"unit{index}"])

    def unit_named_in(self, heading: str) -> str | None:
        """A column's heading lends its unit to the bare numbers under it."""
        match = next((m for m in self._heading.finditer(heading) if m[0] not in ("C", "w")), None)
        return self._unit(match) if match else None

    def find(self, text: str, column_unit: str | None = None) -> Iterator[tuple[int, str]]:
        """The offset of each typed measurement in `text`, and what to tell its author."""
        if column_unit and (bare := re.fullmatch(rf"\s*[-−+~≈]?\s?({_NUMBER})\s*", text)):
            yield from self._refuse(0, bare[1], column_unit)
        for match in self._measurement.finditer(text):
            if not _CONFIDENCE.match(text, match.start()):
                for number in re.finditer(_NUMBER, match["numbers"]):
                    yield from self._refuse(match.start() + number.start(), number[0], self._unit(match))

    def _refuse(self, offset: int, typed: str, unit: str) -> Iterator[tuple[int, str]]:
        value, decimals = _value(typed)
        if (value, unit) in self.settings:
            return
        # Of equally near figures, the shortest id is the plainest.
        near = sorted(
            (round(abs(abs(figure.value) - value), decimals + 1), id.count("/"), id, figure.text)
            for book in self.books
            for id, figure in book.figures.items()
            if figure.unit == unit and figure.value is not None
        )
        matching = [each for each in near if each[0] <= 0.5 * 10**-decimals][:3]
        offers = " or ".join(f"{{{{{id}}}}} ({text})" for *_, id, text in matching or near[:1])
        advice = (
            f"Write {offers}"
            if matching
            else f"No figure matches it; the nearest is {offers}"
            if near
            else "No figure has that unit"
        )
        yield (
            offset,
            f"{typed} {unit} is a typed measurement. {advice}. "
            f'Someone else\'s number is {{{{quoted "{typed} {unit}" from "SOURCE"}}}}.',
        )
