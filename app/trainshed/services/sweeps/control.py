"""What users do to a sweep."""

from collections.abc import Callable

from sqlalchemy import delete as delete_from
from sqlalchemy import select

from trainshed.domain.errors import Conflict, NotFound
from trainshed.domain.states import CANCELLED, PAUSED, JobState
from trainshed.schemas.sweeps import Sweep, SweepPatch
from trainshed.services.common import access, uses
from trainshed.services.common.access import Caller
from trainshed.services.common.backend import Backend
from trainshed.services.jobs import control, scheduling, transitions
from trainshed.services.jobs.control import Versions
from trainshed.services.sweeps import creation, documents, state, steering
from trainshed.services.webhooks import webhooks
from trainshed.store.broker import Changed
from trainshed.store.database import Transaction
from trainshed.store.tables import NOW, JobRow, UseRow
from trainshed.store.tables.sweeps import SweepRow, TrialRow

Change = Callable[[Transaction, SweepRow], None]


def apply(backend: Backend, caller: Caller, id: str, versions: Versions, change: Change) -> Sweep:
    with backend.transaction() as tx:
        sweep = lock_own(tx, caller, id)
        control.require_version(sweep, versions)
        change(tx, sweep)
        if not sweep.state.is_final:
            steering.steer(backend, tx, sweep)
            state.nudge(tx, sweep)
        [document] = documents.of_sweeps(tx, [sweep])
    scheduling.place_waiting_jobs(backend)
    return document


def edit(patch: SweepPatch, tx: Transaction, sweep: SweepRow) -> None:
    changes = patch.model_dump(exclude_unset=True)
    if changes.keys() - {"name", "visibility"}:
        require_going(sweep)
        limits = state.limits(sweep).model_copy(update=changes)
        creation.check_limits(limits, sweep.algorithm, has_objective=sweep.objective is not None)
    if changes:
        state.edit(tx, sweep, **changes)
    if "visibility" in changes:
        differing = (JobRow.sweep_id == sweep.id) & (JobRow.visibility != sweep.visibility)
        transitions.edit_all(tx, differing, visibility=sweep.visibility)


def cancel(tx: Transaction, sweep: SweepRow) -> None:
    if sweep.state in (JobState.SUCCEEDED, JobState.FAILED):
        require_going(sweep)
    state.request_end(tx, sweep, JobState.CANCELLED, CANCELLED)


def pause(tx: Transaction, sweep: SweepRow) -> None:
    require_going(sweep)
    if sweep.state is JobState.RUNNING:
        state.move(tx, sweep, JobState.PAUSED, PAUSED, paused_at=NOW)


def resume(tx: Transaction, sweep: SweepRow) -> None:
    require_going(sweep)
    if sweep.state is JobState.PAUSED:
        paused_for = SweepRow.paused_for + (NOW - SweepRow.paused_at)
        state.move(tx, sweep, JobState.RUNNING, paused_at=None, paused_for=paused_for)


def close(tx: Transaction, sweep: SweepRow) -> None:
    """Closing one that has ended by itself is no mistake, since the caller cannot know when it will."""
    require_external(sweep)
    if not sweep.closed and sweep.requested_state is None:
        state.edit(tx, sweep, closed=True)


def delete(backend: Backend, caller: Caller, id: str, versions: Versions) -> None:
    """A batch of trials at a time. If it is cut short, deleting again finishes it."""
    while True:
        with backend.transaction() as tx:
            sweep = access.changeable(tx, caller, SweepRow, id)
            uses.lock_unused(tx, sweep)
            control.require_version(sweep, versions)
            if not sweep.state.is_final:
                raise Conflict(f"The sweep {id} is {sweep.state}. Cancel it first.", code="running")
            if not _delete_some_trials(backend, tx, sweep):
                webhooks.forget(tx, id)
                uses.remove(tx, sweep)
                tx.outbox.append(Changed(id))
                return


def _delete_some_trials(backend: Backend, tx: Transaction, sweep: SweepRow) -> bool:
    some = select(JobRow).join(TrialRow).where(TrialRow.sweep_id == sweep.id).limit(steering.BATCH)
    batch = tx.scalars(some).all()
    ids = [job.id for job in batch]
    tx.execute(delete_from(TrialRow).where(TrialRow.job_id.in_(ids)))
    tx.execute(delete_from(UseRow).where(UseRow.holder_id == sweep.id, UseRow.used_id.in_(ids)))
    for job in batch:
        if uses.lock_and_see_if_used(tx, job) or job.pinned:
            job.sweep_id = None
        else:
            control.remove(backend, tx, job, None)
    return bool(batch)


def lock_own(tx: Transaction, caller: Caller, id: str) -> SweepRow:
    access.changeable(tx, caller, SweepRow, id)
    if (sweep := state.lock(tx, id, wait=True)) is None:
        raise NotFound(f"The sweep {id} has just been deleted.")
    return sweep


def require_going(sweep: SweepRow) -> None:
    if sweep.state.is_final:
        raise Conflict(
            f"The sweep has already ended as {sweep.state}. Go on in a new one, with `from_sweep_id`.",
            code="already_finished",
        )
    if sweep.requested_state is not None:
        raise Conflict(f"The sweep is ending: {sweep.reason_message}", code="stopping")


def require_external(sweep: SweepRow) -> None:
    if not sweep.takes_points:
        raise Conflict(
            "This sweep chooses its own points. Change its `max_trials` instead.", code="not_external"
        )
