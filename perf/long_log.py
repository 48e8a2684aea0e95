"""Time `rungkit import` on a long synthetic nvidia-smi log: 8 cards at 1 Hz, each under its own stamp.

python perf/long_log.py            # one day and ten, alone and cut to a run every ten minutes
python perf/long_log.py --days 1
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

CARDS = 8
START = datetime(2026, 8, 25, tzinfo=UTC)
UTC_OFFSET = timedelta(hours=2)
CYCLE_S, BUSY_FROM_S, BUSY_TO_S = 600, 100, 400
HEADER = (
    "timestamp, index, name, uuid, power.draw [W], power.limit [W], clocks.current.sm [MHz], temperature.gpu, "
    "utilization.gpu [%], clocks_event_reasons.sw_power_cap, clocks_event_reasons_counters.sw_power_cap [us]\n"
)


def write_log(path: Path, seconds: int) -> None:
    chance, capped_us = random.Random(1), [0] * CARDS
    with path.open("w") as file:
        file.write(HEADER)
        for second in range(seconds):
            stamp = f"{START + UTC_OFFSET + timedelta(seconds=second):%Y/%m/%d %H:%M:%S}"
            busy = BUSY_FROM_S <= second % CYCLE_S <= BUSY_TO_S
            for gpu in range(CARDS):
                capped_us[gpu] += busy * chance.randrange(10**6)
                watts = chance.uniform(550, 700) if busy else chance.uniform(60, 90)
                file.write(
                    f"{stamp}.{100 + 3 * gpu + chance.randrange(3)}, {gpu}, Synthetic card, GPU-{gpu:08x}-0000, "
                    f"{watts:.2f} W, 700.00 W, {chance.randrange(1500, 1980, 15)} MHz, {chance.randrange(40, 80)}, "
                    f"{100 * busy} %, {'Active' if busy else 'Not Active'}, {capped_us[gpu]} us\n"
                )


def write_runs(path: Path, seconds: int) -> None:
    starts = range(int(START.timestamp()), int(START.timestamp()) + seconds - BUSY_TO_S, CYCLE_S)
    rows = (
        f"{'ab'[n % 2]},{start + BUSY_FROM_S},{start + BUSY_TO_S + 1},{1000 + n % 7}\n"
        for n, start in enumerate(starts)
    )
    path.write_text("arm,start,end,total_rate\n" + "".join(rows))


def timed_import(files: list[Path], kit: Path) -> tuple[float, float]:
    """Wall seconds and peak resident megabytes."""
    command = [sys.executable, "-m", "rungkit", "import", *map(str, files), "--tz", "Europe/Berlin", "-o", str(kit)]
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("The import failed.")
    return time.perf_counter() - began, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--days", type=float, nargs="+", default=[1, 10])
    print(f"{'days':>5} {'rows':>10} {'case':>12} {'seconds':>8} {'peak MB':>8} {'µs a row':>9}")
    for days in parser.parse_args().days:
        seconds = round(days * 86_400)
        with tempfile.TemporaryDirectory() as scratch:
            log, runs = Path(scratch, "smi.csv"), Path(scratch, "runs.csv")
            write_log(log, seconds)
            write_runs(runs, seconds)
            for case, files in (("alone", [log]), ("cut to runs", [log, runs])):
                wall_s, peak_mb = timed_import(files, Path(scratch, case))
                rows = seconds * CARDS
                line = f"{days:5g} {rows:10,} {case:>12} {wall_s:8.1f} {peak_mb:8.0f} {1e6 * wall_s / rows:9.1f}"
                print(line, flush=True)


if __name__ == "__main__":
    main()
