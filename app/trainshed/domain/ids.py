"""Ids and tokens."""

import hashlib
import secrets
from dataclasses import dataclass


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(10)}"


def new_token() -> str:
    return f"tsk_{secrets.token_hex(24)}"


def token_digest(token: str) -> str:
    """A fast hash suffices: tokens are long and random, unlike passwords."""
    return hashlib.sha256(token.encode()).hexdigest()


@dataclass(frozen=True)
class RankId:
    """One node's part in one attempt of a job."""

    job_id: str
    attempt: int
    rank: int
