from typing import Annotated

from fastapi import Query, Request, Response

from trainshed.api.dependencies import CreateOnce, PathText, TheBackend, TheCaller, created
from trainshed.api.routing import resource_router
from trainshed.schemas.common import Page, PageQuery
from trainshed.schemas.users import NewUser, Storage, User, UserPatch, UserRequest
from trainshed.services import users

router = resource_router("users")


@router.post("", status_code=201)
def create_user(
    backend: TheBackend, once: CreateOnce, body: UserRequest, request: Request, response: Response
) -> NewUser:
    """For admins. The answer holds the user's first token."""
    return created(request, response, users.create(backend, once, body))


@router.get("")
def list_users(backend: TheBackend, caller: TheCaller, query: Annotated[PageQuery, Query()]) -> Page[User]:
    """For admins."""
    return users.list_(backend, caller, query)


@router.get("/me")
def get_current_user(backend: TheBackend, caller: TheCaller) -> User:
    """The user whose token this is."""
    return users.get(backend, caller, caller.user_id)


@router.get("/{id}")
def get_user(backend: TheBackend, caller: TheCaller, id: PathText) -> User:
    """For that user, and for admins."""
    return users.get(backend, caller, id)


@router.get("/{id}/storage")
def get_user_storage(backend: TheBackend, caller: TheCaller, id: PathText) -> Storage:
    """For that user, and for admins. The id `me` stands for the caller's own."""
    return users.get_storage(backend, caller, caller.user_id if id == "me" else id)


@router.patch("/{id}")
def edit_user(backend: TheBackend, caller: TheCaller, id: PathText, body: UserPatch) -> User:
    """For admins. New limits apply to jobs that have yet to start."""
    return users.edit(backend, caller, id, body)


@router.delete("/{id}", status_code=204)
def delete_user(backend: TheBackend, caller: TheCaller, id: PathText) -> None:
    """For admins. 409 while the user owns anything but tokens and secrets, which go with them."""
    users.delete(backend, caller, id)
