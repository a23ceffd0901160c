from typing import Annotated

from fastapi import Path, Query, Request, Response

from trainshed.api.dependencies import TheBackend, TheCaller
from trainshed.api.routing import resource_router
from trainshed.schemas.common import Page, PageQuery
from trainshed.schemas.secrets import Secret, SecretRequest
from trainshed.services import secrets
from trainshed.trainers.command import VariableName

router = resource_router("secrets")

SecretName = Annotated[VariableName, Path(max_length=255, description="The variable that a job finds it in.")]


@router.put("/{name}", responses={201: {"model": Secret, "description": "It is new."}})
def set_secret(
    backend: TheBackend,
    caller: TheCaller,
    name: SecretName,
    body: SecretRequest,
    request: Request,
    response: Response,
) -> Secret:
    """Sets or replaces one of your secrets. Attempts that start from now on get the new value."""
    secret, is_new = secrets.put(backend, caller, name, body)
    if is_new:
        response.status_code, response.headers["Location"] = 201, request.url.path
    return secret


@router.get("")
def list_secrets(
    backend: TheBackend, caller: TheCaller, query: Annotated[PageQuery, Query()]
) -> Page[Secret]:
    """Your own, by name, and without their values. An admin too lists only their own."""
    return secrets.list_(backend, caller, query)


@router.get("/{name}")
def get_secret(backend: TheBackend, caller: TheCaller, name: SecretName) -> Secret:
    """When it was set. The value is never returned."""
    return secrets.get(backend, caller, name)


@router.delete("/{name}", status_code=204)
def delete_secret(backend: TheBackend, caller: TheCaller, name: SecretName) -> None:
    """A running job keeps its copy. One that needs it and has yet to start fails."""
    secrets.delete(backend, caller, name)
