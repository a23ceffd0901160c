from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, Field

from trainshed.domain.fields import Storable, Strict
from trainshed.domain.states import Reason
from trainshed.domain.webhooks import DeliveryState, signing_key
from trainshed.schemas.common import Document
from trainshed.schemas.urls import WebUrl


def _can_sign(secret: str) -> str:
    signing_key(secret)
    return secret


class WebhookRequest(Strict):
    """Where to send a signed POST at the end. It is retried for a day."""

    url: WebUrl = Field(repr=False)
    """Its query and any `user:password` are sent, but never shown."""
    secret: Annotated[
        str, Field(min_length=1, max_length=1000, repr=False), Storable, AfterValidator(_can_sign)
    ]
    """Signs the POST, as Standard Webhooks specifies: `whsec_` and base64, or any other text as it is."""


class Webhook(Document):
    url: str
    """Without its query, user and password."""
    state: DeliveryState
    attempts: int
    reason: Reason | None
    """Why the latest attempt failed."""
    delivered_at: datetime | None
