"""Advances the sweeps that are due. Every API process does, and none of them needs to."""

import logging

from sqlalchemy import exists, func, select

from trainshed.domain.errors import InvalidInput, NotFound, Unavailable
from trainshed.domain.states import JobState, Reason
from trainshed.services import scheduling
from trainshed.services.backend import Backend
from trainshed.services.sweeps import launching, search, state, steering
from trainshed.store.tables import NOW, JobRow
from trainshed.store.tables.sweeps import SweepRow, TrialRow

log = logging.getLogger(__name__)

POINTS_AT_ONCE = 32
"""Then the other sweeps have their turn."""
_LEAST_REST_SECONDS = 0.05
_REST_AFTER_FAULT_SECONDS = 1


def advance_due_sweeps(backend: Backend) -> float | None:
    """Return the seconds until the next is due, if any sweep is live."""
    has_news = exists().where(
        TrialRow.sweep_id == SweepRow.id, state.IS_UNTALLIED, JobRow.id == TrialRow.job_id, state.HAS_ENDED
    )
    due = select(SweepRow.id).where(SweepRow.due_at.is_not(None), (SweepRow.due_at <= NOW) | has_news)
    with backend.transaction() as tx:
        ids = tx.scalars(due.order_by(SweepRow.due_at)).all()
    least_rest = _LEAST_REST_SECONDS
    for id in ids:
        try:
            advance(backend, id)
        except Unavailable:
            raise
        except Exception:
            log.exception("The sweep %s could not be advanced, and will be tried again", id)
            least_rest = _REST_AFTER_FAULT_SECONDS
    with backend.transaction() as tx:
        soonest, now = tx.execute(select(func.min(SweepRow.due_at), NOW)).one()
    return max(least_rest, (soonest - now).total_seconds()) if soonest else None


def advance(backend: Backend, id: str) -> None:
    with backend.transaction() as tx:
        # Whoever holds the lock has had the same wake-up, or will send one.
        sweep = state.lock(tx, id, wait=False)
        if sweep is None or sweep.state.is_final:
            return
        room = min(steering.steer(backend, tx, sweep), POINTS_AT_ONCE)
        has_changed = bool(tx.outbox)
    if room:
        try:
            _add_trials(backend, sweep, search.propose(backend, sweep, room), room)
        except (InvalidInput, NotFound) as error:
            _give_up(backend, id, Reason("cannot_start_trial", f"A trial was refused: {error.message}"))
    if room or has_changed:
        scheduling.place_waiting_jobs(backend)


def _add_trials(backend: Backend, seen: SweepRow, proposal: search.Proposal, wanted: int) -> None:
    with backend.transaction() as tx:
        sweep = state.lock(tx, seen.id, wait=False)
        if sweep is None or (sweep.version, sweep.trials) != (seen.version, seen.trials):
            return
        launching.launch(backend, tx, sweep, proposal.points)
        sweep.bookmark = proposal.bookmark
        sweep.exhausted = len(proposal.points) < wanted
        if steering.fill_places(backend, tx, sweep) or sweep.exhausted:
            state.nudge(tx, sweep)


def _give_up(backend: Backend, id: str, reason: Reason) -> None:
    with backend.transaction() as tx:
        sweep = state.lock(tx, id, wait=False)
        if sweep is not None and sweep.state is JobState.RUNNING:
            state.request_end(tx, sweep, JobState.FAILED, reason)
            steering.steer(backend, tx, sweep)
