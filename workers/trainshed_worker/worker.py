"""A worker's ranks, and the heartbeat that keeps their leases."""

import logging
import threading
from contextlib import suppress
from pathlib import Path

from trainshed.domain.errors import Unavailable
from trainshed.domain.ids import RankId
from trainshed.domain.states import Reason, WorkerState
from trainshed.services import attempts, leases, workers
from trainshed.services.backend import Backend
from trainshed.services.leases import Claim
from trainshed.services.workers import Profile
from trainshed_worker.console import Console
from trainshed_worker.control import Control
from trainshed_worker.runner import run_rank
from trainshed_worker.sandbox import Sandbox

log = logging.getLogger(__name__)

_STOP_REQUESTED = Reason("stop_requested", "The service asked it to stop.")


class Worker:
    def __init__(
        self, backend: Backend, profile: Profile, sandbox: Sandbox, console: Console | None, directory: Path
    ) -> None:
        self._backend, self._profile = backend, profile
        self._sandbox, self._console, self._directory = sandbox, console, directory
        self._ranks: set[Control] = set()
        self._lock = threading.Lock()
        self._draining = False
        self._wake = threading.Event()

    def run(self, rank: RankId) -> None:
        control = Control(Claim(rank))
        with self._lock:
            if self._draining:
                return
            self._ranks.add(control)
        try:
            run_rank(self._backend, self._sandbox, self._console, self._directory, control)
        finally:
            # Should the runner itself have failed, its lease is no longer renewed, and the job runs again.
            with self._lock:
                self._ranks.remove(control)
                if self._draining:
                    self._wake.set()

    def check_in(self) -> None:
        self._wake.set()

    def drain(self) -> None:
        """Stop every job, and let `keep_leases` return once they are handed back."""
        with self._lock:
            self._draining = True
            for control in self._ranks:
                control.ask_to_stop(attempts.WORKER_STOPPED)
        self._wake.set()

    def keep_leases(self) -> None:
        reachable = True
        while True:
            self._wake.clear()
            with self._lock:
                ranks, draining = list(self._ranks), self._draining
            try:
                if draining:
                    workers.drain(self._backend, self._profile.id)
                    if not ranks:
                        workers.depart(self._backend, self._profile.id, WorkerState.STOPPED)
                        return
                self._heartbeat(ranks)
                reachable = True
            except Exception as error:  # whatever it is, the jobs must not die of it
                if draining and not ranks:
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
                control.ask_to_stop(_STOP_REQUESTED)
            elif control in claimed and control.claim.token not in renewal.standing:
                control.superseded.set()
        for rank in set(renewal.undelivered) - {control.claim.rank for control in ranks}:
            log.info("%s: no message came, so the heartbeat starts it", rank.job_id)
            threading.Thread(target=self.run, args=(rank,), name=rank.job_id).start()
        if not workers.report_alive(self._backend, self._profile.id):
            workers.join(self._backend, self._profile)
        with suppress(OSError):  # for health checks; a full disk must not stop the heartbeat
            self._backend.settings.worker_alive_file.touch()
