"""Workers that join with a token, and cordons."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "worker_tokens",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("seq", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("statement_timestamp()"),
            nullable=False,
        ),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("id", name="worker_tokens_pkey"),
        sa.UniqueConstraint("digest", name="worker_tokens_digest_key"),
        sa.UniqueConstraint("seq", name="worker_tokens_seq_key"),
    )
    op.create_table(
        "cordons",
        sa.Column("seat", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("seat", name="cordons_pkey"),
    )
    op.add_column(
        "workers", sa.Column("seat", sa.Text(), server_default=sa.text("gen_random_uuid()"), nullable=False)
    )
    op.add_column("workers", sa.Column("token_id", sa.Text(), nullable=True))
    op.add_column(
        "workers", sa.Column("drained", sa.Boolean(), server_default=sa.text("false"), nullable=False)
    )
    op.execute("UPDATE workers SET drained = true WHERE state = 'draining'")
    op.add_column("blobs", sa.Column("size", sa.BigInteger(), nullable=True))
    op.add_column("blobs", sa.Column("sha256", sa.Text(), nullable=True))
