"""How a webhook is signed and retried, after the Standard Webhooks specification."""

import hmac
from base64 import b64decode, b64encode
from datetime import timedelta
from enum import StrEnum

MAX_ATTEMPTS = 14
_LONGEST_PAUSE = timedelta(hours=6)
_BASE64_PREFIX = "whsec_"


class DeliveryState(StrEnum):
    """`waiting` for the job or sweep to end, then `sending` until it is `delivered` or has `failed`."""

    WAITING = "waiting"
    SENDING = "sending"
    DELIVERED = "delivered"
    FAILED = "failed"


def signing_key(secret: str) -> bytes:
    """The specification's libraries read `whsec_BASE64`. Any other secret is its own key."""
    if not secret.startswith(_BASE64_PREFIX):
        return secret.encode()
    encoded = secret.removeprefix(_BASE64_PREFIX).rstrip("=")
    try:
        key = b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        key = b""
    if not key:
        raise ValueError(f"starts with {_BASE64_PREFIX}, so the rest must be base64")
    return key


def signed_headers(secret: str, message_id: str, timestamp: int, body: bytes) -> dict[str, str]:
    signature = hmac.digest(signing_key(secret), f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": f"v1,{b64encode(signature).decode()}",
    }


def pause_after(attempts: int) -> timedelta:
    """1 s, 3 s, 9 s and so on, which spreads the attempts over more than a day."""
    return min(timedelta(seconds=3 ** (attempts - 1)), _LONGEST_PAUSE)
