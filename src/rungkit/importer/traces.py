"""Write rows of the timeline as the kit's power and throttle files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rungkit.importer.timeline import Indices, Timeline
from rungkit.kit.records import POWER_COLUMNS, THROTTLE_COLUMNS, CounterDelta
from rungkit.kit.writing import write_csv, write_json

_BATCH_ROWS = 32_768
_COUNTER = "sw_power_cap_us"


def _texts(values: NDArray[np.generic]) -> list[str]:
    """Each distinct value is spelled once."""
    distinct, which = np.unique(values, return_inverse=True)
    if distinct.dtype == np.int64:
        words = np.datetime_as_string(distinct.astype("datetime64[us]"), timezone="UTC").tolist()
    else:
        words = ["" if word == "nan" else word.removesuffix(".0") for word in distinct.astype(str).tolist()]
    spelled: list[str] = np.array(words, dtype=object)[which].tolist()
    return spelled


def _lines(timeline: Timeline, rows: Indices, names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    unknown = np.broadcast_to(np.float32("nan"), len(timeline.times))
    columns: list[NDArray[np.generic]] = [
        timeline.times,
        timeline.gpus,
        *(timeline.readings.get(name, unknown) for name in names),
    ]
    for first in range(0, len(rows), _BATCH_ROWS):
        batch = rows[first : first + _BATCH_ROWS]
        yield from zip(*(_texts(column[batch]) for column in columns), strict=True)


def write_traces(folder: Path, timeline: Timeline, rows: Indices) -> None:
    for file, columns in (("power.csv", POWER_COLUMNS), ("throttle.csv", THROTTLE_COLUMNS)):
        if any(name in timeline.readings for name in columns[2:]):
            names = [columns[2], *(name for name in columns[3:] if name in timeline.readings)]
            write_csv(folder / file, [*columns[:2], *names], _lines(timeline, rows, names))


def write_counters(folder: Path, timeline: Timeline, rows: Indices, gpus: Sequence[int]) -> None:
    """The counter at each card's first and last sample in the window."""
    if _COUNTER not in timeline.readings:
        return
    deltas = []
    for gpu in gpus:
        counts = timeline.readings[_COUNTER][rows[timeline.gpus[rows] == gpu]]
        if len(counts := counts[~np.isnan(counts)]) > 1:
            deltas.append(CounterDelta(gpu=gpu, counter=_COUNTER, pre=float(counts[0]), post=float(counts[-1])))
    if deltas:
        write_json(folder / "throttle-delta.json", deltas)
