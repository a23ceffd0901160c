from tests.support import stored
from tests.support.rig import ADMIN
from tests.support.user import command
from trainshed.domain.states import JobKind
from trainshed.schemas.jobs import JobPatch, JobRequest
from trainshed.schemas.predictions import PredictionRequest
from trainshed.schemas.solvers import SolverRequest
from trainshed.schemas.sweeps import SweepRequest, TrialsRequest
from trainshed.services.common.idempotency import Once
from trainshed.services.jobs import control as job_control
from trainshed.services.models import predictions
from trainshed.services.operations import retention
from trainshed.services.sweeps import control, creation, points
from trainshed.services.training import solvers, submission, training_jobs

ONCE = Once(ADMIN, None)


def test_what_finished_long_ago_goes_unless_it_is_pinned_or_in_use(rig, backend):
    worker, datafile = rig.join(), stored.upload(backend, b"kept")

    def trained():
        job = submission.submit(backend, ONCE, JobRequest(solver=command("true", predict_command=["true"])))
        return stored.succeed(backend, rig.claim(job.id, worker))

    def left():
        return {row.id for row in rig.sql("SELECT id FROM jobs UNION SELECT id FROM sweeps")}

    old, pinned, used, predicted_with = (trained() for _ in range(4))
    request = PredictionRequest(training_job_id=predicted_with, datafile_ids=[datafile])
    job_control.cancel(
        backend, ADMIN, JobKind.PREDICTION, predictions.create(backend, ONCE, request).id, None
    )
    solver = solvers.create(backend, ONCE, SolverRequest(**command("true")))
    sweep = creation.create(backend, ONCE, SweepRequest(solver_id=solver.id, algorithm="external"))
    added = points.add(backend, ONCE, sweep.id, TrialsRequest(points=[{"params": {"x": x}} for x in (1, 2)]))
    assert control.apply(backend, ADMIN, sweep.id, None, control.cancel).state == "cancelled"
    pinned_trial = added.items[0].job_id
    for id in (pinned, pinned_trial):
        training_jobs.edit(backend, ADMIN, id, JobPatch(pinned=True), None)
    for table in ("jobs", "sweeps"):
        rig.sql(f"UPDATE {table} SET finished_at = finished_at - interval '31 days'")
    recent, unfinished = trained(), rig.submit(init={"job_id": used})

    everything = left()
    retention.delete_expired(backend)
    assert left() == everything > {old, predicted_with, sweep.id}

    backend.settings.retention_days = 30
    retention.delete_expired(backend)
    assert left() == {pinned, pinned_trial, used, recent, unfinished}
    assert rig.sql("SELECT id FROM datafiles") == [(datafile,)]
