"""Workers joining, reporting and leaving."""

from collections.abc import Collection, Sequence

from sqlalchemy import bindparam, case, select, update
from sqlalchemy.dialects.postgresql import insert

from trainshed.control_plane.messages import Profile
from trainshed.domain.errors import Conflict, NotFound
from trainshed.domain.resources import Resources
from trainshed.domain.states import WORKER_LOST, Outcome, WorkerState
from trainshed.schemas.common import Page, PageQuery
from trainshed.schemas.workers import Capacity, Worker
from trainshed.services.common import pages
from trainshed.services.common.access import Caller
from trainshed.services.common.backend import Backend
from trainshed.services.jobs import attempts, demand, scheduling
from trainshed.store.broker import CheckIn
from trainshed.store.database import Lock, Transaction
from trainshed.store.tables import NOW, RankRow, WorkerRow

IS_PRESENT = WorkerRow.state.in_([WorkerState.ACTIVE, WorkerState.DRAINING])
_IS_THE_PRESENT_ONE = (WorkerRow.id == bindparam("worker")) & IS_PRESENT
_SEEN = update(WorkerRow).where(_IS_THE_PRESENT_ONE).values(seen_at=NOW)
_STATE = select(WorkerRow.state).where(_IS_THE_PRESENT_ONE)


def report_alive(backend: Backend, id: str) -> None:
    with backend.transaction() as tx:
        tx.connection().execute(_SEEN, {"worker": id})


def present_state(tx: Transaction, id: str) -> WorkerState | None:
    """None if the worker has been taken for lost, and must join again."""
    return tx.connection().scalar(_STATE, {"worker": id})


def join(backend: Backend, id: str, profile: Profile, token_id: str | None = None) -> None:
    """At the start, and again when a worker that was taken for lost comes back."""
    new = insert(WorkerRow).values(
        id=id,
        token_id=token_id,
        state=WorkerState.ACTIVE,
        abilities=sorted(profile.abilities),
        **{name: getattr(profile, name) for name in ("host", "pid", "address", "isolation", "seat")},
        **profile.capacity._asdict(),
    )
    again = {
        "state": case((WorkerRow.drained, WorkerState.DRAINING.value), else_=WorkerState.ACTIVE.value),
        "seen_at": NOW,
    }
    with backend.transaction() as tx:
        tx.lock(Lock.PLACEMENT)
        tx.execute(new.on_conflict_do_update(index_elements=["id"], set_=again))
        scheduling.reconsider_unplaceable_jobs(tx)
    scheduling.place_waiting_jobs(backend)


def drain(backend: Backend, id: str) -> None:
    """Take no more work, and hand back what has not begun."""
    with backend.transaction() as tx:
        _update_present(tx, [id], state=WorkerState.DRAINING, drained=True)
        attempts.hand_back(backend, tx, id)
        scheduling.notify(tx, CheckIn(id))
    scheduling.place_waiting_jobs(backend)


def request_drain(backend: Backend, caller: Caller, id: str) -> Worker:
    if (state := get(backend, caller, id).state) not in (WorkerState.ACTIVE, WorkerState.DRAINING):
        raise Conflict(f"The worker {id} is {state} already.", code="worker_gone")
    drain(backend, id)
    return get(backend, caller, id)


def depart(backend: Backend, tx: Transaction, ids: Collection[str], state: WorkerState) -> None:
    """For workers known to be gone, whose jobs need not wait for their leases to run out."""
    _update_present(tx, ids, state=state)
    attempts.end_ranks(backend, tx, RankRow.worker_id.in_(ids), Outcome.LOST, WORKER_LOST)


def _update_present(tx: Transaction, ids: Collection[str], **columns: object) -> None:
    tx.lock(Lock.PLACEMENT)
    tx.connection().execute(update(WorkerRow).where(WorkerRow.id.in_(ids), IS_PRESENT).values(columns))


def get(backend: Backend, caller: Caller, id: str) -> Worker:
    caller.require_admin()
    with backend.transaction() as tx:
        if (row := tx.get(WorkerRow, id)) is None:
            raise NotFound(f"There is no worker {id}.")
        return _documents(tx, [row])[0]


def list_(backend: Backend, caller: Caller, query: PageQuery) -> Page[Worker]:
    caller.require_admin()
    with backend.transaction() as tx:
        found, cursor = pages.fetch(tx, select(WorkerRow), query, [WorkerRow.seq], descending=True)
        return Page(items=_documents(tx, found), next_cursor=cursor)


def _documents(tx: Transaction, rows: Sequence[WorkerRow]) -> list[Worker]:
    busy = demand.resources_in_use(tx)
    documents = []
    for row in rows:
        capacity = Resources.of(row)
        free = capacity.minus(busy[row.id]) if row.state is WorkerState.ACTIVE else Resources()
        documents.append(Worker.from_row(row, capacity=_capacity(capacity), free=_capacity(free)))
    return documents


def _capacity(resources: Resources) -> Capacity:
    return Capacity(cpus=resources.millicpus / 1000, memory_mb=resources.memory_mb, gpus=resources.gpus)
