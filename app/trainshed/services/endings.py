"""What must happen in the same transaction as a job's move to a final state."""

from sqlalchemy import update

from trainshed.domain.states import JobState
from trainshed.schemas.announcements import EndedJob
from trainshed.services import artifacts, webhooks
from trainshed.services.artifacts import Folder
from trainshed.store.database import Transaction
from trainshed.store.tables import DatafileRow, JobRow, TrainingJobRow
from trainshed.store.tables.datafiles import ImportRow


def follow_up(tx: Transaction, job: JobRow) -> None:
    if isinstance(job, TrainingJobRow):
        data = {name: getattr(job, name) for name in EndedJob.model_fields}
        webhooks.announce(tx, job.id, f"training_job.{job.state}", data)
    elif isinstance(job, ImportRow):
        job.sealed = None
        if job.state is JobState.SUCCEEDED:
            [blob] = artifacts.contents(tx, job.id, Folder.MODEL).values()
            tx.execute(update(DatafileRow).where(DatafileRow.id == job.id).values(blob.columns))
