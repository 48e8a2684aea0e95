"""Processes that a bench starts. Each leads its own group, which ends with the bench."""

import asyncio
import os
import shlex
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO, Any, Protocol, runtime_checkable

GRACE_S = 15
LOG_TAIL_BYTES, LOG_TAIL_LINES = 8000, 4


@runtime_checkable
class Launch(Protocol):
    """Any table of a plan that names a command."""

    @property
    def command(self) -> str | list[str]: ...
    @property
    def args(self) -> str | list[str]: ...
    @property
    def env(self) -> Mapping[str, object]: ...


def command_of(launch: Launch) -> list[str]:
    """No shell is involved. Raises `ValueError` for an unclosed quote."""
    parts = (shlex.split(part) if isinstance(part, str) else part for part in (launch.command, launch.args))
    words = [word for part in parts for word in part]
    if not words:
        raise ValueError("the command is empty")
    return words


def last_words(log: IO[bytes]) -> str:
    """The most telling lines at the end of a process's log, after a colon; or nothing."""
    size = os.fstat(log.fileno()).st_size
    tail = os.pread(log.fileno(), LOG_TAIL_BYTES, max(0, size - LOG_TAIL_BYTES)).decode(errors="replace")
    whole_lines = tail.splitlines()[size > LOG_TAIL_BYTES :]  # half a secret would not be recognised
    lines = [" ".join(line.split()) for line in whole_lines if line.strip()]
    telling = [line for line in lines if "error" in line.lower()] or lines
    return ": " + " | ".join(telling[-LOG_TAIL_LINES:]) if telling else ""


def signal_group(leader: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


class Children:
    def __init__(self, card_uuids: Sequence[str] = (), report: Callable[[list[int]], None] | None = None) -> None:
        """`report` is told which groups are alive whenever that changes."""
        self._card_uuids, self._report = card_uuids, report
        self._running: set[asyncio.subprocess.Process] = set()

    async def start(
        self, argv: Sequence[str], env: Mapping[str, str] | None = None, **options: Any
    ) -> asyncio.subprocess.Process:
        """Start a process that sees only the bench's cards, unless `env` (added to ours) says otherwise."""
        visible = {"CUDA_VISIBLE_DEVICES": ",".join(self._card_uuids)} if self._card_uuids else {}
        options.setdefault("stdin", asyncio.subprocess.DEVNULL)
        process = await asyncio.create_subprocess_exec(
            *argv, env={**os.environ, **visible, **(env or {})}, start_new_session=True, **options
        )
        self._running.add(process)
        self._changed()
        return process

    async def stop(self, process: asyncio.subprocess.Process) -> None:
        """End a process and whatever it started. Call it for one that has exited, too."""
        if process not in self._running:
            return
        if process.returncode is None:
            signal_group(process.pid, signal.SIGTERM)
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), GRACE_S)
        signal_group(process.pid, signal.SIGKILL)
        await process.wait()
        self._running.discard(process)
        self._changed()

    async def stop_all(self) -> None:
        await asyncio.gather(*(self.stop(process) for process in self._running))

    def _changed(self) -> None:
        if self._report:
            self._report([process.pid for process in self._running])
