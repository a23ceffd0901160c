"""`/retry`: a new job that goes on from an old one's last checkpoint."""

from trainshed.domain.errors import Conflict
from trainshed.schemas.jobs import JobOptions, JobRequest, RetryRequest, TrainingJob
from trainshed.services import access, artifacts, scheduling, submission, training_jobs, webhooks
from trainshed.services.access import Caller
from trainshed.services.artifacts import Folder
from trainshed.services.backend import Backend
from trainshed.services.idempotency import Once
from trainshed.store.database import Transaction
from trainshed.store.tables import TrainingJobRow, UserRow


class _Retry(RetryRequest):
    job_id: str


def retry(backend: Backend, once: Once, id: str, changes: RetryRequest) -> TrainingJob:
    def check() -> None:
        with backend.transaction() as tx:
            owner, request = _again(tx, once.caller, id, changes)
        submission.check(backend, owner, request)

    def insert_rows(tx: Transaction) -> TrainingJob:
        access.usable(tx, once.caller, TrainingJobRow, id, "id")
        row = submission.enqueue(backend, tx, *_again(tx, once.caller, id, changes))
        row.retry_of = id
        webhooks.register(backend, tx, row, webhooks.request_of(backend, tx, id))
        artifacts.add(tx, row.id, Folder.CHECKPOINT, artifacts.contents(tx, id, Folder.CHECKPOINT))
        return training_jobs.documents(tx, [row])[0]

    identity = _Retry(job_id=id, **changes.model_dump(exclude_unset=True))
    job = once.create(backend, identity, TrainingJob, insert_rows, check)
    scheduling.place_waiting_jobs(backend)
    return job


def _again(tx: Transaction, caller: Caller, id: str, changes: RetryRequest) -> tuple[Caller, JobRequest]:
    """The new job is the owner's, with the owner's rights and secrets, also when an admin asks for it."""
    row = access.changeable(tx, caller, TrainingJobRow, id)
    if not row.state.is_final:
        raise Conflict(
            f"The job is {row.state}. Only one that has ended can be retried.", code="not_finished"
        )
    [old] = training_jobs.documents(tx, [row])
    fields = old.model_dump(
        include={*JobOptions.model_fields, "visibility", "solver" if old.solver else "solver_id"}
    )
    for name, change in changes.model_dump(exclude_unset=True).items():
        fields[name] = fields[name] | change if isinstance(change, dict) else change
    return Caller.of(tx.get_one(UserRow, row.user_id)), JobRequest.model_validate(fields)
