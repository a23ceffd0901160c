"""The digest of the image that a job or a sweep runs in."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("image_digest", sa.Text(), nullable=True))
    op.add_column("sweeps", sa.Column("image_digest", sa.Text(), nullable=True))
