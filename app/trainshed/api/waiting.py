"""Requests that wait for a job to change, holding neither a thread nor a database connection."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from fastapi.concurrency import run_in_threadpool

from trainshed.domain.errors import Unavailable
from trainshed.store.broker import Broker

T = TypeVar("T")

RECHECK_SECONDS = 3
"""A wake-up can be lost with Redis, so nobody sleeps longer than this."""


class Wakeups:
    """One subscription to Redis, shared by all the waiting requests of this process."""

    def __init__(self) -> None:
        self._watchers: dict[str, set[asyncio.Event]] = {}
        self.closing = False

    async def listen(self, broker: Broker) -> None:
        while True:
            with suppress(Unavailable):
                async for job_id in broker.changes():
                    self._wake(job_id)
            await asyncio.sleep(1)

    def close(self) -> None:
        """Let long polls answer now, because the process is shutting down."""
        self.closing = True
        for job_id in self._watchers:
            self._wake(job_id)

    def _wake(self, job_id: str) -> None:
        for changed in self._watchers.get(job_id, ()):
            changed.set()

    @contextmanager
    def watch(self, job_id: str) -> Iterator[asyncio.Event]:
        """Enter before the first read, so that no change falls between reading and sleeping."""
        changed = asyncio.Event()
        watchers = self._watchers.setdefault(job_id, set())
        watchers.add(changed)
        try:
            yield changed
        finally:
            watchers.remove(changed)
            if not watchers:
                del self._watchers[job_id]

    async def long_poll(
        self, job_id: str, read: Callable[[], T], settled: Callable[[T], bool], seconds: float
    ) -> T:
        clock = asyncio.get_running_loop().time
        deadline = clock() + seconds
        with self.watch(job_id) as changed:
            while not settled(document := await run_in_threadpool(read)):
                if self.closing or clock() >= deadline:
                    break
                await next_change(changed, deadline - clock())
        return document


async def next_change(changed: asyncio.Event, seconds: float = RECHECK_SECONDS) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(changed.wait(), min(seconds, RECHECK_SECONDS))
    changed.clear()
