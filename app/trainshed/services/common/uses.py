"""Which resource needs which, and so cannot be deleted."""

from collections.abc import Iterable
from typing import TypeVar

from sqlalchemy import bindparam, delete, select

from trainshed.domain.errors import Conflict, NotFound
from trainshed.domain.states import JobState
from trainshed.store.database import Transaction
from trainshed.store.tables import JobRow, Owned, UseRow

RowT = TypeVar("RowT", bound=Owned)

_FIRST_PENDING = (
    select(JobRow.id)
    .where(JobRow.id.in_(bindparam("ids")), JobRow.state != JobState.SUCCEEDED)
    .order_by(JobRow.seq)
    .limit(1)
)


def record(tx: Transaction, holder: Owned, used: Iterable[Owned]) -> None:
    """`used` must come from `access.usable`, whose lock keeps them from being deleted meanwhile."""
    tx.add_all(UseRow(holder_id=holder.id, used_id=id) for id in {row.id for row in used})


def first_pending(tx: Transaction, used: Iterable[Owned]) -> str | None:
    """The id of one that a job is still to produce: a dataset, an import or a training job."""
    ids = [row.id for row in used]
    return tx.scalar(_FIRST_PENDING, {"ids": ids}) if ids else None


def pending_input(tx: Transaction, job: JobRow) -> str | None:
    return first_pending(tx, used_by(tx, job, JobRow))


def used_by(tx: Transaction, holder: Owned, table: type[RowT]) -> list[RowT]:
    return list(
        tx.scalars(
            select(table).join(UseRow, UseRow.used_id == table.id).where(UseRow.holder_id == holder.id)
        )
    )


def lock_and_see_if_used(tx: Transaction, row: Owned) -> bool:
    """Reload `row` under a lock that admits no new use, and say whether anything needs it."""
    if tx.get(type(row), row.id, with_for_update=True, populate_existing=True) is None:
        raise NotFound(f"The {row.noun} {row.id} has just been deleted.")
    return tx.scalar(select(UseRow.holder_id).where(UseRow.used_id == row.id).limit(1)) is not None


def lock_unused(tx: Transaction, row: Owned) -> None:
    if lock_and_see_if_used(tx, row):
        # The holder is not named, since it may be someone else's private resource.
        message = (
            f"The {row.noun} {row.id} is in use. "
            "First delete the job, solver, dataset, sweep or prediction that names it."
        )
        raise Conflict(message, code="in_use")


def remove(tx: Transaction, row: Owned) -> None:
    tx.execute(delete(UseRow).where(UseRow.holder_id == row.id))
    tx.delete(row)
