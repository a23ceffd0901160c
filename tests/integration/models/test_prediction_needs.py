"""Which workers may run a prediction."""

from tests.support.rig import ADMIN
from tests.support.user import command
from trainshed.domain.resources import Ability
from trainshed.schemas.datafiles import UploadQuery
from trainshed.schemas.jobs import JobRequest
from trainshed.schemas.predictions import PredictionRequest
from trainshed.services.common.idempotency import Once
from trainshed.services.data.datafiles import DatafileUpload
from trainshed.services.models import predictions
from trainshed.services.training import submission


def test_a_predict_command_may_go_unsandboxed_only_if_admins_both_trained_and_asked(rig):
    backend, member = rig.backend, rig.new_user()
    upload = DatafileUpload(backend, Once(ADMIN, None))
    upload.write(b"1")
    datafile = upload.finish(UploadQuery(visibility="team"))

    def needs(trainer, asker):
        training = JobRequest(solver=command("true", predict_command=["true"]), nodes=2, visibility="team")
        job = submission.submit(backend, Once(trainer, None), training)
        request = PredictionRequest(training_job_id=job.id, datafile_ids=[datafile.id])
        prediction = predictions.create(backend, Once(asker, None), request)
        return rig.sql("SELECT needs FROM jobs WHERE id = :id", id=prediction.id)[0].needs

    assert needs(ADMIN, ADMIN) == []
    assert needs(member, ADMIN) == needs(ADMIN, member) == [Ability.USER_CODE]
