"""A kit in memory."""

import datetime as dt
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, Struct, structs

from rungkit.generator.reading.files import Folder
from rungkit.generator.reading.rows import Rows, Vector
from rungkit.kit.records import CounterDelta, Gpu, KitInfo, Summary
from rungkit.stats import NEGLIGIBLE

Percent = Annotated[float, Meta(ge=0, le=100)]


class Amendment(Struct):
    date: dt.date
    text: str


class Registration(Struct):
    """The part of `plan.toml` that binds the analysis."""

    primary: str = "total_rate"
    negligible_pct: Percent = 100 * NEGLIGIBLE
    max_cost_pct: Percent = 2.0
    prediction: str | None = None
    amendments: list[Amendment] = []


class Job(NamedTuple):
    """A request that names its `item`, and so can be paired across arms."""

    row: int
    item: str | int
    tags: dict[str, str]


@dataclass(frozen=True)
class Trace:
    """Samples as one matrix per column: a row per tick, a column per card, NaN where unknown."""

    epoch_s: Vector
    gpus: tuple[int, ...]
    readings: dict[str, Vector]
    row_count: int

    @classmethod
    def of(cls, rows: Rows, gpus: tuple[int, ...]) -> "Trace":
        """Rows of other cards are someone else's, and are left out."""
        card = np.full(len(rows), -1)
        for position, gpu in enumerate(gpus):
            card[rows["gpu"] == gpu] = position
        ours = card >= 0
        epoch_s, tick = np.unique(rows["timestamp_utc"][ours], return_inverse=True)
        readings = {}
        for name, column in rows.columns.items():
            if name not in ("timestamp_utc", "gpu") and not np.isnan(column[ours]).all():
                readings[name] = np.full((len(epoch_s), len(gpus)), np.nan)
                readings[name][tick, card[ours]] = column[ours]
        return cls(epoch_s, gpus, readings, len(rows))


@dataclass(frozen=True, eq=False)
class Rung:
    summary: Summary
    files: frozenset[str]
    gpus: tuple[int, ...]
    start_s: float
    end_s: float
    requests: Rows
    edges: Rows
    traces: dict[str, Trace]
    counters: list[CounterDelta]
    jobs: list[Job]
    errors: list[tuple[str, int, str]]
    """File, line and text of each failed request."""
    excluded_requests: dict[int, str]
    """Cause, by line of `raw.jsonl`."""
    excluded: str | None = None

    @property
    def id(self) -> str:
        return self.summary.rung

    @property
    def window_s(self) -> float:
        """Instants are whole microseconds; rounding drops the noise of subtracting two epochs."""
        return round(self.end_s - self.start_s, 6)

    @property
    def is_ok(self) -> bool:
        return self.summary.status == "ok"

    @property
    def counts(self) -> bool:
        return self.is_ok and self.excluded is None

    def path(self, name: str = "summary.json") -> str:
        return f"rungs/{self.id}/{name}"

    @cached_property
    def limits_w(self) -> dict[int, float]:
        """The limit that the summary states for each card."""
        stated = self.summary.power_limit_w
        if isinstance(stated, dict):
            each = [stated.get(str(gpu), stated.get(f"gpu{gpu}")) for gpu in self.gpus]
        else:
            each = stated if isinstance(stated, list) else [stated] * len(self.gpus)
        return {gpu: limit for gpu, limit in zip(self.gpus, each, strict=False) if limit is not None}


@dataclass(frozen=True, eq=False)
class Kit:
    info: KitInfo
    plan: Registration
    rungs: list[Rung]
    """In the order in which they ran."""
    streams: dict[str, Trace]
    folder: Folder = field(repr=False)

    @property
    def simulated(self) -> bool:
        return self.info.origin == "simulated"

    def allowing_cost(self, max_cost_pct: float | None) -> "Kit":
        return (
            self if max_cost_pct is None else replace(self, plan=structs.replace(self.plan, max_cost_pct=max_cost_pct))
        )

    def card(self, gpu: int) -> Gpu:
        return next(card for card in self.info.gpus if card.gpu == gpu)

    def baseline(self, lane: str) -> str | None:
        baseline = self.info.baseline
        return baseline if isinstance(baseline, str) else baseline.get(lane)
