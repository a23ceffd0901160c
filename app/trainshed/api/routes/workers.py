from typing import Annotated

from fastapi import Query, Request, Response

from trainshed.api.http.dependencies import CreateOnce, PathText, TheBackend, TheCaller, created
from trainshed.api.http.problems import refusals
from trainshed.api.http.routing import resource_router
from trainshed.schemas.common import Page, PageQuery
from trainshed.schemas.workers import NewWorkerToken, Worker, WorkerToken, WorkerTokenRequest
from trainshed.services.fleet import worker_tokens, workers

router = resource_router("workers")
tokens_router = resource_router("worker-tokens")


# Generated clients have a type for these two 403s, so the document keeps them.
@router.get("", responses=refusals(403))
def list_workers(
    backend: TheBackend, caller: TheCaller, query: Annotated[PageQuery, Query()]
) -> Page[Worker]:
    """Newest first. A worker stays listed for a day after it has gone."""
    return workers.list_(backend, caller, query)


@router.get("/{id}", responses=refusals(403))
def get_worker(backend: TheBackend, caller: TheCaller, id: PathText) -> Worker:
    """What it offers, what runs on it, and how much is free."""
    return workers.get(backend, caller, id)


@router.post("/{id}/drain", responses=refusals(409))
def drain_worker(backend: TheBackend, caller: TheCaller, id: PathText) -> Worker:
    """For admins. It checkpoints its jobs, hands them back, and takes no more until it is restarted."""
    return workers.request_drain(backend, caller, id)


@router.post("/{id}/cordon")
def cordon_worker(backend: TheBackend, caller: TheCaller, id: PathText) -> Worker:
    """For admins. Its running jobs finish and no new one starts, also after it has been restarted."""
    return workers.set_cordon(backend, caller, id, True)


@router.post("/{id}/uncordon")
def uncordon_worker(backend: TheBackend, caller: TheCaller, id: PathText) -> Worker:
    """For admins. It is given jobs again."""
    return workers.set_cordon(backend, caller, id, False)


@tokens_router.post("", status_code=201, responses=refusals(403))
def create_worker_token(
    backend: TheBackend, once: CreateOnce, body: WorkerTokenRequest, request: Request, response: Response
) -> NewWorkerToken:
    """For admins. With it a machine can run `trainshed worker --join`, and is given anyone's jobs."""
    return created(request, response, worker_tokens.create(backend, once, body))


@tokens_router.get("", responses=refusals(403))
def list_worker_tokens(
    backend: TheBackend, caller: TheCaller, query: Annotated[PageQuery, Query()]
) -> Page[WorkerToken]:
    """For admins. Newest first."""
    return worker_tokens.list_(backend, caller, query)


@tokens_router.get("/{id}", responses=refusals(403))
def get_worker_token(backend: TheBackend, caller: TheCaller, id: PathText) -> WorkerToken:
    """For admins. The token itself is shown only when it is created."""
    return worker_tokens.get(backend, caller, id)


@tokens_router.delete("/{id}", status_code=204)
def delete_worker_token(backend: TheBackend, caller: TheCaller, id: PathText) -> None:
    """For admins. The workers that joined with it are lost at once, and their jobs run again elsewhere."""
    worker_tokens.revoke(backend, caller, id)
