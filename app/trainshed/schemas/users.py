from datetime import datetime

from pydantic import Field

from trainshed.domain.fields import Strict
from trainshed.schemas.common import Identified


class UserRequest(Strict):
    username: str = Field(pattern=r"^\w[\w.@+-]*$", max_length=100)
    admin: bool = False


class User(Identified):
    username: str
    admin: bool
    created_at: datetime


class NewUser(User):
    token: str | None = None
    """Shown once. It is null when an Idempotency-Key repeats the request."""
