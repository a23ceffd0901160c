"""Keeps sweeps moving: at once when a trial ends, and on a timer in case that news is lost."""

import logging

from fastapi.concurrency import run_in_threadpool

from trainshed.api.waiting import RECHECK_SECONDS, Wakeups, next_change
from trainshed.domain.errors import Unavailable
from trainshed.services.backend import Backend
from trainshed.services.sweeps import driver
from trainshed.store.broker import TRIALS_TOPIC

log = logging.getLogger(__name__)


async def drive_sweeps(backend: Backend, wakeups: Wakeups) -> None:
    with wakeups.watch(TRIALS_TOPIC) as changed:
        while True:
            rest = None
            try:
                rest = await run_in_threadpool(driver.advance_due_sweeps, backend)
            except Unavailable as error:
                log.debug("Sweeps are put off: %s", error)  # the reconciler reports the outage
            except Exception:
                log.exception("Sweeps could not be advanced, and will be tried again")
            await next_change(changed, rest or RECHECK_SECONDS)
