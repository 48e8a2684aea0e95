"""Load a kit from its files, collecting every error on the way."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import Struct

from rungkit.errors import RungkitError
from rungkit.generator.reading import rules
from rungkit.generator.reading.files import Folder, check_seal, read_folder
from rungkit.generator.reading.model import Job, Kit, Registration, Rung, Trace
from rungkit.generator.reading.problems import Faults, Refusal, line_of
from rungkit.generator.reading.rows import read_csv, read_instants, read_json, read_jsonl, read_toml
from rungkit.kit import records
from rungkit.kit.records import CounterDelta, Edge, KitInfo, Request, Summary

TRACES = {"power.csv": records.POWER_COLUMNS, "throttle.csv": records.THROTTLE_COLUMNS}
RUNG_FILES = ("summary.json", "raw.jsonl", "edges.jsonl", "throttle-delta.json", *TRACES)
REQUEST_NUMBERS = (
    *("ok", "duration_s", "output", "prompt_tokens", "ttft_s", "decode_s"),
    *("first_chunk_tokens", "cached_tokens", "load_s", "server_prefill_s"),
)
_READABLE_SLUG = re.compile(r"(?!\.+$)[A-Za-z0-9._-]{1,120}")
_UNREADABLE_KIT = KitInfo(format=records.FORMAT, origin="imported", baseline="", gpus=[])


class _Versioned(Struct):
    format: int


def read_kit_folder(path: Path) -> Folder:
    if not any((path / name).exists() for name in ("kit.json", "rungs")):
        inside = sorted(str(found.parent) for found in path.glob("*/kit.json"))
        hint = f" Did you mean {inside[-1]}?" if inside else ""
        raise RungkitError(f"{path} is not a kit: it has no kit.json.{hint}")
    return read_folder(path)


def open_kit(path: Path) -> Kit:
    """The kit at `path`, or a refusal that names each error under that path."""
    return load_kit(read_kit_folder(path), f"{path}/")


def load_kit(folder: Folder, shown_prefix: str = "") -> Kit:
    faults = Faults()
    kit = _load(folder, faults)
    if kit is None or faults.errors():
        raise Refusal(replace(error, file=shown_prefix + error.file) for error in faults.errors())
    return kit


def _load(folder: Folder, faults: Faults) -> Kit | None:
    files = folder.files
    check_seal(folder, faults)
    info = None
    if "kit.json" not in files:
        faults.add("file-missing", "kit.json", 1, "Every kit needs this file. Restore it.")
    elif versioned := read_json(files["kit.json"], "kit.json", _Versioned, faults):
        if versioned.format != records.FORMAT:
            remedy = "Upgrade rungkit." if versioned.format > records.FORMAT else "No such format exists."
            message = f"The kit is format {versioned.format}; this rungkit reads format {records.FORMAT}. {remedy}"
            faults.add("format", "kit.json", line_of(files["kit.json"], '"format"'), message)
            return None  # its other files may follow rules that are unknown here
        info = read_json(files["kit.json"], "kit.json", KitInfo, faults)
    cards = tuple(card.gpu for card in info.gpus) if info else ()
    if len(set(cards)) < len(cards):
        faults.add("bad-value", "kit.json", line_of(files["kit.json"], '"gpus"'), "A card is listed twice. Keep one.")
    plan = read_toml(files.get("plan.toml", b""), "plan.toml", Registration, faults) or Registration()
    if plan.primary not in records.PRIMARY_METRICS:
        message = f"primary is {plan.primary!r}. Name one of {', '.join(records.PRIMARY_METRICS)}."
        faults.add("bad-value", "plan.toml", line_of(files["plan.toml"], "primary"), message)
    names = sorted({name.split("/")[1] for name in files if name.startswith("rungs/") and name.count("/") > 1})
    rungs = [rung for name in names if (rung := _load_rung(name, files, info or _UNREADABLE_KIT, faults))]
    rungs.sort(key=lambda rung: (math.inf if math.isnan(rung.start_s) else rung.start_s, rung.summary.block))
    rules.check_rungs_together(rungs, files, faults)
    streams = {}
    for name, columns in TRACES.items():
        file = f"streams/{name}"
        if file in files and (rows := read_csv(files[file], file, columns, faults)) is not None:
            rules.check_samples(rows, info or _UNREADABLE_KIT, faults)
            streams[name] = Trace.of(rows, cards)
    return Kit(info, plan, rungs, streams, folder) if info else None


def _check_summary(summary: Summary, name: str, data: bytes, info: KitInfo, faults: Faults) -> tuple[float, float]:
    """The window in epoch seconds, NaN where there is none to trust."""
    file = f"rungs/{name}/summary.json"

    def fault(key: str, message: str) -> None:
        faults.add("bad-value", file, line_of(data, f'"{key}"'), message)

    if summary.rung != name:
        fault("rung", f"The summary is for {summary.rung!r}, but its folder is {name!r}. Make them agree.")
    for key, slug in (("lane", summary.lane), ("arm", summary.arm)):
        if not _READABLE_SLUG.fullmatch(slug) or slug == records.RESERVED_LANE:
            fault(key, f"{key} {slug[:60]!r} must be letters, digits, '.', '_' or '-', and not 'kit'. Use a label.")
    cards = [card.gpu for card in info.gpus]
    gpus = cards if summary.gpus is None else summary.gpus
    if info is not _UNREADABLE_KIT:
        if not set(gpus) <= set(cards) or len(set(gpus)) < len(gpus):
            fault("gpus", f"gpus is {gpus}, but kit.json lists {cards}. Name each card once, from that list.")
        if isinstance(summary.power_limit_w, list) and len(summary.power_limit_w) != len(gpus):
            fault("power_limit_w", f"Give one limit, or one for each of the rung's {len(gpus)} cards.")
    window = []
    for key, text in (("started_utc", summary.started_utc), ("ended_utc", summary.ended_utc)):
        if text is None and not summary.reported_by:
            fault(key, f"{key} is null. Only a rung with reported_by may lack its window.")
        line = line_of(data, f'"{key}"')
        window.append(math.nan if text is None else float(read_instants([text], file, [line], faults)[0]))
    start_s, end_s = window
    if end_s < start_s or (end_s == start_s and summary.status == "ok"):
        fault("ended_utc", "The window must end after it starts. Correct its stamps.")
    return (start_s, end_s) if start_s <= end_s else (math.nan, math.nan)


def _load_rung(name: str, files: dict[str, bytes], info: KitInfo, faults: Faults) -> Rung | None:
    prefix = f"rungs/{name}/"
    raw_file, edges_file, summary_file = prefix + "raw.jsonl", prefix + "edges.jsonl", prefix + "summary.json"
    requests, request_records = read_jsonl(files.get(raw_file, b""), raw_file, Request, REQUEST_NUMBERS, faults)
    edges, edge_records = read_jsonl(files.get(edges_file, b""), edges_file, Edge, ("ok", "output_inside"), faults)
    samples = {
        trace: rows
        for trace, columns in TRACES.items()
        if prefix + trace in files
        and (rows := read_csv(files[prefix + trace], prefix + trace, columns, faults)) is not None
    }
    delta_file = prefix + "throttle-delta.json"
    counters = read_json(files.get(delta_file, b"[]"), delta_file, list[CounterDelta], faults) or []
    if summary_file not in files:
        faults.add("file-missing", summary_file, 1, "Every rung needs this file. Restore it.")
    summary = read_json(files[summary_file], summary_file, Summary, faults) if summary_file in files else None
    if summary is None:
        for rows in samples.values():
            rules.check_samples(rows, info, faults)
        return None
    if raw_file not in files and not summary.reported_by:
        faults.add("file-missing", raw_file, 1, "Every rung needs this file, even an empty one. Restore it.")
    start_s, end_s = _check_summary(summary, name, files[summary_file], info, faults)
    summary.rung = name
    gpus = tuple(card.gpu for card in info.gpus) if summary.gpus is None else tuple(summary.gpus)
    rung = Rung(
        summary,
        frozenset(name for name in RUNG_FILES if prefix + name in files),
        gpus,
        start_s,
        end_s,
        requests,
        edges,
        traces={trace: Trace.of(rows, gpus) for trace, rows in samples.items()},
        counters=[counter for counter in counters if counter.gpu in gpus],
        jobs=[
            Job(row, each.item, each.tags or {}) for row, each in enumerate(request_records) if each.item is not None
        ],
        errors=[
            (rows.file, int(rows.lines[row]), each[row].error or "no reason recorded")
            for rows, each in ((requests, request_records), (edges, edge_records))
            for row in np.flatnonzero(rows["ok"] == 0)
        ],
        excluded_requests={
            int(requests.lines[row]): each.excluded for row, each in enumerate(request_records) if each.excluded
        },
    )
    rules.check_requests(rung, files[summary_file], raw_file in files, faults)
    for rows in samples.values():
        rules.check_trace(rows, rung, info, faults)
    return rung
