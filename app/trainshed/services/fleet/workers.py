"""Workers joining, reporting and leaving."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select, update
from sqlalchemy.dialects.postgresql import insert

from trainshed.domain.errors import Conflict, NotFound
from trainshed.domain.resources import Ability, Resources
from trainshed.domain.states import Outcome, RankState, WorkerState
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


@dataclass(frozen=True)
class Profile:
    id: str
    host: str
    pid: int
    address: str
    isolation: str
    capacity: Resources
    abilities: frozenset[Ability]


def report_alive(backend: Backend, id: str) -> WorkerState | None:
    """Return None if the worker has been taken for lost, and must join again."""
    seen = update(WorkerRow).where(WorkerRow.id == id, IS_PRESENT).values(seen_at=NOW)
    with backend.transaction() as tx:
        return tx.connection().scalar(seen.returning(WorkerRow.state))


def join(backend: Backend, profile: Profile) -> None:
    """At the start, and again when a worker that was taken for lost comes back."""
    row = {
        "id": profile.id,
        "host": profile.host,
        "pid": profile.pid,
        "address": profile.address,
        "isolation": profile.isolation,
        "abilities": sorted(profile.abilities),
        **profile.capacity._asdict(),
    }
    present = {"state": WorkerState.ACTIVE, "seen_at": NOW}
    with backend.transaction() as tx:
        tx.lock(Lock.PLACEMENT)
        tx.execute(
            insert(WorkerRow).values(row | present).on_conflict_do_update(index_elements=["id"], set_=present)
        )
        scheduling.reconsider_unplaceable_jobs(tx)
    scheduling.place_waiting_jobs(backend)


def drain(backend: Backend, id: str) -> None:
    """Take no more work, and hand back what has not begun."""
    with backend.transaction() as tx:
        _set_state(tx, id, WorkerState.DRAINING)
        unclaimed = (RankRow.worker_id == id) & (RankRow.state == RankState.RESERVED)
        attempts.end_ranks(backend, tx, unclaimed, Outcome.INTERRUPTED, attempts.WORKER_STOPPED)
        attempts.stop_peers_of(tx, id)
    scheduling.place_waiting_jobs(backend)


def request_drain(backend: Backend, caller: Caller, id: str) -> Worker:
    if (state := get(backend, caller, id).state) not in (WorkerState.ACTIVE, WorkerState.DRAINING):
        raise Conflict(f"The worker {id} is {state} already.", code="worker_gone")
    drain(backend, id)
    backend.broker.send([CheckIn(id)])
    return get(backend, caller, id)


def depart(backend: Backend, id: str, state: WorkerState) -> None:
    """For a worker known to be gone, whose jobs need not wait for their leases to run out."""
    with backend.transaction() as tx:
        _set_state(tx, id, state)
        attempts.end_ranks(backend, tx, RankRow.worker_id == id, Outcome.LOST, attempts.WORKER_LOST)


def _set_state(tx: Transaction, id: str, state: WorkerState) -> None:
    tx.lock(Lock.PLACEMENT)
    tx.connection().execute(update(WorkerRow).where(WorkerRow.id == id, IS_PRESENT).values(state=state))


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
