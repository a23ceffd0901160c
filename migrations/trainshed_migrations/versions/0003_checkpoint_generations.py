"""Generations of checkpoints. Those that are stored already become their jobs' latest."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

# When they were saved is not known, so they are dated to the end of their job, or else to its start.
_ADOPT = """
WITH found AS (
    SELECT
        jobs.id,
        jobs.attempt,
        coalesce(jobs.finished_at, jobs.started_at, jobs.created_at) AS saved_at,
        sum(size) AS size_bytes,
        json_object_agg(
            substr(path, length('checkpoint/') + 1),
            json_build_object('key', blob_key, 'size', size, 'sha256', sha256)
        ) AS files
    FROM jobs JOIN artifacts ON artifacts.job_id = jobs.id AND starts_with(path, 'checkpoint/')
    GROUP BY jobs.id
), adopted AS (
    INSERT INTO checkpoints (job_id, role, attempt, saved_at, contents)
    SELECT id, 'latest', attempt, saved_at, json_build_object('files', files) FROM found
)
UPDATE jobs
SET checkpoint = json_build_object('saved_at', saved_at, 'size_bytes', size_bytes, 'attempt', found.attempt)
FROM found
WHERE jobs.id = found.id
"""


def upgrade() -> None:
    op.create_table(
        "checkpoints",
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("role", sa.String(32), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("saved_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("contents", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="checkpoints_job_id_fkey", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", "role", name="checkpoints_pkey"),
    )
    op.add_column("jobs", sa.Column("checkpoint", sa.JSON(), nullable=True))
    op.add_column("jobs", sa.Column("checkpoint_warning", sa.Text(), nullable=True))
    op.execute(_ADOPT)
