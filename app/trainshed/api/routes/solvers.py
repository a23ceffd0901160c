from typing import Annotated

from fastapi import Query, Request, Response

from trainshed.api.dependencies import CreateOnce, PathText, TheBackend, TheCaller, created
from trainshed.api.routing import resource_router
from trainshed.schemas.common import Page, ResourceQuery
from trainshed.schemas.solvers import Solver, SolverRequest
from trainshed.services import solvers

router = resource_router("solvers")


@router.post("", status_code=201)
def create_solver(
    backend: TheBackend, once: CreateOnce, body: SolverRequest, request: Request, response: Response
) -> Solver:
    """Its trainer checks the spec now. A solver never changes."""
    return created(request, response, solvers.create(backend, once, body))


@router.get("")
def list_solvers(
    backend: TheBackend, caller: TheCaller, query: Annotated[ResourceQuery, Query()]
) -> Page[Solver]:
    """Newest first. They are your own, unless `user_id` or `scope` says otherwise."""
    return solvers.list_(backend, caller, query)


@router.get("/{id}")
def get_solver(backend: TheBackend, caller: TheCaller, id: PathText) -> Solver:
    """Its spec, and the dataset and params that its jobs start from."""
    return solvers.get(backend, caller, id)


@router.delete("/{id}", status_code=204)
def delete_solver(backend: TheBackend, caller: TheCaller, id: PathText) -> None:
    """409 while a job names it."""
    solvers.delete(backend, caller, id)
