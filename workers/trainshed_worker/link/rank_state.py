"""What a running rank hears from outside, and how it waits out an outage."""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from datetime import timedelta
from typing import TypeVar

from trainshed.domain.errors import TrainshedError, Unavailable
from trainshed.domain.states import Reason
from trainshed.services.jobs.leases import Claim, Superseded

log = logging.getLogger(__name__)

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 2


class Stopped(Exception):
    """The rank was asked to stop before its work was done."""

    def __init__(self, reason: Reason) -> None:
        self.reason = reason


class Control:
    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.claimed = False
        self.stop_reason: Reason | None = None
        self.trouble_at: float | None = None
        """When it failed or was asked to stop, by the monotonic clock."""
        self.superseded = threading.Event()
        self.obstacle: Reason | None = None
        """The outage that the rank is waiting out."""
        self._held_up_since: float | None = None

    def ask_to_stop(self, reason: Reason) -> None:
        self.stop_reason = self.stop_reason or reason
        self.note_trouble()

    def note_trouble(self) -> None:
        self.trouble_at = self.trouble_at or time.monotonic()

    @property
    def troubled_for(self) -> timedelta:
        return timedelta(seconds=time.monotonic() - self.trouble_at) if self.trouble_at else timedelta()

    def require_ours(self) -> None:
        if self.superseded.is_set():
            raise Superseded

    def check(self) -> None:
        """Raise unless the rank should go on working."""
        self.require_ours()
        if self.stop_reason is not None:
            raise Stopped(self.stop_reason)

    def wait_for(self, action: Callable[[], T]) -> T:
        """For a slow call that cannot be interrupted. If the rank is stopped, it goes on unattended."""
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                outcome.set_result(action())
            except Exception as error:
                outcome.set_exception(error)

        # Not an executor's thread, for which the process would wait when it exits.
        threading.Thread(target=run, name=self.claim.rank.job_id, daemon=True).start()
        while not wait([outcome], _FIRST_PAUSE_SECONDS).done:
            self.check()
        return outcome.result()

    def persist(self, action: Callable[[], T], *, grace_seconds: float = math.inf) -> T:
        """Repeat `action` while Postgres or the blob store is away and the rank is still ours.

        Once the rank is asked to stop, its calls together wait `grace_seconds` more, then raise Stopped.
        """
        pause = _FIRST_PAUSE_SECONDS
        try:
            while not self.superseded.is_set():
                try:
                    return action()
                except Unavailable as error:
                    if self.obstacle is None:
                        log.warning("%s waits: %s (%s)", self.claim.rank.job_id, error, error.__cause__)
                    self.obstacle = Reason(
                        "waiting_for_store", f"{error.message} The job waits and tries again."
                    )
                if self.stop_reason is not None:
                    self._held_up_since = self._held_up_since or time.monotonic()
                    if time.monotonic() - self._held_up_since >= grace_seconds:
                        raise Stopped(self.stop_reason)
                self.superseded.wait(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        finally:
            self.obstacle = None
        raise Superseded


class Repeater:
    """Runs a rank's chore in the background until closed. An outage only delays it."""

    def __init__(self, control: Control, chore: Callable[[], None], period: float) -> None:
        self._control, self._chore, self._period = control, chore, period
        self._closed = threading.Event()
        self._thread = threading.Thread(
            target=copy_context().run, args=(self._repeat,), name=control.claim.rank.job_id, daemon=True
        )

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *error: object) -> None:
        self._closed.set()
        self._thread.join()

    def _repeat(self) -> None:
        pause, last_fault = self._period, None
        while not self._closed.wait(pause):
            try:
                self._chore()
                pause, last_fault = self._period, None
            except Superseded:
                self._control.superseded.set()
                return
            except Exception as error:
                if str(error) != last_fault:
                    unexpected = not isinstance(error, TrainshedError)
                    log.warning(
                        "%s will try again: %s", self._control.claim.rank.job_id, error, exc_info=unexpected
                    )
                pause, last_fault = max(self._period, 1), str(error)
