"""Tells followers when their logs grow or end. One query serves them all, however many they are."""

import asyncio
import logging
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from fastapi.concurrency import run_in_threadpool

from trainshed.api.http.waiting import RECHECK_SECONDS, Wakeups, next_change
from trainshed.domain.errors import Unavailable
from trainshed.services.common.backend import Backend
from trainshed.services.telemetry import logs
from trainshed.services.telemetry.logs import Extent, Log

log = logging.getLogger(__name__)

T = TypeVar("T")

# A crowd of followers is woken a few at a time, or other requests would wait for all of them.
_WOKEN_AT_ONCE, _SECONDS_BETWEEN = 10, 0.002


class News:
    """How far a log has got, and what its followers have worked out since."""

    def __init__(self, extent: Extent) -> None:
        self.extent = extent
        self._results: dict[Hashable, asyncio.Task[Any]] = {}

    async def once(self, key: Hashable, work: Callable[[], T]) -> T:
        """Run `work` on a thread, unless another follower has under this key."""
        if key not in self._results:
            self._results[key] = asyncio.create_task(run_in_threadpool(work))
        try:
            result: T = await asyncio.shield(self._results[key])
        except Exception:
            self._results.pop(key, None)  # whoever comes later tries again
            raise
        return result


class Watch:
    """One log, for all who follow it."""

    def __init__(self) -> None:
        self.followers = 0
        self._news: News | None = None
        self._asleep: dict[asyncio.Event, None] = {}

    async def after(self, seen: News | None) -> News:
        while self._news is None or self._news is seen:
            alarm = asyncio.Event()
            self._asleep[alarm] = None
            try:
                await alarm.wait()
            finally:
                del self._asleep[alarm]
        return self._news

    def report(self, extent: Extent) -> None:
        if self._news is None or self._news.extent != extent:
            self._news, asleep = News(extent), list(self._asleep)
            for turn, first in enumerate(range(0, len(asleep), _WOKEN_AT_ONCE)):
                few = asleep[first : first + _WOKEN_AT_ONCE]
                asyncio.get_running_loop().call_later(turn * _SECONDS_BETWEEN, _set_all, few)


def _set_all(alarms: list[asyncio.Event]) -> None:
    for alarm in alarms:
        alarm.set()


class Followers:
    def __init__(self, backend: Backend, wakeups: Wakeups) -> None:
        self._backend, self._wakeups = backend, wakeups
        self._watches: dict[Log, Watch] = {}
        self._stale: set[Log] = set()
        self._any_stale = asyncio.Event()

    @contextmanager
    def watch(self, followed: Log) -> Iterator[Watch]:
        watch = self._watches.setdefault(followed, Watch())
        watch.followers += 1
        try:
            with self._wakeups.subscribe(
                partial(self._doubt, followed), followed.rank.job_id, followed.topic
            ):
                self._doubt(followed)
                yield watch
        finally:
            watch.followers -= 1
            if not watch.followers:
                del self._watches[followed]

    def _doubt(self, followed: Log) -> None:
        self._stale.add(followed)
        self._any_stale.set()

    async def keep_informed(self) -> None:
        clock = asyncio.get_running_loop().time
        recheck_at = clock()
        while True:
            await next_change(self._any_stale, recheck_at - clock())
            stale, self._stale = self._stale, set()
            if clock() >= recheck_at:
                stale, recheck_at = set(self._watches), clock() + RECHECK_SECONDS
            try:
                found = await run_in_threadpool(logs.extents, self._backend, list(stale)) if stale else {}
            except Unavailable:
                continue  # the reconciler reports the outage, and the followers wait it out
            except Exception:
                log.exception("Followed logs could not be looked up, and will be again")
                continue
            for followed, extent in found.items():
                if watch := self._watches.get(followed):
                    watch.report(extent)
