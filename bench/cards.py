"""What the collector needs of a card, whether it is real or modelled."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rungkit.errors import RungkitError
from rungkit.kit.records import Gpu, PcieLink, Scalar


class CardLost(RungkitError):
    """The card no longer answers."""


class WriteRefused(RungkitError):
    """A setting was not accepted."""


class NoPermission(WriteRefused):
    """It takes root."""


class Reading(NamedTuple):
    """None is what the card cannot report. The first seven are the columns of power.csv, in order."""

    power_w: float | None
    power_limit_w: float | None
    sm_clock_mhz: int | None
    mem_clock_mhz: int | None
    temperature_c: int | None
    utilization_pct: int | None
    energy_j: float | None
    reasons: int | None
    capped_us: int | None


class Card(ABC):
    uuid: str
    facts: Gpu
    instant_power: bool  # otherwise the driver's reading, which newer cards average over a second

    @property
    def index(self) -> int:
        return self.facts.gpu

    @abstractmethod
    def read(self) -> Reading: ...

    @abstractmethod
    def requested_limit_w(self) -> float | None:
        """What software last asked for, which is what to put back."""

    @abstractmethod
    def enforced_limit_w(self) -> float | None:
        """The result of every limiter, which is what to read back."""

    @abstractmethod
    def link(self) -> PcieLink: ...

    @abstractmethod
    def process_ids(self) -> list[int] | None: ...

    @abstractmethod
    def set_limit(self, watts: float) -> None: ...

    @abstractmethod
    def lock_clock(self, mhz: int | None) -> None:
        """None lifts the lock."""


@dataclass
class Box:
    cards: list[Card]
    software: dict[str, Scalar] = field(default_factory=dict)
    absence: str | None = None  # why there are no cards
    lost: list[int] = field(default_factory=list)  # indices that the driver lists and cannot reach

    def choose(self, wanted: Sequence[str]) -> list[Card]:
        """Cards by index, or by UUID or the start of one. Raises `ValueError`."""
        chosen = {}
        for name in wanted:
            if name.isdecimal():
                matches = [card for card in self.cards if card.index == int(name)]
            else:
                matches = [card for card in self.cards if card.uuid.lower().startswith(name.lower())]
            if len(matches) != 1:
                fault = "could be several cards" if matches else "is not a card here"
                raise ValueError(f"{name!r} {fault}. {self.inventory()}")
            chosen[matches[0].index] = matches[0]
        return list(chosen.values())

    def inventory(self) -> str:
        listing = ", ".join(f"{card.index} ({card.facts.name})" for card in self.cards)
        return f"This machine has {listing}." if listing else f"No card was found: {self.absence}."
