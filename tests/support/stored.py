"""Puts bytes into the blob store, as users and workers do, for tests that use the `rig`."""

from tests.support.rig import ADMIN
from trainshed.domain.blobs import Folder
from trainshed.domain.states import Outcome
from trainshed.schemas.datafiles import UploadQuery
from trainshed.schemas.logs import Stream
from trainshed.services.common.idempotency import Once
from trainshed.services.data import datafiles
from trainshed.services.jobs import attempts
from trainshed.services.jobs.attempts import Ending
from trainshed.services.storage import blobs
from trainshed.services.telemetry import log_writing


def upload(backend, content, caller=ADMIN, key=None):
    upload = datafiles.DatafileUpload(backend, Once(caller, key))
    try:
        upload.write(content)
        return upload.finish(UploadQuery()).id
    except Exception:
        upload.abort()
        raise


def files(backend, claim, content):
    return {"file": blobs.write(backend, "artifacts", [content], claim.rank)}


def log(backend, claim, start, content, gap=range(0)):
    log_writing.gather(
        backend, claim, Stream.STDOUT, start, blobs.write(backend, "logs", [content], claim.rank), gap
    )


def succeed(backend, claim, model=b"model"):
    ending = Ending(Outcome.SUCCEEDED, files={Folder.MODEL: files(backend, claim, model)})
    attempts.finish(backend, claim, ending)
    return claim.rank.job_id
