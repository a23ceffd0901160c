"""Which resource needs which, and so cannot be deleted."""

from collections.abc import Iterable

from sqlalchemy import delete, select

from trainshed.domain.errors import Conflict, NotFound
from trainshed.store.database import Transaction
from trainshed.store.tables import Owned, UseRow


def record(tx: Transaction, holder: Owned, used: Iterable[Owned]) -> None:
    """`used` must come from `access.usable`, whose lock keeps them from being deleted meanwhile."""
    tx.add_all(UseRow(holder_id=holder.id, used_id=id) for id in {row.id for row in used})


def lock_and_find_user(tx: Transaction, row: Owned) -> str | None:
    """Reload `row` under a lock that admits no new use, and return the id of something that needs it."""
    if tx.get(type(row), row.id, with_for_update=True, populate_existing=True) is None:
        raise NotFound(f"The {row.noun} {row.id} has just been deleted.")
    return tx.scalar(select(UseRow.holder_id).where(UseRow.used_id == row.id).limit(1))


def lock_unused(tx: Transaction, row: Owned) -> None:
    if holder := lock_and_find_user(tx, row):
        # Only its kind is named, since it may be someone else's private resource.
        kind = {"job": "a training job", "ds": "a dataset", "sol": "a solver"}[holder.partition("_")[0]]
        raise Conflict(f"The {row.noun} {row.id} is used by {kind}. Delete that first.", code="in_use")


def remove(tx: Transaction, row: Owned) -> None:
    tx.execute(delete(UseRow).where(UseRow.holder_id == row.id))
    tx.delete(row)
