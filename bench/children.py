"""Processes that a bench starts. Each leads its own group, which ends with the bench."""

import asyncio
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

GRACE_S = 15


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
