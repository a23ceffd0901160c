"""Users, and what identifies their requests."""

from datetime import datetime
from typing import Any

from sqlalchemy import (
    ForeignKey,
    text,
)
from sqlalchemy.orm import Mapped, mapped_column

from trainshed.store.tables.base import NOW, Base, Listed


class UserRow(Listed):
    __tablename__ = "users"

    username: Mapped[str] = mapped_column(unique=True)
    admin: Mapped[bool]
    disabled: Mapped[bool] = mapped_column(server_default=text("false"))
    limits: Mapped[dict[str, Any]] = mapped_column(default=dict)


class TokenRow(Listed):
    __tablename__ = "tokens"

    user_id: Mapped[str] = mapped_column(ForeignKey("users.id", ondelete="CASCADE"), index=True)
    name: Mapped[str]
    digest: Mapped[str] = mapped_column(unique=True)
    expires_at: Mapped[datetime | None]


class IdempotencyRow(Base):
    __tablename__ = "idempotency_keys"

    user_id: Mapped[str] = mapped_column(ForeignKey("users.id", ondelete="CASCADE"), primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    fingerprint: Mapped[str]
    document: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(server_default=NOW, index=True)
