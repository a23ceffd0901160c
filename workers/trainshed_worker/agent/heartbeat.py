"""A worker's ranks, and the heartbeat that keeps their leases."""

import logging
import threading
from contextlib import suppress

from trainshed.domain.errors import Unavailable
from trainshed.domain.ids import RankId
from trainshed.domain.states import WorkerState
from trainshed.services.fleet import workers
from trainshed.services.jobs import attempts, leases
from trainshed.services.jobs.leases import Claim
from trainshed.structured_logs import log_context
from trainshed_worker.context import Host
from trainshed_worker.link.rank_state import Control
from trainshed_worker.running.runner import run_rank

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, host: Host) -> None:
        self._host, self._backend, self._profile = host, host.backend, host.profile
        self._ranks: set[Control] = set()
        self._lock = threading.Lock()
        self._draining = self._leaving = False
        self._wake = threading.Event()

    def run(self, rank: RankId) -> None:
        control = Control(Claim(rank))
        with self._lock:
            if self._draining:
                return
            self._ranks.add(control)
        try:
            with log_context(worker_id=self._profile.id, job_id=rank.job_id, attempt=rank.attempt):
                run_rank(self._host, control)
        finally:
            # Should the runner itself have failed, its lease is no longer renewed, and the job runs again.
            with self._lock:
                self._ranks.remove(control)
                if self._leaving:
                    self._wake.set()

    def check_in(self) -> None:
        self._wake.set()

    def shut_down(self) -> None:
        """Let `keep_leases` return once every job is handed back."""
        self._drain()
        self._leaving = True
        self._wake.set()

    def _drain(self) -> None:
        with self._lock:
            self._draining = True
            for control in self._ranks:
                control.ask_to_stop(attempts.WORKER_STOPPED)

    def keep_leases(self) -> None:
        reachable = True
        while True:
            self._wake.clear()
            with self._lock:
                ranks, leaving = list(self._ranks), self._leaving
            try:
                if leaving:
                    workers.drain(self._backend, self._profile.id)
                    if not ranks:
                        workers.depart(self._backend, self._profile.id, WorkerState.STOPPED)
                        return
                self._heartbeat(ranks)
                reachable = True
            except Exception as error:  # whatever it is, the jobs must not die of it
                if leaving and not ranks:
                    return
                if reachable:
                    log.warning(
                        "No heartbeat; jobs go on meanwhile: %s (%s)",
                        error,
                        error.__cause__,
                        exc_info=not isinstance(error, Unavailable),
                    )
                reachable = False
            self._wake.wait(self._backend.settings.heartbeat_seconds)

    def _heartbeat(self, ranks: list[Control]) -> None:
        # Noted first: a rank that is claimed only after Postgres has answered is not missing from the answer.
        claimed = {control for control in ranks if control.claimed}
        renewal = leases.renew(self._backend, self._profile.id, [control.claim.token for control in ranks])
        for control in ranks:
            if renewal.standing.get(control.claim.token):
                control.ask_to_stop(attempts.STOP_REQUESTED)
            elif control in claimed and control.claim.token not in renewal.standing:
                control.superseded.set()
        for rank in set(renewal.undelivered) - {control.claim.rank for control in ranks}:
            log.info("%s: no message came, so the heartbeat starts it", rank.job_id)
            threading.Thread(target=self.run, args=(rank,), name=rank.job_id).start()
        state = workers.report_alive(self._backend, self._profile.id)
        if state is WorkerState.DRAINING:
            self._drain()
        elif state is None and not self._draining:
            workers.join(self._backend, self._profile)
        with suppress(OSError):  # for health checks; a full disk must not stop the heartbeat
            self._backend.settings.worker_alive_file.touch()
