"""Every figure of a kit, by id."""

import math
import re
from collections.abc import Iterator
from functools import cached_property, reduce

from rungkit import stats
from rungkit.generator import jobs
from rungkit.generator.cells import Cell, Group
from rungkit.generator.figure import Figure
from rungkit.generator.limits import Sweep, read_sweep
from rungkit.generator.measures import Measures
from rungkit.generator.metrics import (
    METRICS,
    PER_CARD,
    Metric,
    Recipe,
    named,
    on_card,
    power,
    tick_count,
)
from rungkit.generator.reading.model import Kit
from rungkit.generator.verdicts import Verdicts
from rungkit.kit.records import BUSY_PCT, SOAK_SUFFIX

_SUMMED = "For each rung: {}. Then the sum over all rungs, whatever their status."
KIT_TOTALS = dict.fromkeys(("requests_ok", "requests_failed", "samples"), _SUMMED)
KIT_TOTALS["rungs"] = "The number of {}, whatever their status."


class Book(Measures):
    def __init__(self, kit: Kit, alias: str = "") -> None:
        super().__init__(kit, alias)
        self.verdicts = Verdicts(self)
        self.primary = kit.plan.primary

    @cached_property
    def sweeps(self) -> dict[Group, Sweep]:
        return {group: sweep for group in self.groups if (sweep := read_sweep(self.verdicts, group))}

    def has(self, name: str, cells: list[Cell] | None = None) -> bool:
        """Whether any of `cells` knows this metric."""
        each = self.cells.values() if cells is None else cells
        return any(not math.isnan(self.of_rung(rung, name)) for cell in each for rung in cell.rungs)

    def soak_of(self, cell: Cell) -> Cell | None:
        """The cell's long rung, if there is one to compare with its baseline's."""
        soaked = self.cells.get(f"{cell.lane}{SOAK_SUFFIX}/c{cell.concurrency}/{cell.arm}")
        return soaked if soaked and soaked in self.group_of[soaked].compared else None

    def card_figure(self, cell: Cell, name: str, gpu: int) -> Figure:
        return self.measure(cell, f"{name}/gpu{gpu}", on_card(name, gpu))

    def reaching(self, cell: Cell, limited: Cell) -> Figure:
        """The busy samples of `cell` that are at or above the limit of `limited`."""
        tests: list[Recipe] = [(">=", power("power_w", gpu), limit_w) for gpu, limit_w in limited.limits_w.items()]
        condition = ("and", named("is_busy"), reduce(lambda left, right: ("or", left, right), tests))
        wording = f"the busy ticks at which a card drew its limit in arm {limited.arm} or more"
        return self.measure(cell, f"busy_samples_reaching/{limited.arm}", tick_count(wording, condition))

    def reaching_share(self, cell: Cell, limited: Cell) -> Figure:
        count, busy = self.reaching(cell, limited), self.measure(cell, "busy_samples")
        return self.share(cell, f"busy_pct_reaching/{limited.arm}", count, busy, "busy samples")

    def flagged_share(self, cell: Cell) -> Figure:
        flagged, read = self.measure(cell, "capped_samples"), self.measure(cell, "flag_samples")
        return self.share(cell, "capped_pct", flagged, read, "samples in the window")

    def clock_withheld(self, cell: Cell) -> Figure | None:
        ceilings = [self.kit.card(gpu).max_sm_clock_mhz or 0 for gpu in cell.gpus]
        if not ceilings or not all(ceilings):
            return None
        clock, ceiling_mhz = self.measure(cell, "busy_mhz"), stats.mean(ceilings)
        return self.derive(
            f"{cell.id}/clock_withheld_pct",
            ("*", 100, ("-", 1, ("/", clock.recipe, ceiling_mhz))),
            "%",
            f"Clock withheld: {cell.name}",
            f"How far the busy clock lies under the {ceiling_mhz:g} MHz maximum in kit.json, "
            "as a share of that maximum.",
            clock,
            n=clock.n,
            n_of=clock.n_of,
        )

    @cached_property
    def kit_figures(self) -> dict[str, Figure]:
        totals = {
            name: self.over(f"{self.prefix}kit/{name}", {}, name, None, "the whole kit", formula)
            for name, formula in KIT_TOTALS.items()
        }
        rules = {
            "busy_threshold_pct": (BUSY_PCT, "The utilisation from which a tick counts as busy"),
            "confidence_pct": (100 * (1 - stats.ALPHA), "The confidence of every interval"),
            "negligible_pct": (self.kit.plan.negligible_pct, "The band inside which a real change is negligible"),
            "max_cost_pct": (self.kit.plan.max_cost_pct, "The most that a recommended limit may cost"),
        }
        for name, (value, label) in rules.items():
            formula = "A rule of the analysis, not a measurement."
            decimals = len(f"{value:g}".partition(".")[2])
            totals[name] = self.derive(f"kit/{name}", value, "%", label, formula, decimals=decimals)
        return totals

    def _metrics(self, cell: Cell) -> Iterator[tuple[str, Metric | None, bool]]:
        """Name, definition if the table lacks it, and whether its change is listed."""
        for name, metric in METRICS.items():
            if not metric.optional or self.has(name, [cell]):
                yield name, None, metric.compared
        for gpu in cell.gpus:
            for name in PER_CARD:
                yield f"{name}/gpu{gpu}", on_card(name, gpu), len(cell.gpus) > 1

    def _extras(self, cell: Cell) -> Iterator[Figure]:
        """A cell's figures that are no metric of the table."""
        group = self.group_of[cell]
        if self.has("busy_w", [cell]):
            limited = group.cells if group.arms_are_limits else [cell]
            for other in limited if cell is group.baseline else [cell]:
                if other.limits_w:
                    yield from (self.reaching(cell, other), self.reaching_share(cell, other))
        if self.has("capped_samples", [cell]):
            yield self.flagged_share(cell)
        if self.has("busy_mhz", [cell]) and (withheld := self.clock_withheld(cell)):
            yield withheld
        for name in dict.fromkeys((self.primary, "total_rate", "stream_rate")):
            if len(self.series(cell, name)) > 1:
                yield from (self.spread(cell, name), self.floor(cell, name))
        if cell in group.compared and any(rung.jobs for rung in cell.rungs):
            yield from (jobs.job_cost(self.verdicts, cell, tag) for tag in (None, *jobs.tags_of(cell)))

    @cached_property
    def figures(self) -> dict[str, Figure]:
        listed = list(self.kit_figures.values())
        for group in self.groups:
            for cell in group.cells:
                for name, metric, compared in self._metrics(cell):
                    listed.append(self.measure(cell, name, metric))
                    if compared and cell in group.compared:
                        found = self.verdicts.of(cell, name, metric)
                        listed += [found.change, found.delta]
                listed += self._extras(cell)
            listed += self.sweeps[group].figures() if group in self.sweeps else []
        return {figure.id: figure for figure in listed}

    def find(self, id: str) -> Figure | None:
        """`id` has no alias. Beyond the listed figures, any metric has a spread, a floor and a value per rung."""
        if figure := self.figures.get(self.prefix + id):
            return figure
        if match := re.fullmatch(r"kit/rung/([^/]+)/(\w+)", id):
            rung = next((rung for rung in self.kit.rungs if rung.id == match[1] and rung.excluded is None), None)
            return self.rung_figure(rung, match[2]) if rung and match[2] in METRICS else None
        match = re.fullmatch(r"([^/]+/c\d+/[^/]+)/(\w+)(?:/(cv|floor|change|delta))?", id)
        if not match or not (cell := self.cells.get(match[1])) or (name := match[2]) not in METRICS:
            return None
        if match[3] in ("change", "delta"):
            return getattr(self.verdicts.of(cell, name), match[3]) if cell in self.group_of[cell].compared else None
        return {None: self.measure, "cv": self.spread, "floor": self.floor}[match[3]](cell, name)
