from typing import Annotated

from fastapi import Query, Request, Response

from trainshed.api.dependencies import CreateOnce, PathText, TheBackend, TheCaller, created
from trainshed.api.routing import resource_router
from trainshed.schemas.common import Page, ResourceQuery
from trainshed.schemas.tokens import NewToken, Token, TokenRequest
from trainshed.services import tokens

router = resource_router("tokens")


@router.post("", status_code=201)
def create_token(
    backend: TheBackend, once: CreateOnce, body: TokenRequest, request: Request, response: Response
) -> NewToken:
    """A further token for you, or from an admin, one for any user. It can do all that its user can."""
    return created(request, response, tokens.create(backend, once, body))


@router.get("")
def list_tokens(
    backend: TheBackend, caller: TheCaller, query: Annotated[ResourceQuery, Query()]
) -> Page[Token]:
    """Newest first. They are your own, unless `user_id` or `scope` says otherwise."""
    return tokens.list_(backend, caller, query)


@router.get("/{id}")
def get_token(backend: TheBackend, caller: TheCaller, id: PathText) -> Token:
    """Its name and expiry. The token itself is shown only when it is created."""
    return tokens.get(backend, caller, id)


@router.delete("/{id}", status_code=204)
def delete_token(backend: TheBackend, caller: TheCaller, id: PathText) -> None:
    """It stops working at once. 409 for the token that the operator configured."""
    tokens.delete(backend, caller, id)
