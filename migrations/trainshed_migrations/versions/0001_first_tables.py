"""The first tables."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0001"
down_revision = None

NOW = sa.text("statement_timestamp()")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "blobs",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("job_id", sa.Text(), nullable=True),
        sa.Column("attempt", sa.Integer(), nullable=True),
        sa.Column("check_after", TIME, nullable=True),
        sa.Column("doomed", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.PrimaryKeyConstraint("key", name="blobs_pkey"),
    )
    op.create_index(
        "blobs_check_after_idx", "blobs", ["check_after"], postgresql_where=sa.text("check_after IS NOT NULL")
    )
    op.create_table(
        "reconciler",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("ticked_at", TIME, nullable=False),
        sa.Column("steady_since", TIME, nullable=False),
        sa.PrimaryKeyConstraint("id", name="reconciler_pkey"),
    )
    op.create_table(
        "users",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("seq", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("created_at", TIME, server_default=NOW, nullable=False),
        sa.Column("username", sa.Text(), nullable=False),
        sa.Column("admin", sa.Boolean(), nullable=False),
        sa.Column("disabled", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("limits", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="users_pkey"),
        sa.UniqueConstraint("seq", name="users_seq_key"),
        sa.UniqueConstraint("username", name="users_username_key"),
    )
    op.create_table(
        "uses",
        sa.Column("holder_id", sa.Text(), nullable=False),
        sa.Column("used_id", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("holder_id", "used_id", name="uses_pkey"),
    )
    op.create_index("uses_used_id_idx", "uses", ["used_id"])
    op.create_table(
        "webhooks",
        sa.Column("subject_id", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("body", sa.Text(), nullable=True),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("due_at", TIME, nullable=True),
        sa.Column("delivered_at", TIME, nullable=True),
        sa.Column("orphaned", sa.Boolean(), nullable=False),
        sa.Column("sealed", sa.LargeBinary(), nullable=True),
        sa.Column("reason_code", sa.Text(), nullable=True),
        sa.Column("reason_message", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("subject_id", name="webhooks_pkey"),
    )
    op.create_index(
        "webhooks_due_at_idx", "webhooks", ["due_at"], postgresql_where=sa.text("due_at IS NOT NULL")
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("seq", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("created_at", TIME, server_default=NOW, nullable=False),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("pid", sa.Integer(), nullable=False),
        sa.Column("address", sa.Text(), nullable=False),
        sa.Column("isolation", sa.Text(), nullable=False),
        sa.Column("millicpus", sa.Integer(), nullable=False),
        sa.Column("memory_mb", sa.Integer(), nullable=False),
        sa.Column("gpus", sa.Integer(), nullable=False),
        sa.Column("service_slots", sa.Integer(), nullable=False),
        sa.Column("abilities", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("seen_at", TIME, server_default=NOW, nullable=False),
        sa.PrimaryKeyConstraint("id", name="workers_pkey"),
        sa.UniqueConstraint("seq", name="workers_seq_key"),
    )
    op.create_table(
        "datafiles",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("seq", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("created_at", TIME, server_default=NOW, nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("visibility", sa.Text(), nullable=False),
        sa.Column("blob_key", sa.Text(), nullable=True),
        sa.Column("size", sa.BigInteger(), nullable=True),
        sa.Column("sha256", sa.Text(), nullable=True),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["blob_key"], ["blobs.key"], name="datafiles_blob_key_fkey"),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="datafiles_user_id_fkey"),
        sa.PrimaryKeyConstraint("id", name="datafiles_pkey"),
        sa.UniqueConstraint("seq", name="datafiles_seq_key"),
    )
    op.create_index("datafiles_blob_key_idx", "datafiles", ["blob_key"])
    op.create_index("datafiles_sha256_idx", "datafiles", ["sha256"])
    op.create_index("datafiles_user_id_seq_idx", "datafiles", ["user_id", "seq"])
    op.create_table(
        "idempotency_keys",
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("document", sa.Text(), nullable=False),
        sa.Column("created_at", TIME, server_default=NOW, nullable=False),
        sa.ForeignKeyConstraint(
            ["user_id"], ["users.id"], name="idempotency_keys_user_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("user_id", "key", name="idempotency_keys_pkey"),
    )
    op.create_index("idempotency_keys_created_at_idx", "idempotency_keys", ["created_at"])
    op.create_table(
        "jobs",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("seq", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("created_at", TIME, server_default=NOW, nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("visibility", sa.Text(), nullable=False),
        sa.Column("kind", sa.String(32), nullable=False),
        sa.Column("tags", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("pinned", sa.Boolean(), nullable=False),
        sa.Column("sweep_id", sa.Text(), nullable=True),
        sa.Column("retry_of", sa.Text(), nullable=True),
        sa.Column("solver_id", sa.Text(), nullable=True),
        sa.Column("owns_solver", sa.Boolean(), nullable=False),
        sa.Column("dataset_id", sa.Text(), nullable=True),
        sa.Column("params", sa.JSON(), nullable=False),
        sa.Column("init", sa.JSON(), nullable=True),
        sa.Column("allow_secrets", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("nodes", sa.Integer(), nullable=False),
        sa.Column("millicpus", sa.Integer(), nullable=False),
        sa.Column("memory_mb", sa.Integer(), nullable=False),
        sa.Column("gpus", sa.Integer(), nullable=False),
        sa.Column("service_slots", sa.Integer(), nullable=False),
        sa.Column("needs", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("hold", sa.String(32), nullable=True),
        sa.Column("not_before", TIME, nullable=True),
        sa.Column("max_retries", sa.Integer(), nullable=False),
        sa.Column("timeout_seconds", sa.Double(), nullable=True),
        sa.Column("seconds_left", sa.Double(), nullable=True),
        sa.Column("deadline", TIME, nullable=True),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("phase", sa.Text(), nullable=True),
        sa.Column("requested_state", sa.String(32), nullable=True),
        sa.Column("requested_reason", sa.JSON(), nullable=True),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("lost_attempts", sa.Integer(), nullable=False),
        sa.Column("failed_attempts", sa.Integer(), nullable=False),
        sa.Column("started_at", TIME, nullable=True),
        sa.Column("finished_at", TIME, nullable=True),
        sa.Column("exit_code", sa.Integer(), nullable=True),
        sa.Column("progress", sa.JSON(), nullable=True),
        sa.Column("metrics", postgresql.JSONB(), nullable=False),
        sa.Column("result", sa.JSON(), nullable=True),
        sa.Column("warnings", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("has_model", sa.Boolean(), nullable=False),
        sa.Column("runtime", sa.JSON(), nullable=True),
        sa.Column("reason_code", sa.Text(), nullable=True),
        sa.Column("reason_message", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="jobs_user_id_fkey"),
        sa.PrimaryKeyConstraint("id", name="jobs_pkey"),
        sa.UniqueConstraint("seq", name="jobs_seq_key"),
    )
    op.create_index(
        "jobs_dataset_id_seq_idx",
        "jobs",
        ["dataset_id", "seq"],
        postgresql_where=sa.text("dataset_id IS NOT NULL"),
    )
    op.create_index(
        "jobs_deadline_idx", "jobs", ["deadline"], postgresql_where=sa.text("deadline IS NOT NULL")
    )
    op.create_index("jobs_finished_at_seq_idx", "jobs", ["finished_at", "seq"])
    op.create_index("jobs_hold_idx", "jobs", ["hold"], postgresql_where=sa.text("hold IS NOT NULL"))
    op.create_index(
        "jobs_name_seq_idx", "jobs", ["name", "seq"], postgresql_where=sa.text("name IS NOT NULL")
    )
    op.create_index("jobs_pinned_idx", "jobs", ["seq"], postgresql_where=sa.text("pinned"))
    op.create_index(
        "jobs_placeable_idx",
        "jobs",
        ["user_id", "service_slots", sa.literal_column("priority DESC"), "seq"],
        postgresql_where=sa.text("jobs.state = 'queued' AND jobs.hold IS NULL"),
    )
    op.create_index("jobs_priority_seq_idx", "jobs", ["priority", "seq"])
    op.create_index("jobs_solver_id_seq_idx", "jobs", ["solver_id", "seq"])
    op.create_index("jobs_started_at_seq_idx", "jobs", ["started_at", "seq"])
    op.create_index("jobs_state_seq_idx", "jobs", ["state", "seq"])
    op.create_index(
        "jobs_sweep_id_seq_idx", "jobs", ["sweep_id", "seq"], postgresql_where=sa.text("sweep_id IS NOT NULL")
    )
    op.create_index("jobs_tags_idx", "jobs", ["tags"], postgresql_using="gin")
    op.create_index("jobs_user_id_finished_at_seq_idx", "jobs", ["user_id", "finished_at", "seq"])
    op.create_index("jobs_user_id_kind_seq_idx", "jobs", ["user_id", "kind", "seq"])
    op.create_index("jobs_user_id_priority_seq_idx", "jobs", ["user_id", "priority", "seq"])
    op.create_index("jobs_user_id_started_at_seq_idx", "jobs", ["user_id", "started_at", "seq"])
    op.create_table(
        "secrets",
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(collation="C"), nullable=False),
        sa.Column("created_at", TIME, server_default=NOW, nullable=False),
        sa.Column("updated_at", TIME, server_default=NOW, nullable=False),
        sa.Column("sealed", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="secrets_user_id_fkey", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("user_id", "name", name="secrets_pkey"),
    )
    op.create_table(
        "solvers",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("seq", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("created_at", TIME, server_default=NOW, nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("visibility", sa.Text(), nullable=False),
        sa.Column("spec", sa.JSON(), nullable=False),
        sa.Column("dataset_id", sa.Text(), nullable=True),
        sa.Column("params", sa.JSON(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="solvers_user_id_fkey"),
        sa.PrimaryKeyConstraint("id", name="solvers_pkey"),
        sa.UniqueConstraint("seq", name="solvers_seq_key"),
    )
    op.create_index("solvers_user_id_seq_idx", "solvers", ["user_id", "seq"])
    op.create_table(
        "storage_changes",
        sa.Column("seq", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("part", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["user_id"], ["users.id"], name="storage_changes_user_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("seq", name="storage_changes_pkey"),
    )
    op.create_index("storage_changes_user_id_idx", "storage_changes", ["user_id"])
    op.create_table(
        "sweeps",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("seq", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("created_at", TIME, server_default=NOW, nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("visibility", sa.Text(), nullable=False),
        sa.Column("solver_id", sa.Text(), nullable=False),
        sa.Column("algorithm", sa.String(32), nullable=False),
        sa.Column("space", sa.JSON(), nullable=True),
        sa.Column("objective", sa.JSON(), nullable=True),
        sa.Column("early_stopping", sa.JSON(), nullable=True),
        sa.Column("seed", sa.BigInteger(), nullable=False),
        sa.Column("job", sa.JSON(), nullable=False),
        sa.Column("from_sweep_id", sa.Text(), nullable=True),
        sa.Column("retry_of", sa.Text(), nullable=True),
        sa.Column("ancestor_ids", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("max_trials", sa.Integer(), nullable=True),
        sa.Column("parallelism", sa.Integer(), nullable=True),
        sa.Column("timeout_seconds", sa.Double(), nullable=True),
        sa.Column("target", sa.Double(), nullable=True),
        sa.Column("max_failures", sa.Integer(), nullable=True),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("requested_state", sa.String(32), nullable=True),
        sa.Column("closed", sa.Boolean(), nullable=False),
        sa.Column("paused_at", TIME, nullable=True),
        sa.Column("paused_for", sa.Interval(), nullable=False),
        sa.Column("finished_at", TIME, nullable=True),
        sa.Column("due_at", TIME, server_default=NOW, nullable=True),
        sa.Column("effective_parallelism", sa.Integer(), nullable=False),
        sa.Column("trials", sa.Integer(), nullable=False),
        sa.Column("bookmark", sa.JSON(), nullable=True),
        sa.Column("exhausted", sa.Boolean(), nullable=False),
        sa.Column("succeeded", sa.Integer(), nullable=False),
        sa.Column("failed", sa.Integer(), nullable=False),
        sa.Column("cancelled", sa.Integer(), nullable=False),
        sa.Column("stopped_early", sa.Integer(), nullable=False),
        sa.Column("best", sa.JSON(), nullable=True),
        sa.Column("reason_code", sa.Text(), nullable=True),
        sa.Column("reason_message", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="sweeps_user_id_fkey"),
        sa.PrimaryKeyConstraint("id", name="sweeps_pkey"),
        sa.UniqueConstraint("seq", name="sweeps_seq_key"),
    )
    op.create_index("sweeps_due_at_idx", "sweeps", ["due_at"], postgresql_where=sa.text("due_at IS NOT NULL"))
    op.create_index("sweeps_user_id_seq_idx", "sweeps", ["user_id", "seq"])
    op.create_table(
        "tokens",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("seq", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("created_at", TIME, server_default=NOW, nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("expires_at", TIME, nullable=True),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="tokens_user_id_fkey", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="tokens_pkey"),
        sa.UniqueConstraint("digest", name="tokens_digest_key"),
        sa.UniqueConstraint("seq", name="tokens_seq_key"),
    )
    op.create_index("tokens_user_id_idx", "tokens", ["user_id"])
    op.create_table(
        "artifacts",
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("path", sa.Text(collation="C"), nullable=False),
        sa.Column("blob_key", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["blob_key"], ["blobs.key"], name="artifacts_blob_key_fkey"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="artifacts_job_id_fkey", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", "path", name="artifacts_pkey"),
    )
    op.create_index("artifacts_blob_key_idx", "artifacts", ["blob_key"])
    op.create_table(
        "datasets",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("format", sa.String(32), nullable=False),
        sa.Column("splits", sa.JSON(), nullable=False),
        sa.Column("images", sa.JSON(), nullable=True),
        sa.Column("test_fraction", sa.Double(), nullable=True),
        sa.Column("seed", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["id"], ["jobs.id"], name="datasets_id_fkey", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="datasets_pkey"),
    )
    op.create_table(
        "imports",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("expected_sha256", sa.Text(), nullable=True),
        sa.Column("sealed", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(["id"], ["jobs.id"], name="imports_id_fkey", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="imports_pkey"),
    )
    op.create_table(
        "last_values",
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.Double(), nullable=True),
        sa.Column("job_seq", sa.BigInteger(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="last_values_job_id_fkey", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", "name", name="last_values_pkey"),
    )
    op.create_index("last_values_name_value_job_seq_idx", "last_values", ["name", "value", "job_seq"])
    op.create_index(
        "last_values_user_id_name_value_job_seq_idx", "last_values", ["user_id", "name", "value", "job_seq"]
    )
    op.create_table(
        "log_chunks",
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("rank", sa.Integer(), nullable=False),
        sa.Column("stream", sa.Text(), nullable=False),
        sa.Column("stop", sa.BigInteger(), nullable=False),
        sa.Column("start", sa.BigInteger(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=True),
        sa.Column("blob_key", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["blob_key"], ["blobs.key"], name="log_chunks_blob_key_fkey"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="log_chunks_job_id_fkey", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", "attempt", "rank", "stream", "stop", name="log_chunks_pkey"),
    )
    op.create_index("log_chunks_blob_key_idx", "log_chunks", ["blob_key"])
    op.create_table(
        "metric_points",
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("step", sa.BigInteger(), nullable=False),
        sa.Column("value", sa.Double(), nullable=True),
        sa.Column("time", TIME, nullable=False),
        sa.ForeignKeyConstraint(
            ["job_id"], ["jobs.id"], name="metric_points_job_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("job_id", "attempt", "seq", name="metric_points_pkey"),
    )
    op.create_index("metric_points_job_id_name_number_idx", "metric_points", ["job_id", "name", "number"])
    op.create_table(
        "metric_spans",
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("width", sa.Integer(), nullable=False),
        sa.Column("start", sa.BigInteger(), nullable=False),
        sa.Column("lowest", sa.ARRAY(sa.Double()), nullable=True),
        sa.Column("highest", sa.ARRAY(sa.Double()), nullable=True),
        sa.Column("first_null", sa.BigInteger(), nullable=True),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="metric_spans_job_id_fkey", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", "name", "width", "start", name="metric_spans_pkey"),
    )
    op.create_table(
        "predictions",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("training_job_id", sa.Text(), nullable=False),
        sa.Column("datafile_ids", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("top_k", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["id"], ["jobs.id"], name="predictions_id_fkey", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="predictions_pkey"),
    )
    op.create_index("predictions_training_job_id_idx", "predictions", ["training_job_id"])
    op.create_table(
        "ranks",
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("rank", sa.Integer(), nullable=False),
        sa.Column("worker_id", sa.Text(), nullable=False),
        sa.Column("millicpus", sa.Integer(), nullable=False),
        sa.Column("memory_mb", sa.Integer(), nullable=False),
        sa.Column("gpus", sa.Integer(), nullable=False),
        sa.Column("service_slots", sa.Integer(), nullable=False),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("claim", sa.Text(), nullable=True),
        sa.Column("lease_expires_at", TIME, nullable=False),
        sa.Column("reserved_at", TIME, server_default=NOW, nullable=False),
        sa.Column("claimed_at", TIME, nullable=True),
        sa.Column("port", sa.Integer(), nullable=True),
        sa.Column("staged_at", TIME, nullable=True),
        sa.Column("started_at", TIME, nullable=True),
        sa.Column("stop_requested", sa.Boolean(), nullable=False),
        sa.Column("trouble_at", TIME, nullable=True),
        sa.Column("finished_at", TIME, nullable=True),
        sa.Column("outcome", sa.String(32), nullable=True),
        sa.Column("exit_code", sa.Integer(), nullable=True),
        sa.Column("warnings", postgresql.ARRAY(sa.Text()), nullable=True),
        sa.Column("log_complete", sa.Boolean(), nullable=False),
        sa.Column("reason_code", sa.Text(), nullable=True),
        sa.Column("reason_message", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="ranks_job_id_fkey", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", "attempt", "rank", name="ranks_pkey"),
    )
    op.create_index(
        "ranks_live_idx", "ranks", ["worker_id"], postgresql_where=sa.text("ranks.state <> 'ended'")
    )
    op.create_table(
        "transitions",
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("from_state", sa.String(32), nullable=True),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("time", TIME, server_default=NOW, nullable=False),
        sa.Column("reason_code", sa.Text(), nullable=True),
        sa.Column("reason_message", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="transitions_job_id_fkey", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", "version", name="transitions_pkey"),
    )
    op.create_table(
        "trials",
        sa.Column("sweep_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=True),
        sa.Column("params", sa.JSON(), nullable=False),
        sa.Column("params_digest", sa.LargeBinary(), nullable=False),
        sa.Column("finish_order", sa.Integer(), nullable=True),
        sa.Column("outcome", sa.String(32), nullable=True),
        sa.Column("loss", sa.Double(), nullable=True),
        sa.Column("curve", sa.JSON(), nullable=False),
        sa.Column("read_attempt", sa.Integer(), nullable=False),
        sa.Column("read_seq", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="trials_job_id_fkey"),
        sa.ForeignKeyConstraint(["sweep_id"], ["sweeps.id"], name="trials_sweep_id_fkey"),
        sa.PrimaryKeyConstraint("sweep_id", "number", name="trials_pkey"),
        sa.UniqueConstraint("job_id", name="trials_job_id_key"),
        sa.UniqueConstraint("sweep_id", "finish_order", name="trials_sweep_id_finish_order_key"),
        sa.UniqueConstraint("sweep_id", "key", name="trials_sweep_id_key_key"),
    )
    op.create_index("trials_sweep_id_loss_idx", "trials", ["sweep_id", "loss"])
    op.create_index("trials_sweep_id_params_digest_idx", "trials", ["sweep_id", "params_digest"])
    op.create_index(
        "trials_untallied_idx",
        "trials",
        ["sweep_id", "number"],
        postgresql_where=sa.text("finish_order IS NULL"),
    )
