"""A SYNTHETIC kit of 12 rungs and 4,044 requests, whose rows add up to the record of a 600 W / 450 W bench."""

import random
from pathlib import Path
from typing import Any, NamedTuple

from fixtures import kits

START, FROZEN_US, RESUMES = 1787685300.0, 6_584_407, 1787688303.992
Rows = list[dict[str, Any]]


class Rung(NamedTuple):
    lane: str
    streams: int
    limit_w: int
    block: int
    seconds: float
    requests: int
    stream_rate: float
    ttft_s: float
    samples: int
    busy: int
    busy_w: float
    busy_mhz: float
    peak_c: int
    flagged: int
    above_450_w: int

    def longer(self, scale: int) -> "Rung":
        counts = ("seconds", "requests", "samples", "busy", "flagged", "above_450_w")
        return self._replace(**{name: getattr(self, name) * scale for name in counts})


RUNGS = [
    Rung("sparse-burst", 1, 600, 1, 6.0, 3, 215.0, 0.019, 12, 9, 330.0, 2812, 52, 0, 0),
    Rung("sparse-burst", 16, 600, 1, 8.0, 48, 170.0, 0.090, 16, 1, 400.0, 2812, 55, 0, 0),
    Rung("sparse-burst", 1, 450, 1, 6.5, 3, 214.8, 0.019, 13, 9, 331.0, 2812, 52, 0, 0),
    Rung("sparse-burst", 16, 450, 1, 8.8, 48, 146.71, 0.090, 17, 2, 380.0, 2812, 55, 0, 0),
    Rung("sparse", 16, 600, 1, 103.0, 960, 170.16, 0.090, 205, 191, 407.8, 2797, 68, 0, 7),
    Rung("sparse", 16, 450, 1, 105.0, 960, 170.17, 0.090, 210, 196, 415.0, 2797, 69, 0, 0),
    Rung("sparse", 16, 600, 2, 104.854, 960, 170.32, 0.090, 209, 195, 417.8, 2797, 70, 0, 9),
    Rung("sparse", 16, 450, 2, 106.05, 960, 170.01, 0.090, 213, 198, 423.0, 2797, 70, 0, 0),
    Rung("dense", 1, 600, 1, 12.5, 3, 95.0, 0.0206, 25, 20, 520.8, 2737, 66, 0, 0),
    Rung("dense", 16, 600, 1, 134.5, 48, 94.64, 0.0206, 269, 266, 586.53, 2763.6, 83, 0, 0),
    Rung("dense", 1, 450, 1, 12.0, 3, 93.67, 0.0222, 24, 20, 428.6, 2409, 62, 1, 0),
    Rung("dense", 16, 450, 1, 137.5, 48, 92.74, 0.0222, 275, 271, 448.44, 2246, 72, 119, 0),
]


def _around(chance: random.Random, centre: float, spread: float, count: int) -> list[float]:
    """Values whose mean and median are both `centre`."""
    half = [chance.uniform(0, spread) for _ in range(count // 2)]
    return chance.sample([centre + d for d in half] + [centre - d for d in half] + [centre] * (count % 2), count)


def _requests(chance: random.Random, rung: Rung, start: float) -> Rows:
    wave_s, rows = rung.seconds * rung.streams / rung.requests, []
    for i, rate in enumerate(_around(chance, rung.stream_rate, 0.3, rung.requests)):
        began, decode_s = start + 0.001 + i // rung.streams * wave_s, 255 / rate
        wait_s = rung.ttft_s + (i % rung.streams * wave_s / rung.streams if rung.lane == "dense" else 0)
        rows.append(
            {"started_utc": kits.utc(began), "ended_utc": kits.utc(began + wait_s + decode_s), "ok": True}
            | {"duration_s": round(wait_s + decode_s, 6), "output": 256, "prompt_tokens": 512}
            | {"ttft_s": round(wait_s, 6), "decode_s": round(decode_s, 6), "first_chunk_tokens": 1}
        )
    return rows


def _traces(chance: random.Random, rung: Rung, start: float) -> tuple[Rows, Rows]:
    busy, high = rung.busy, rung.above_450_w
    draws = _around(chance, (rung.busy_w * busy - 456 * high) / (busy - high), 3, busy - high)
    draws += _around(chance, 456, 5, high)
    chance.shuffle(draws)
    clocks = _around(chance, rung.busy_mhz, 100 if rung.flagged else 0, busy)
    flagged, power, throttle = set(chance.sample(range(busy), rung.flagged)), [], []
    for i in range(rung.samples):
        k = i - (rung.samples - busy)  # negative until the card is busy
        row = {"timestamp_utc": kits.utc(start + (i + 0.5) * rung.seconds / rung.samples), "gpu": 0}
        power.append(
            row
            | {"power_w": round(draws[k], 3) if k >= 0 else 95.0, "power_limit_w": rung.limit_w}
            | {"sm_clock_mhz": round(clocks[k], 1) if k >= 0 else 2610}
            | {"temperature_c": round(rung.peak_c - 20 * (1 - (i + 1) / rung.samples) ** 3)}
            | {"utilization_pct": chance.randint(50, 99) if k >= 0 else chance.randint(0, 49)}
        )
        throttle.append(row | {"sw_power_cap": int(k in flagged), "sw_power_cap_us": FROZEN_US})
    return power, throttle


def write_twin(kit: Path, scale: int) -> None:
    """`scale` makes every rung that many times longer."""
    chance, start = random.Random(20260825), START
    for rung in (rung.longer(scale) for rung in RUNGS):
        folder = kit / "rungs" / f"{rung.lane}-{rung.limit_w}W-c{rung.streams}-b{rung.block}"
        kits.write(
            folder / "summary.json",
            {"rung": folder.name, "lane": rung.lane, "arm": f"{rung.limit_w}W", "concurrency": rung.streams}
            | {"block": rung.block, "unit": "token", "power_limit_w": rung.limit_w, "status": "ok"}
            | {"started_utc": kits.utc(start), "ended_utc": kits.utc(start + rung.seconds)}
            | {"requests_ok": rung.requests, "requests_failed": 0},
        )
        kits.write(folder / "raw.jsonl", _requests(chance, rung, start))
        for name, rows in zip(("power.csv", "throttle.csv"), _traces(chance, rung, start), strict=True):
            kits.write(folder / name, rows)
        frozen = {"gpu": 0, "counter": "sw_power_cap_us", "pre": FROZEN_US, "post": FROZEN_US}
        kits.write(folder / "throttle-delta.json", [frozen])
        start += rung.seconds + 80
    resumes = RESUMES if start < RESUMES - 60 else start + 60
    afterwards = [
        {"timestamp_utc": kits.utc(resumes + 30 * i), "gpu": 0, "sw_power_cap": int(i >= 0)}
        | {"sw_power_cap_us": FROZEN_US + max(0, i + 1) * 1_243_722}
        for i in range(-2, 180)
    ]
    kits.write(kit / "streams/throttle.csv", afterwards)
    card = {"gpu": 0, "name": "Synthetic 96 GB card", "default_limit_w": 600, "max_sm_clock_mhz": 3090}
    info = {"format": 1, "title": "Synthetic twin of a 600 W / 450 W bench", "origin": "simulated", "baseline": "600W"}
    kits.write(kit / "kit.json", info | {"sample_hz": 2, "gpus": [card]})
    kits.seal(kit)
