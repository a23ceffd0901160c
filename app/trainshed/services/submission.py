"""Checks a request for a training job, and queues it."""

import json
from dataclasses import dataclass

from pydantic import JsonValue

from trainshed.domain.errors import InvalidInput
from trainshed.domain.ids import new_id
from trainshed.domain.placement import Ability
from trainshed.domain.states import JobState
from trainshed.schemas.common import Visibility
from trainshed.schemas.jobs import JobRequest, TrainingJob
from trainshed.schemas.solvers import InlineSolver, Solver
from trainshed.services import access, scheduling, solvers, training_jobs, transitions, uses
from trainshed.services.access import Caller
from trainshed.services.backend import Backend
from trainshed.services.idempotency import Once
from trainshed.store.database import Transaction
from trainshed.store.tables import SolverRow, TrainingJobRow
from trainshed.trainers.registry import TRAINERS, Spec

MAX_PARAMS = 500
"""Each is a variable, and bubblewrap takes only 9,000 arguments in all."""
MAX_PARAMS_BYTES = 64 * 1024
"""They reach the job in one variable, which Linux limits to 128 KiB."""


@dataclass(frozen=True)
class _Resolved:
    """A request, laid over its solver's defaults."""

    spec: Spec
    params: dict[str, JsonValue]
    inputs: solvers.Inputs
    solver: SolverRow | InlineSolver


def submit(backend: Backend, once: Once, request: JobRequest) -> TrainingJob:
    job = once.create(
        backend,
        request,
        TrainingJob,
        insert_rows=lambda tx: _enqueue(backend, tx, once.caller, request),
        check=lambda: _check(backend, once.caller, request),
    )
    scheduling.place_waiting_jobs(backend)
    return job


def _resolve(tx: Transaction, caller: Caller, request: JobRequest) -> _Resolved:
    solver = request.solver or access.usable(tx, caller, SolverRow, request.solver_id or "", "solver_id")
    defaults = solver if isinstance(solver, InlineSolver) else Solver.from_row(solver)
    # Another user's solver lends the caller nothing: its datafiles and dataset must be usable too.
    inputs = solvers.find_inputs(
        tx, caller, defaults.spec, request.dataset_id or defaults.dataset_id, "solver.spec"
    )
    return _Resolved(defaults.spec, defaults.params | request.params, inputs, solver)


def _check(backend: Backend, caller: Caller, request: JobRequest) -> None:
    with backend.transaction() as tx:
        resolved = _resolve(tx, caller, request)
    if len(resolved.params) > MAX_PARAMS or len(json.dumps(resolved.params)) > MAX_PARAMS_BYTES:
        raise InvalidInput(
            "params",
            f"a job takes {MAX_PARAMS} params in {MAX_PARAMS_BYTES} bytes of JSON; upload the rest",
        )
    ingredients = resolved.inputs.ingredients(resolved.spec, resolved.params)
    try:
        ingredients.trainer.check_job(ingredients.recipe(backend))
    except InvalidInput as error:
        if error.field.startswith("spec"):
            raise InvalidInput(f"solver.{error.field}", error.cause) from None
        raise


def _enqueue(backend: Backend, tx: Transaction, caller: Caller, request: JobRequest) -> TrainingJob:
    resolved = _resolve(tx, caller, request)
    solver, dataset = resolved.solver, resolved.inputs.dataset
    if isinstance(solver, InlineSolver):
        solver = solvers.add(backend, tx, caller, solver, Visibility.PRIVATE)
    needs = TRAINERS[resolved.spec.trainer].needs - ({Ability.USER_CODE} if caller.admin else set())
    row = TrainingJobRow(
        id=new_id("job"),
        name=request.name,
        tags=request.tags,
        priority=request.priority,
        solver_id=solver.id,
        owns_solver=request.solver is not None,
        dataset_id=dataset.id if dataset else None,
        params=resolved.params,
        millicpus=round(request.resources.cpus * 1000),
        needs=sorted(needs),
        **access.ownership(backend, caller, request.visibility),
    )
    pending = dataset.id if dataset and dataset.state is not JobState.SUCCEEDED else None
    transitions.enqueue(tx, row, waiting_for=pending)
    uses.record(tx, row, [solver, *resolved.inputs.rows])
    return training_jobs.documents(tx, [row])[0]
