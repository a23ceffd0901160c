"""Takes trials that have ended into their sweep's totals, each exactly once."""

from sqlalchemy import bindparam

from trainshed.domain.states import JobState
from trainshed.services.sweeps import state, stopping
from trainshed.store.broker import Changed
from trainshed.store.database import Transaction
from trainshed.store.tables import JobRow
from trainshed.store.tables.sweeps import SweepRow, TrialRow

_ENDED = (
    state.UNTALLIED.where(state.HAS_ENDED)
    .order_by(JobRow.finished_at, TrialRow.number)
    .limit(bindparam("most"))
)


def tally(tx: Transaction, sweep: SweepRow, most: int) -> None:
    for trial, job in tx.execute(_ENDED, {"sweep": sweep.id, "most": most}).all():
        if job.state is JobState.SUCCEEDED:
            sweep.succeeded += 1
            _rank(sweep, trial, job)
            stopping.extend_curve(tx, sweep, trial)
        elif job.state is JobState.FAILED:
            sweep.failed += 1
        else:
            sweep.cancelled += 1
            sweep.stopped_early += job.reason_code == stopping.STOPPED_EARLY
        trial.finish_order, trial.outcome = sweep.tallied, job.state
        tx.outbox.append(Changed(sweep.id))


def _rank(sweep: SweepRow, trial: TrialRow, job: JobRow) -> None:
    objective = state.objective(sweep)
    value = state.value_of(job, objective)
    if objective is None or value is None:
        return
    trial.loss = objective.loss(value)
    if sweep.best is None or trial.loss < objective.loss(sweep.best["value"]):
        sweep.best = {"job_id": job.id, "params": trial.params, "value": value}
