"""The part of a kit that a table, chart or section is about."""

from dataclasses import dataclass
from itertools import groupby

from rungkit.generator.book import Book
from rungkit.generator.cells import Cell, Group
from rungkit.generator.findings import findings_of
from rungkit.generator.findings.catalogue import Finding
from rungkit.generator.metrics import METRICS


@dataclass(frozen=True)
class View:
    book: Book
    lane: str | None = None

    @property
    def groups(self) -> list[Group]:
        """A lane brings its soak and its idle rungs along."""
        return [
            group
            for group in self.book.groups
            if self.lane in (None, group.lane) or (not group.is_main and group.lane.rpartition("-")[0] == self.lane)
        ]

    @property
    def main(self) -> list[Group]:
        return [group for group in self.groups if group.is_main]

    @property
    def cells(self) -> list[Cell]:
        return [cell for group in self.groups for cell in group.cells]

    @property
    def primary_label(self) -> str:
        return METRICS[self.book.primary].label.lower()

    def by_lane(self, groups: list[Group]) -> list[list[Cell]]:
        lanes = groupby(groups, key=lambda group: group.lane)
        return [[cell for group in each for cell in group.cells] for _, each in lanes]

    def findings(self, *codes: str) -> list[Finding]:
        names = {group.name for group in self.groups} | {cell.name for cell in self.cells}
        return [
            finding
            for finding in findings_of(self.book)
            if (not codes or finding.code in codes) and (self.lane is None or finding.subject in names)
        ]
