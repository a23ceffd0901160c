"""Predictions: jobs that put a trained model to work on datafiles."""

from trainshed.domain.errors import InvalidInput
from trainshed.domain.ids import new_id
from trainshed.domain.resources import Ability, Resources
from trainshed.schemas.common import Page
from trainshed.schemas.jobs import JobResources
from trainshed.schemas.patches import ResourcePatch
from trainshed.schemas.predictions import Prediction, PredictionQuery, PredictionRequest
from trainshed.services import (
    access,
    assignments,
    edits,
    jobs,
    pages,
    scheduling,
    storage,
    submission,
    transitions,
    uses,
)
from trainshed.services.access import Caller
from trainshed.services.backend import Backend
from trainshed.services.datafiles import NotReady
from trainshed.services.idempotency import Once
from trainshed.store.database import Transaction
from trainshed.store.tables import DatafileRow, TrainingJobRow
from trainshed.store.tables.predictions import PredictionRow


def create(backend: Backend, once: Once, request: PredictionRequest) -> Prediction:
    caller = once.caller

    def check() -> None:
        storage.require_room(backend, caller)
        with backend.transaction() as tx:
            ingredients = assignments.ingredients(tx, _trained(tx, caller, request.training_job_id))
        try:
            ingredients.trainer.check_prediction(ingredients.recipe(backend))
        except NotReady:
            return  # a text that it reads is still being imported, and the worker checks again
        except InvalidInput as error:
            if error.field == "training_job_id":
                raise
            raise InvalidInput("training_job_id", f"its model cannot predict. {error.message}") from None

    def insert_rows(tx: Transaction) -> Prediction:
        trained, resources = _trained(tx, caller, request.training_job_id), request.resources
        datafiles = [
            access.usable(tx, caller, DatafileRow, id, f"datafile_ids.{index}")
            for index, id in enumerate(request.datafile_ids)
        ]
        row = PredictionRow(
            id=new_id("pred"),
            **request.model_dump(exclude={"resources", "visibility"}),
            **Resources(round(resources.cpus * 1000), resources.memory_mb or 0, resources.gpus)._asdict(),
            **access.ownership(backend, caller, request.visibility),
            seconds_left=request.timeout_seconds,
            needs=_needs(tx, caller, trained),
        )
        # Naming the solver brings its secrets. A teammate's model is their code, whoever wrote the solver.
        if trained.user_id == caller.user_id:
            row.solver_id, row.allow_secrets = trained.solver_id, trained.allow_secrets
        transitions.enqueue(tx, row, waiting_for=uses.first_pending(tx, [trained, *datafiles]))
        uses.record(tx, row, [trained, *datafiles])
        return _document(row)

    prediction = once.create(backend, request, Prediction, insert_rows, check)
    scheduling.place_waiting_jobs(backend)
    return prediction


def get(backend: Backend, caller: Caller, id: str) -> Prediction:
    with backend.transaction() as tx:
        return _document(access.readable(tx, caller, PredictionRow, id))


def list_(backend: Backend, caller: Caller, query: PredictionQuery) -> Page[Prediction]:
    rows = access.listable(caller, PredictionRow, query)
    if query.training_job_id:
        rows = rows.where(PredictionRow.training_job_id == query.training_job_id)
    with backend.transaction() as tx:
        found, cursor = pages.fetch(tx, rows, query, [PredictionRow.seq], descending=True)
        return Page(items=[_document(row) for row in found], next_cursor=cursor)


def edit(
    backend: Backend, caller: Caller, id: str, patch: ResourcePatch, versions: jobs.Versions
) -> Prediction:
    return _document(edits.edit_job(backend, caller, PredictionRow, id, patch, versions))


def delete(backend: Backend, caller: Caller, id: str, versions: jobs.Versions) -> None:
    with backend.transaction() as tx:
        jobs.remove(backend, tx, access.changeable(tx, caller, PredictionRow, id), versions)


def _trained(tx: Transaction, caller: Caller, id: str) -> TrainingJobRow:
    job = access.usable(tx, caller, TrainingJobRow, id, "training_job_id")
    if job.state.is_final and not job.has_model:
        raise InvalidInput("training_job_id", f"the job {id} ended as {job.state} and left no model")
    return job


def _needs(tx: Transaction, caller: Caller, trained: TrainingJobRow) -> list[str]:
    """An admin's request does not let code out of the sandbox that had to be trained inside it."""
    own = submission.needs(caller, assignments.ingredients(tx, trained).spec)
    return sorted({*own, *trained.needs} - {Ability.NETWORK})


def _document(row: PredictionRow) -> Prediction:
    return Prediction.from_row(
        row,
        resources=JobResources(cpus=row.millicpus / 1000, memory_mb=row.memory_mb or None, gpus=row.gpus),
        counts=row.result,
        stdout_url=f"/v1/predictions/{row.id}/logs/stdout",
        stderr_url=f"/v1/predictions/{row.id}/logs/stderr",
    )
