"""Give each run its samples, and make rungs of the logs that no run claims."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from rungkit.errors import RungkitError
from rungkit.importer.clock import wall_time
from rungkit.importer.model import SECOND, Labels, Run, Window
from rungkit.importer.telemetry import Cards, Log, Readings
from rungkit.importer.timeline import Indices, Timeline, span_of
from rungkit.kit.records import BUSY_PCT, LIMIT_TOLERANCE_W, Request

MOST_PIECES = 2000
_WORKING_PCT = 5


@dataclass(eq=False)
class Cut:
    """A run with its share of the timeline. `unpowered` says why it has none, where it should."""

    run: Run
    gpus: list[int] = field(default_factory=list)
    rows: Indices | None = None
    limits_w: list[float | None] = field(default_factory=list)
    unpowered: str | None = None


def cards_at_work(timeline: Timeline, windows: Sequence[Window], cards: list[int]) -> list[int] | None:
    """The cards that the runs used, where the log leaves no doubt: a card busy throughout may be someone else's."""
    if len(cards) == 1:
        return cards
    if (load := timeline.readings.get("utilization_pct")) is None:
        return None
    inside = np.zeros(len(load), dtype=bool)
    for window in windows:
        inside[timeline.rows(window, cards)] = True
    working, rests = [], []
    for gpu in cards:
        own = (timeline.gpus == gpu) & ~np.isnan(load)
        if not own.any():
            return None
        if (own & inside).any() and load[own & inside].mean() >= _WORKING_PCT:
            working.append(gpu)
            between = load[own & ~inside]
            rests.append(len(between) > 0 and (between < _WORKING_PCT).mean() >= 0.2)
    return working if len(working) == 1 or (working and all(rests)) else None


def _hole(timeline: Timeline, rows: Indices, window: Window, gpus: Sequence[int]) -> str | None:
    for gpu in gpus:
        times = timeline.times[rows[timeline.gpus[rows] == gpu]]
        if not len(times):
            return f"the log has no sample of card {gpu} in its window"
        if (gap := int(np.diff(times, prepend=window[0], append=window[1]).max())) > timeline.longest_gap:
            return f"the log misses {gap / SECOND:.1f} s of its window"
    return None


def _limits_seen(gpus: Cards, readings: Readings, cards: Sequence[int]) -> list[list[float]]:
    limits = readings.get("power_limit_w", np.full(len(gpus), np.nan))
    return [[float(str(w)) for w in np.unique(limits[gpus == gpu]) if not np.isnan(w)] for gpu in cards]


def _take_limits(cut: Cut, gpus: Cards, readings: Readings) -> None:
    """The log's own limit is the truth: a name that says otherwise means that the limit never took."""
    run = cut.run
    stated, cut.limits_w = run.labels.limit, []
    for gpu, seen in zip(cut.gpus, _limits_seen(gpus, readings, cut.gpus), strict=True):
        if stated and (wrong := [w for w in seen if abs(w - stated) > LIMIT_TOLERANCE_W]):
            raise run.source.error(
                f"it is labelled {stated:g} W, but the log shows card {gpu} at a limit of {wrong[0]:g} W during that "
                "run. Correct the label or leave the run out; if that card was not under test, give --gpus."
            )
        if len(seen) > 1 and not stated:
            run.source.note(f"Card {gpu}'s limit changed during a run, which therefore has no one limit.")
        cut.limits_w.append(stated or (seen[0] if len(seen) == 1 else None))


def cut_run(run: Run, timeline: Timeline, gpus: list[int]) -> Cut:
    assert run.window
    cut, rows = Cut(run, gpus), timeline.rows(run.window, gpus)
    if run.summary is None or run.summary.status == "ok":
        cut.unpowered = _hole(timeline, rows, run.window, gpus)
        limits = {name: values[rows] for name, values in timeline.readings.items() if name == "power_limit_w"}
        _take_limits(cut, timeline.gpus[rows], limits)
    cut.rows = None if cut.unpowered or not len(rows) else rows
    return cut


def refuse_overlaps(cuts: Sequence[Cut]) -> None:
    latest: dict[int, tuple[int, Run]] = {}
    for window, cut in sorted(((cut.run.window, cut) for cut in cuts if cut.run.window), key=lambda pair: pair[0]):
        for gpu in cut.gpus:
            if gpu in latest and latest[gpu][0] > window[0]:
                raise cut.run.source.error(
                    f"a run that starts at {wall_time(window[0])} UTC overlaps one of {latest[gpu][1].source.path} on "
                    f"card {gpu}, so their watts cannot be told apart. Import them into separate kits."
                )
            latest[gpu] = window[1], cut.run


def power_figures(gpus: Cards, readings: Readings, cards: Sequence[int]) -> dict[str, float | None]:
    """The kit's power metrics for samples that have no dates: each card's n-th row is the n-th tick."""
    own = [np.flatnonzero(gpus == gpu) for gpu in cards]
    ticks = np.stack([rows[: min(map(len, own))] for rows in own], axis=1)

    def matrix(name: str) -> np.ndarray:
        # Through text, so that single precision's 433.78 stays 433.78.
        return readings[name][ticks].astype(str).astype(float) if name in readings else np.full(ticks.shape, np.nan)

    def over(values: np.ndarray, reduce: str) -> float | None:
        known = values[~np.isnan(values)]
        return round(float(getattr(known, reduce)()), 9) if len(known) else None

    watts, busy = matrix("power_w").sum(axis=1), (matrix("utilization_pct") >= BUSY_PCT).any(axis=1)
    return {
        "mean_w": over(watts, "mean"),
        "peak_w": over(watts, "max"),
        "busy_w": over(watts[busy], "mean"),
        "busy_mhz": over(matrix("sm_clock_mhz").mean(axis=1)[busy], "mean"),
        "peak_c": over(matrix("temperature_c"), "max"),
    }


def add_power(cut: Cut, log: Log, gpus: list[int], *, with_mean: bool) -> None:
    """Summarise a whole log beside a run. Its mean takes in the idle time, so only a lone log gives one."""
    figures = power_figures(log.gpus, log.readings, gpus)
    cut.gpus = gpus
    cut.run.reported = {name: w for name, w in figures.items() if with_mean or name != "mean_w"} | cut.run.reported
    _take_limits(cut, log.gpus, log.readings)


def log_run(log: Log, window: Window | None) -> Run:
    labels = log.source.labels.over(Labels(concurrency=1))
    counts = None if window is None else 0
    requests: list[Request] | None = None if window is None else []
    return Run(
        log.source, log.source.kind, labels, window, requests=requests, requests_ok=counts, requests_failed=counts
    )


def _pieces(timeline: Timeline, window: Window, gpus: list[int]) -> list[Window]:
    """The stretches of `window` in which every card reports without a hole, at one limit."""
    rows = timeline.rows(window, gpus)
    times, cards = timeline.times[rows], timeline.gpus[rows]
    breaks = [times[:1], times[-1:] + 1]
    for gpu in gpus:
        own = times[cards == gpu]
        holes = np.flatnonzero(np.diff(own, prepend=times[0], append=times[-1]) > timeline.longest_gap)
        breaks += [own[holes[holes > 0] - 1] + 1, own[holes[holes < len(own)]]]
        if "power_limit_w" in timeline.readings:
            limits = timeline.readings["power_limit_w"][rows[cards == gpu]]
            known = ~np.isnan(limits)
            breaks.append(own[known][1:][np.diff(limits[known]) != 0])
    edges = np.unique(np.searchsorted(times, np.concatenate(breaks))).tolist()
    return [
        (int(times[first]), int(times[last - 1])) for first, last in pairwise(edges) if times[last - 1] > times[first]
    ]


def _is_at(limit_w: float | None, timeline: Timeline, window: Window, gpus: list[int]) -> bool:
    if limit_w is None or (limits := timeline.readings.get("power_limit_w")) is None:
        return True
    return not (np.abs(limits[timeline.rows(window, gpus)] - limit_w) > LIMIT_TOLERANCE_W).any()


def cut_lone_logs(logs: Sequence[Log], timeline: Timeline, chosen: list[int] | None) -> list[Cut]:
    """Logs of different cards that ran side by side under the same labels make one rung."""
    groups: list[tuple[Log, list[int], set[int]]] = []
    for log in sorted(logs, key=span_of):
        (start, end), cards = span_of(log), {card.gpu for card in log.cards if chosen is None or card.gpu in chosen}
        if groups and start < groups[-1][1][1] and log.source.labels == groups[-1][0].source.labels:
            groups[-1][1][1] = max(groups[-1][1][1], end)
            groups[-1][2].update(cards)
        elif cards:
            # A card's stamp may have moved back to that of its tick.
            before = timeline.times[np.searchsorted(timeline.times, start, side="right") - 1]
            groups.append((log, [int(before), end], cards))
    cuts = []
    for log, (start, end), cards in groups:
        pieces = _pieces(timeline, (start, end), sorted(cards))
        if len(pieces) > MOST_PIECES:
            raise RungkitError(f"{log.source.path}: its pauses and limits part it into over {MOST_PIECES:,} rungs.")
        # A logger is often started a moment before the limit is set.
        labelled = [piece for piece in pieces if _is_at(log.source.labels.limit, timeline, piece, sorted(cards))]
        tried = (cut_run(log_run(log, piece), timeline, sorted(cards)) for piece in labelled or pieces)
        whole = [cut for cut in tried if not cut.unpowered]
        if len(whole) < len(pieces):
            log.source.note("Stretches that lack a card, or are not at the file's limit, are in streams/.")
        if not whole:
            raise log.source.error("it has no stretch in which all its cards report. Choose some with --gpus.")
        if len(whole) > 1:
            log.source.note(f"It makes {len(whole)} rungs: a new one starts after a pause or a change of limit.")
        cuts += whole
    return cuts
