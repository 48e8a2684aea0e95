"""Requests in the kit's terms, and the runs made of them."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from rungkit.importer.clock import iso
from rungkit.importer.model import SECOND, Labels, Run, Source, Window, public
from rungkit.kit.records import Edge, Request, phases_overrun

FIRST_CHUNK_NOTE = "The size of each first chunk is not recorded and is taken to be one token."


@dataclass(frozen=True, slots=True)
class Timed:
    """A request with its moments still as numbers."""

    start: int
    end: int
    record: Request


@lru_cache(maxsize=1024)
def _cause(error: str) -> str:
    """A traceback's last line."""
    return public(error.strip().rpartition("\n")[2][:2000])[:300]


def timed_request(
    start: int, end: int, *, ok: bool, output: float | None, error: str | None = None, **more: Any
) -> Timed:
    """`more` are further fields of `Request`. A failed request's timings are not those of an answer."""
    duration_s = more.pop("duration_s", None) or (end - start) / SECOND
    known = {name: value for name, value in more.items() if value is not None and (ok or not name.endswith("_s"))}
    if "decode_s" in known and (known["decode_s"] <= 0 or (output or 0) <= known.setdefault("first_chunk_tokens", 1)):
        del known["decode_s"]
    if error:
        known["error"] = _cause(error)
    record = Request(started_utc=iso(start), ended_utc=iso(end), ok=ok, duration_s=duration_s, output=output, **known)
    return Timed(start, end, record)


def most_in_flight(requests: Sequence[Timed]) -> int:
    starts, ends = np.sort([each.start for each in requests]), np.sort([each.end for each in requests])
    return max(1, int((np.arange(1, len(starts) + 1) - np.searchsorted(ends, starts, side="right")).max()))


def edge_of(request: Timed, window: Window) -> Edge:
    """The output inside the window, with tokens taken to arrive evenly after the first."""
    record = request.record
    first = min(request.end, request.start + round((record.ttft_s or 0) * SECOND))
    inside = max(0, min(request.end, window[1]) - max(first, window[0]))
    share = inside / (request.end - first) if request.end > first else float(window[0] <= request.end <= window[1])
    return Edge(
        started_utc=record.started_utc,
        ended_utc=record.ended_utc,
        ok=record.ok,
        output_inside=None if record.output is None else round(record.output * share, 3),
        error=record.error,
    )


def run_of_requests(source: Source, tool: str, requests: Sequence[Timed], labels: Labels, window: Window | None) -> Run:
    """Without a `window`, the run lasts from the first request's start to the last one's end."""
    if not requests:
        raise source.error("it holds no requests.")
    start, end = window or (min(each.start for each in requests), max(each.end for each in requests))
    if end <= start:
        raise source.error("its requests start and end at one moment. Are the times rounded?")
    for record in (each.record for each in requests):
        if phases_overrun((record.ttft_s or 0) + (record.decode_s or 0), record.duration_s or 0):
            raise source.error(f"a request's first-token and decode times exceed its {record.duration_s:g} s.")
    inside = [each.record for each in requests if start <= each.start and each.end <= end]
    crossing = [each for each in requests if each.start < start < each.end or each.start < end < each.end]
    if labels.over(source.labels).concurrency is None:
        labels = labels.over(Labels(concurrency=most_in_flight(requests)))
        source.note("Concurrency is the most requests that were in flight at once.")
    answered = sum(record.ok for record in inside)
    return Run(
        source,
        tool,
        labels,
        (start, end),
        requests=inside,
        edges=[edge_of(each, (start, end)) for each in crossing],
        requests_ok=answered,
        requests_failed=len(inside) - answered,
    )


def figures_of_run(run: Run) -> dict[str, float]:
    """The figures that need no telemetry: recomputed where there are requests, else as reported."""
    found = {name: value for name, value in run.reported.items() if value is not None}
    answered = [record for record in run.requests or () if record.ok]
    outputs = [record.output for record in answered] + [edge.output_inside for edge in run.edges if edge.ok]
    if run.window and outputs and None not in outputs:
        found["total_rate"] = sum(filter(None, outputs)) * SECOND / (run.window[1] - run.window[0])
    counted = [record for record in answered if not record.excluded]
    if rates := [(r.output - (r.first_chunk_tokens or 1)) / r.decode_s for r in counted if r.decode_s and r.output]:
        found["stream_rate"] = statistics.median(rates)
    if waits := [record.ttft_s * 1000 for record in counted if record.ttft_s is not None]:
        found["ttft_p50_ms"], found["ttft_p95_ms"] = np.percentile(waits, [50, 95]).tolist()
    if durations := [record.duration_s for record in counted if record.duration_s is not None]:
        found["latency_p50_s"] = statistics.median(durations)
    return found


def without_window(run: Run) -> Run:
    """Requests timed from an unknown start cannot enter a kit, so the run keeps only their figures."""
    run.reported = dict(figures_of_run(run))
    run.window, run.requests, run.edges = None, None, []
    run.source.note("Its requests have no date or time of day, so only their totals and medians are kept.")
    return run
