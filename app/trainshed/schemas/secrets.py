from datetime import datetime
from typing import Annotated

from pydantic import Field

from trainshed.domain.fields import Storable, Strict
from trainshed.schemas.common import Document

MAX_VALUE_LENGTH = 16_000


class SecretRequest(Strict):
    value: Annotated[str, Field(min_length=1, max_length=MAX_VALUE_LENGTH, repr=False), Storable]
    """A job gets exactly this. No route ever returns it."""


class Secret(Document):
    name: str
    """Also the name of the variable in which a job gets it."""
    created_at: datetime
    updated_at: datetime
