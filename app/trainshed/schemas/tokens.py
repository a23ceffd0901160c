from datetime import UTC, datetime

from pydantic import AwareDatetime, Field

from trainshed.domain.fields import Id, Name, Strict
from trainshed.schemas.common import Identified


class TokenRequest(Strict):
    name: Name
    expires_at: AwareDatetime | None = Field(default=None, lt=datetime(9999, 1, 1, tzinfo=UTC))
    """Without it, the token works until it is deleted."""
    user_id: Id | None = None
    """Whose token it is: by default your own. Only an admin may name another user."""


class Token(Identified):
    user_id: str
    name: str
    expires_at: datetime | None
    created_at: datetime


class NewToken(Token):
    token: str | None = None
    """Shown once. It is null when an Idempotency-Key repeats the request."""
