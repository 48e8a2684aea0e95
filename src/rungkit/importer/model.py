"""What the readers hand over: sources, and the runs found in them. Moments are microseconds since the epoch."""

import gc
import json
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from datetime import tzinfo
from functools import cache, cached_property
from pathlib import Path
from typing import Literal, TextIO

from rungkit.errors import RungkitError
from rungkit.kit.privacy import local_names, scrub
from rungkit.kit.records import Edge, KitInfo, Request, Scalar, Summary

SECOND = 1_000_000
Window = tuple[int, int]
Rows = Literal["samples", "requests", "runs"]


@contextmanager
def without_collector() -> Iterator[None]:
    """Rows hold no cycles, and searching millions of them for some takes a third of the time of reading them."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@cache
def _local_names() -> list[str]:
    return local_names()


def public(text: str) -> str:
    """Free text from the user's files, fit to publish."""
    return scrub(text, _local_names())


def name_key(name: str) -> str:
    """Equal for two spellings of one typed name."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")


@dataclass(frozen=True)
class Labels:
    """Where a run belongs in the kit. None means that nobody has said."""

    lane: str | None = None
    arm: str | None = None
    limit: float | None = None
    concurrency: int | None = None
    block: int | None = None

    def over(self, fallback: "Labels") -> "Labels":
        own = {each.name: getattr(self, each.name) for each in fields(self)}
        return Labels(**{name: getattr(fallback, name) if value is None else value for name, value in own.items()})

    def agrees_with(self, other: "Labels") -> bool:
        return all(a is None or b is None or a == b for a, b in zip(self.key, other.key, strict=True))

    @cached_property
    def key(self) -> tuple[str | float | None, ...]:
        names = (name and name_key(name) for name in (self.lane, self.arm))
        return *names, self.limit, self.concurrency, self.block


@dataclass(eq=False)
class Source:
    """An original file, how to read it, and what was done with it."""

    path: Path
    labels: Labels = Labels()
    columns: tuple[str, ...] = ()
    rows: Rows | None = None
    zone: tzinfo | None = None
    cards: int | None = None
    unit: str = "token"
    name: str = ""
    shown_as: str | None = None
    kind: str = ""
    notes: list[str] = field(default_factory=list)

    @property
    def place(self) -> str:
        return self.shown_as or str(self.path)

    def open(self) -> TextIO:
        """The file as text, by its byte-order mark: PowerShell's `>` writes UTF-16."""
        with self.path.open("rb") as file:
            encoding = json.detect_encoding(file.read(4))
        return self.path.open(encoding=encoding, errors="replace")

    def error(self, message: str, line: int | None = None) -> RungkitError:
        return RungkitError(f"{self.place}:{line}: {message}" if line else f"{self.place}: {message}")

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)


@dataclass(eq=False)
class Run:
    """One timed run, which becomes one rung. It has either `requests` or figures `reported` by `tool`."""

    source: Source
    tool: str
    labels: Labels = Labels()
    window: Window | None = None
    # The window is right to a few seconds only; or it would be known, given the source's zone.
    rough_window: bool = False
    lacks_zone: bool = False
    requests: list[Request] | None = None
    edges: list[Edge] = field(default_factory=list)
    reported: dict[str, float | None] = field(default_factory=dict)
    requests_ok: int | None = None
    requests_failed: int | None = None
    # The rates of a tool's own repeats within the run.
    repeats: list[float] = field(default_factory=list)
    # A guess from mean latency, used only when `labels` has no concurrency.
    mean_in_flight: float | None = None
    # Runs of different tests or workloads are different lanes; different setups are different arms.
    test: str | None = None
    workload: dict[str, Scalar] = field(default_factory=dict)
    setup: dict[str, Scalar] = field(default_factory=dict)
    software: dict[str, Scalar] = field(default_factory=dict)
    # Equal for two exports of one run, which must not pass for repeats.
    identity: tuple[object, ...] | None = None
    # A rung taken from another kit keeps its own name, status and details.
    summary: Summary | None = None
    kit: KitInfo | None = None
