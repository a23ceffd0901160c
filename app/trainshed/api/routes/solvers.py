from typing import Annotated

from fastapi import Query, Request, Response

from trainshed.api.http.dependencies import (
    CreateOnce,
    IfMatch,
    PathText,
    TheBackend,
    TheCaller,
    created,
    tagged,
)
from trainshed.api.http.problems import refusals
from trainshed.api.http.routing import resource_router
from trainshed.schemas.common import Page, ResourceQuery
from trainshed.schemas.patches import SolverPatch
from trainshed.schemas.solvers import Solver, SolverRequest
from trainshed.services.training import solvers

router = resource_router("solvers")


@router.post("", status_code=201, responses=refusals(404, 409))
def create_solver(
    backend: TheBackend, once: CreateOnce, body: SolverRequest, request: Request, response: Response
) -> Solver:
    """Its trainer checks the spec now. Its spec, dataset and params never change."""
    return created(request, response, solvers.create(backend, once, body))


@router.get("")
def list_solvers(
    backend: TheBackend, caller: TheCaller, query: Annotated[ResourceQuery, Query()]
) -> Page[Solver]:
    """Newest first. They are your own, unless `user_id` or `scope` says otherwise."""
    return solvers.list_(backend, caller, query)


@router.get("/{id}")
def get_solver(backend: TheBackend, caller: TheCaller, id: PathText, response: Response) -> Solver:
    """Its spec, and the dataset and params that its jobs start from."""
    return tagged(response, solvers.get(backend, caller, id))


@router.patch("/{id}")
def edit_solver(
    backend: TheBackend,
    caller: TheCaller,
    id: PathText,
    body: SolverPatch,
    versions: IfMatch,
    response: Response,
) -> Solver:
    """Rename or share it. Its datafiles and dataset keep their own visibility."""
    return tagged(response, solvers.edit(backend, caller, id, body, versions))


@router.delete("/{id}", status_code=204, responses=refusals(409))
def delete_solver(backend: TheBackend, caller: TheCaller, id: PathText, versions: IfMatch) -> None:
    """409 while a job or sweep names it."""
    solvers.delete(backend, caller, id, versions)
