from datetime import UTC, datetime

from pydantic import AwareDatetime, Field

from trainshed.domain.fields import Name, Strict
from trainshed.schemas.common import Identified


class TokenRequest(Strict):
    name: Name
    expires_at: AwareDatetime | None = Field(default=None, lt=datetime(9999, 1, 1, tzinfo=UTC))


class Token(Identified):
    user_id: str
    name: str
    expires_at: datetime | None
    created_at: datetime


class NewToken(Token):
    token: str | None = None
    """Shown once. It is null when an Idempotency-Key repeats the request."""
