"""Run a command and account for its time and memory, and for those of every process that it starts."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

Command = Sequence[str | Path | int | float]
RUNGKIT = Path(sys.executable).with_name("rungkit")
CORES = sorted(os.sched_getaffinity(0))
POLL_S = 0.25


class Usage(NamedTuple):
    launched_unix_s: float
    wall_s: float
    cpu_s: float  # with that of the children which it waited for
    largest_mb: float  # the peak of its largest process
    resident_mb: list[tuple[float, float]]  # Unix time, and the sum over its processes

    @property
    def peak_mb(self) -> float:
        return max([self.largest_mb, *(megabytes for _, megabytes in self.resident_mb)])


def words(command: Command) -> list[str]:
    return [str(word) for word in command]


def on_cores(cores: Sequence[int], command: Command) -> Command:
    return ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]


def _watch(root: psutil.Process, ended: threading.Event, samples: list[tuple[float, float]]) -> None:
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # this thread never takes a core from a running one
    while not ended.wait(POLL_S):
        with suppress(psutil.Error):
            family = [root, *root.children(recursive=True)]
            samples.append((time.time(), sum(member.memory_info().rss for member in family) / 1e6))


def measure(command: Command, *, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> Usage:
    """A command that fails ends the harness: its time would mean nothing."""
    samples: list[tuple[float, float]] = []
    with tempfile.TemporaryFile() as said:
        launched_unix_s, began_s, ended = time.time(), time.perf_counter(), threading.Event()
        process = subprocess.Popen(words(command), env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=said, stderr=said)
        threading.Thread(target=_watch, args=(psutil.Process(process.pid), ended, samples), daemon=True).start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
        except BaseException:
            process.terminate()
            process.wait()
            raise
        finally:
            ended.set()
        wall_s, process.returncode = time.perf_counter() - began_s, os.waitstatus_to_exitcode(status)
        if process.returncode:
            said.seek(0)
            raise SystemExit(f"{' '.join(words(command))} failed:\n{said.read()[-3000:].decode(errors='replace')}")
    return Usage(launched_unix_s, wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, samples)


@contextmanager
def running(command: Command, **options: Any) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(words(command), stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
