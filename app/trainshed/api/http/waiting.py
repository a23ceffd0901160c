"""Requests that wait for a job to change, holding neither a thread nor a database connection."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from trainshed.domain.errors import Unavailable
from trainshed.store.broker import Broker

T = TypeVar("T")

RECHECK_SECONDS = 3
"""A wake-up can be lost with Redis, so nobody sleeps longer than this."""


class Wakeups:
    """One subscription to Redis, shared by all the waiting requests of this process."""

    def __init__(self) -> None:
        self._watchers: dict[str, set[Callable[[], None]]] = {}
        self.closing = False

    async def listen(self, broker: Broker) -> None:
        while True:
            with suppress(Unavailable):
                async for topic in broker.changes():
                    self._wake(topic)
            await asyncio.sleep(1)

    def close(self) -> None:
        """Let long polls answer now, because the process is shutting down."""
        self.closing = True
        for topic in self._watchers:
            self._wake(topic)

    def _wake(self, topic: str) -> None:
        for notify in self._watchers.get(topic, ()):
            notify()

    @contextmanager
    def watch(self, *topics: str) -> Iterator[asyncio.Event]:
        """Enter before the first read, so that no change falls between reading and sleeping."""
        changed = asyncio.Event()
        with self.subscribe(changed.set, *topics):
            yield changed

    @contextmanager
    def subscribe(self, notify: Callable[[], None], *topics: str) -> Iterator[None]:
        for topic in topics:
            self._watchers.setdefault(topic, set()).add(notify)
        try:
            yield
        finally:
            for topic in topics:
                self._watchers[topic].remove(notify)
                if not self._watchers[topic]:
                    del self._watchers[topic]


async def long_poll(
    request: Request, job_id: str, read: Callable[[], T], settled: Callable[[T], bool], seconds: float
) -> T:
    wakeups: Wakeups = request.app.state.wakeups
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    with wakeups.watch(job_id) as changed:
        while not settled(document := await run_in_threadpool(read)):
            if wakeups.closing or clock() >= deadline or await request.is_disconnected():
                break
            await next_change(changed, deadline - clock())
    return document


async def next_change(changed: asyncio.Event, seconds: float = RECHECK_SECONDS) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(changed.wait(), min(seconds, RECHECK_SECONDS))
    changed.clear()
