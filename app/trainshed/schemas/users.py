from datetime import datetime
from typing import Annotated

from pydantic import Field

from trainshed.domain.fields import Strict
from trainshed.schemas.common import Identified, NotNull


class UserLimits(Strict):
    """The most that a user's running jobs may hold together. Null is no limit."""

    running_jobs: int | None = Field(default=None, ge=0, le=1_000_000)
    cpus: float | None = Field(default=None, ge=0, le=1_000_000)
    memory_mb: int | None = Field(default=None, ge=0, lt=2**31)
    gpus: int | None = Field(default=None, ge=0, le=1_000_000)


class UserRequest(Strict):
    username: str = Field(pattern=r"^\w[\w.@+-]*$", max_length=100)
    admin: bool = False
    limits: UserLimits = UserLimits()


class UserPatch(Strict):
    """Fields that are left out stay as they are."""

    admin: Annotated[bool | None, NotNull] = None
    disabled: Annotated[bool | None, NotNull] = None
    limits: Annotated[UserLimits | None, NotNull] = None
    """Replaces all the limits."""


class User(Identified):
    username: str
    admin: bool
    disabled: bool
    """A disabled user's tokens are refused, and their queued jobs do not start."""
    limits: UserLimits
    created_at: datetime


class NewUser(User):
    token: str | None = None
    """Shown once. It is null when an Idempotency-Key repeats the request."""
