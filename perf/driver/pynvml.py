"""The tests' stand-in for the NVML binding, less its file read on every call, which would count as the collector's."""

import functools
from pathlib import Path

STAND_IN = Path(__file__).parents[2] / "tests/bench/driver/pynvml.py"
exec(compile(STAND_IN.read_text(), STAND_IN, "exec"))
globals()["_card"] = functools.cache(globals()["_card"])
