"""Turns points into training jobs."""

from collections.abc import Sequence

from trainshed.domain.fields import MAX_NAME_LENGTH
from trainshed.domain.spaces import Point, digest
from trainshed.schemas.jobs import JobOptions, JobRequest
from trainshed.schemas.sweeps import NewPoint
from trainshed.services.common import uses
from trainshed.services.common.access import Caller
from trainshed.services.common.backend import Backend
from trainshed.services.training import submission
from trainshed.store.broker import Changed
from trainshed.store.database import Transaction
from trainshed.store.tables import UserRow
from trainshed.store.tables.sweeps import SweepRow, TrialRow


def job_request(
    solver_id: str, options: JobOptions, point: Point, visibility: str | None = None
) -> JobRequest:
    own = {"solver_id": solver_id, "params": options.params | point, "visibility": visibility}
    return JobRequest.model_validate(dict(options) | own)


def owner(tx: Transaction, sweep: SweepRow) -> Caller:
    """Trials run with its owner's rights, whoever causes them."""
    return Caller.of(tx.get_one(UserRow, sweep.user_id))


def launch(
    backend: Backend, tx: Transaction, sweep: SweepRow, points: Sequence[NewPoint], *, have_places: bool
) -> list[TrialRow]:
    """The caller holds the sweep's lock. Places come from `steering.steer`, before this or after it."""
    first = sweep.trials + 1
    sweep.trials += len(points)
    caller, options, trials = owner(tx, sweep), JobOptions.model_validate(sweep.job), []
    for number, point in enumerate(points, first):
        named = options.model_copy(update={"name": options.name or _trial_name(sweep, number)})
        request = job_request(sweep.solver_id, named, point.params, sweep.visibility)
        job = submission.enqueue(backend, tx, caller, request, sweep_id=sweep.id, has_place=have_places)
        uses.record(tx, sweep, [job])
        trials.append(
            TrialRow(
                sweep_id=sweep.id,
                number=number,
                job_id=job.id,
                params_digest=digest(point.params),
                **dict(point),
            )
        )
    tx.add_all(trials)
    tx.outbox.append(Changed(sweep.id))
    return trials


def _trial_name(sweep: SweepRow, number: int) -> str:
    suffix = f"-{number}"
    return (sweep.name or sweep.id)[: MAX_NAME_LENGTH - len(suffix)] + suffix
