"""Sort a kit's rungs into cells, and cells into the groups whose arms are compared."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rungkit.generator.reading.model import Kit, Rung
from rungkit.kit.records import AS_FOUND, SOAK_SUFFIX
from rungkit.text import natural_order

LONGEST_INLINE_LABEL = 32
SHORT_UNITS = {"token": "tok"}


@dataclass(frozen=True, eq=False)
class Cell:
    """Lane × concurrency × arm."""

    lane: str
    concurrency: int
    arm: str
    arm_name: str
    group_name: str
    attempts: list[Rung]
    """Every rung, whatever became of it."""

    @cached_property
    def id(self) -> str:
        return f"{self.lane}/c{self.concurrency}/{self.arm}"

    @property
    def name(self) -> str:
        return f"{self.group_name} {self.setting}"

    @property
    def setting(self) -> str:
        """The arm as a sentence takes it: at a level, or with anything else."""
        if self.arm_name == AS_FOUND:
            return "as found"
        return f"{'at' if self.arm_name[0].isdigit() else 'with'} {self.arm_name}"

    @property
    def load(self) -> str:
        return _load(self.concurrency, self.attempts[0].summary.unit)

    @cached_property
    def rungs(self) -> list[Rung]:
        return [rung for rung in self.attempts if rung.counts]

    @property
    def unit(self) -> str:
        unit = self.attempts[0].summary.unit
        return SHORT_UNITS.get(unit, unit)

    @cached_property
    def gpus(self) -> list[int]:
        return sorted({gpu for rung in self.attempts for gpu in rung.gpus})

    @cached_property
    def limits_w(self) -> dict[int, float]:
        """Each card's limit, as stated or else as sampled. Empty unless every rung agrees."""
        each = [rung.limits_w or _sampled_limits_w(rung) for rung in self.rungs or self.attempts]
        return each[0] if all(limits == each[0] for limits in each) else {}

    @property
    def limit_w(self) -> float | None:
        return sum(self.limits_w.values()) / len(self.limits_w) if self.limits_w else None

    def selector(self, blocks: list[int] | None = None) -> dict[str, Any]:
        """The fields of `summary.json` that pick this cell's rungs in a recipe."""
        fields = {"lane": self.lane, "concurrency": self.concurrency, "arm": self.arm, "status": "ok"}
        return fields if blocks is None else fields | {"block": blocks}


@dataclass(frozen=True, eq=False)
class Group:
    """One lane at one concurrency. The baseline, if it ran, is the first cell."""

    cells: list[Cell]
    baseline: Cell | None
    is_soak: bool

    @property
    def id(self) -> str:
        return f"{self.lane}/c{self.concurrency}"

    @property
    def lane(self) -> str:
        return self.cells[0].lane

    @property
    def concurrency(self) -> int:
        return self.cells[0].concurrency

    @property
    def name(self) -> str:
        return self.cells[0].group_name

    @property
    def is_idle(self) -> bool:
        return self.concurrency == 0

    @property
    def is_main(self) -> bool:
        """Soaks and idle rungs support a verdict; they don't make one."""
        return not (self.is_soak or self.is_idle)

    @property
    def compared(self) -> list[Cell]:
        return self.cells[1:] if self.baseline else []

    @cached_property
    def arms_are_limits(self) -> bool:
        return _are_limits(self.cells)


def _sampled_limits_w(rung: Rung) -> dict[int, float]:
    trace = rung.traces.get("power.csv")
    sampled = trace.readings.get("power_limit_w") if trace else None
    if sampled is None or not (sampled == sampled[0]).all():
        return {}
    return dict(zip(rung.gpus, sampled[0].tolist(), strict=True))


def _are_limits(cells: list[Cell]) -> bool:
    limits = {cell.limit_w for cell in cells}
    return len(cells) > 1 and None not in limits and len(limits) == len(cells)


def display_name(kit: Kit, slug: str) -> str:
    label = (kit.info.labels or {}).get(slug)
    if label and len(label) <= LONGEST_INLINE_LABEL:
        return label
    return re.sub(r"^([\d.]+)(W|MHz)$", r"\1 \2", slug)


def _load(concurrency: int, unit: str) -> str:
    return f"{concurrency} " + ("stream" + "s" * (concurrency > 1) if unit == "token" else "at once")


def _group_name(kit: Kit, lane: str, concurrency: int, unit: str, alone: bool) -> str:
    name = display_name(kit, lane)
    if concurrency == 0 or (concurrency == 1 and alone):
        return name
    return f"{name} ({_load(concurrency, unit)})"


def groups_of(kit: Kit) -> list[Group]:
    lanes: dict[str, dict[int, dict[str, list[Rung]]]] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for rung in kit.rungs:
        lanes[rung.summary.lane][rung.summary.concurrency][rung.summary.arm].append(rung)
    groups = []
    for lane, by_concurrency in lanes.items():
        parent = lane.rpartition("-")[0]
        for concurrency, arms in sorted(by_concurrency.items()):
            unit = next(iter(arms.values()))[0].summary.unit
            name = _group_name(kit, lane, concurrency, unit, alone=len(by_concurrency) == 1)
            cells = [Cell(lane, concurrency, arm, display_name(kit, arm), name, rungs) for arm, rungs in arms.items()]
            by_limit, baseline = _are_limits(cells), kit.baseline(lane) or kit.baseline(parent)
            cells.sort(key=lambda c: (c.arm != baseline, -(c.limit_w or 0) * by_limit, natural_order(c.arm)))
            is_soak = lane.endswith(SOAK_SUFFIX) and parent in lanes
            groups.append(Group(cells, cells[0] if cells[0].arm == baseline else None, is_soak))
    return sorted(groups, key=lambda group: (group.is_idle, group.is_soak))
