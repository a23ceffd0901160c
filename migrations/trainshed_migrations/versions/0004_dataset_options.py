"""A dataset's `lines` and `name_encoding`."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("datasets", sa.Column("lines", sa.JSON(), nullable=True))
    op.add_column("datasets", sa.Column("name_encoding", sa.Text(), nullable=True))
