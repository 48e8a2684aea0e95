"""The synthetic kits and sites that the timed commands read. Each is written once a run."""

import random
import shutil
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from fixtures import kits
from processes import RUNGKIT, measure
from twin import write_twin

LIMITS_W = (600, 525, 450, 375, 300)


def _write_sweep(kit: Path, lanes: int, blocks: int) -> None:
    """Five limits in shuffled blocks. A rung has 16 requests and 20 samples."""
    writer, chance = kits.KitWriter(kit), random.Random(1)
    for lane in range(lanes):
        for block in range(1, blocks + 1):
            for limit_w in chance.sample(LIMITS_W, len(LIMITS_W)):
                power = {
                    "power_w": lambda *_, watts=limit_w: round(chance.gauss(watts - 8, 3), 2),
                    "sm_clock_mhz": 1000 + 3 * limit_w,
                }
                rate = round(chance.gauss(80 + limit_w / 30, 0.5) * 2.5) / 2.5  # whole tokens in a 2.5 s request
                writer.rung(f"{limit_w}W", block, lane=f"lane{lane}", rate=rate, streams=4, power=power)
    writer.done()


def _once(path: Path, write: Callable[..., None], *args: Any) -> Path:
    """In a process of its own, because a child's peak memory starts at that of its parent."""
    if not path.exists():
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write, path, *args).result()
    return path


def twin(scratch: Path, scale: int = 1) -> Path:
    return _once(scratch / f"twin-{scale}", write_twin, scale)


def many_cells(scratch: Path, rungs: int) -> Path:
    """Two blocks, and as many lanes as it takes."""
    return _once(scratch / f"cells-{rungs}", _write_sweep, rungs // (2 * len(LIMITS_W)), 2)


def many_blocks(scratch: Path, rungs: int) -> Path:
    return _once(scratch / f"blocks-{rungs}", _write_sweep, 1, rungs // len(LIMITS_W))


def report_of(kit: Path) -> Path:
    return kit.with_name(f"{kit.name}-report")


def site(folder: Path, sources: list[Path]) -> Path:
    """A site with a copy of each kit, and the full draft that `rungkit init` writes for it."""
    for number, source in enumerate(sources):
        kit = shutil.copytree(source, folder / "kit" / f"bench-{number}")
        measure([RUNGKIT, "init", kit], cwd=folder)
    return folder / "site"
