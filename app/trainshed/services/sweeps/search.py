"""Chooses a sweep's next points. It holds no transaction while it samples."""

from dataclasses import dataclass
from itertools import islice
from random import Random

from pydantic import TypeAdapter
from sqlalchemy import select

from trainshed.domain.dimensions import Dimension
from trainshed.domain.spaces import Point, Space, digest
from trainshed.domain.states import JobState
from trainshed.domain.sweeps import Algorithm
from trainshed.schemas.sweeps import NewPoint
from trainshed.services.common.backend import Backend
from trainshed.services.sweeps import stopping
from trainshed.store.database import Transaction
from trainshed.store.tables import JobRow
from trainshed.store.tables.sweeps import SweepRow, TrialRow

REMEMBERED_BEST = 50
REMEMBERED_LATEST = 300
"""TPE sees these trials, so its cost has a bound. It models only the best 25 as good in any case."""
_GRID_POINTS_AT_ONCE = 500
_DIMENSIONS = TypeAdapter(dict[str, Dimension])


@dataclass(frozen=True)
class Proposal:
    points: list[NewPoint]
    """Fewer than were asked for only if the search has no more."""
    bookmark: object = None


def is_instant(sweep: SweepRow) -> bool:
    """Whether proposing needs no other trial, and so is quick enough to be done under the sweep's lock."""
    return sweep.retry_of is None and (
        sweep.algorithm is Algorithm.RANDOM or (sweep.algorithm is Algorithm.GRID and not sweep.ancestor_ids)
    )


def propose(backend: Backend, sweep: SweepRow, count: int) -> Proposal:
    if sweep.retry_of is not None:
        return _failed_points(backend, sweep, count)
    space = Space(_DIMENSIONS.validate_python(sweep.space))
    if sweep.algorithm is Algorithm.GRID:
        points = _grid_points(backend, sweep, space, count)
        return Proposal([NewPoint(params=point) for point in points], points[-1] if points else None)
    # A trial's randomness depends on its number alone, not on which process draws it or when.
    dice = [Random(f"{sweep.seed}/{len(sweep.ancestor_ids)}/{sweep.trials + each}") for each in range(count)]
    if sweep.algorithm is Algorithm.RANDOM:
        points = [space.random_point(random) for random in dice]
    else:
        points = _tpe_points(backend, sweep, space, dice)
    return Proposal([NewPoint(params=point) for point in points])


def _failed_points(backend: Backend, sweep: SweepRow, count: int) -> Proposal:
    failed = select(TrialRow).where(
        TrialRow.sweep_id == sweep.retry_of,
        TrialRow.outcome == JobState.FAILED,
        TrialRow.number > (sweep.bookmark or 0),
    )
    with backend.transaction() as tx:
        trials = tx.scalars(failed.order_by(TrialRow.number).limit(count)).all()
    points = [NewPoint(key=trial.key, params=trial.params) for trial in trials]
    return Proposal(points, trials[-1].number if trials else None)


def _grid_points(backend: Backend, sweep: SweepRow, space: Space, count: int) -> list[Point]:
    grid = space.grid(after=sweep.bookmark)
    if not sweep.ancestor_ids:
        return list(islice(grid, count))
    points: list[Point] = []
    while len(points) < count and (
        ahead := {digest(each): each for each in islice(grid, _GRID_POINTS_AT_ONCE)}
    ):
        settled = (
            select(TrialRow.params_digest)
            .join(JobRow)
            .where(
                TrialRow.sweep_id.in_(sweep.ancestor_ids),
                TrialRow.params_digest.in_(ahead),
                (JobRow.state == JobState.SUCCEEDED) | (JobRow.reason_code == stopping.STOPPED_EARLY),
            )
        )
        with backend.transaction() as tx:
            done = set(tx.scalars(settled))
        points += [point for key, point in ahead.items() if key not in done]
    return points[:count]


def _tpe_points(backend: Backend, sweep: SweepRow, space: Space, dice: list[Random]) -> list[Point]:
    # Optuna and NumPy take most of a second and tens of megabytes, which only a TPE sweep should cost.
    from trainshed.services.sweeps import tpe

    with backend.transaction() as tx:
        known = _remembered(tx, sweep)
    history = [
        tpe.Observation(point, trial.loss, is_live=trial.outcome is None)
        for trial in known
        if (point := space.projection(trial.params))
    ]
    return tpe.suggest(space, history, [random.getrandbits(32) for random in dice])


def _remembered(tx: Transaction, sweep: SweepRow) -> list[TrialRow]:
    """Oldest first, from this sweep and those that it goes on from."""
    lineage = [sweep.id, *sweep.ancestor_ids]
    ranked = select(TrialRow).where(TrialRow.sweep_id.in_(lineage), TrialRow.loss.is_not(None))
    best = tx.scalars(ranked.order_by(TrialRow.loss, TrialRow.number).limit(REMEMBERED_BEST)).all()
    latest: list[TrialRow] = []
    for id in lineage:
        newest_first = select(TrialRow).where(TrialRow.sweep_id == id).order_by(TrialRow.number.desc())
        latest += tx.scalars(newest_first.limit(REMEMBERED_LATEST - len(latest)))
    return sorted({*best, *latest}, key=lambda trial: (-lineage.index(trial.sweep_id), trial.number))
