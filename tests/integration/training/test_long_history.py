"""Lists read few rows however many jobs there are. Postgres counts them, so nothing is timed."""

from benchmarks import history
from trainshed.schemas.jobs import JobQuery
from trainshed.services.training import job_search

JOBS = 5000
ROWS_READ = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables WHERE relname = 'jobs'"


def test_a_user_with_only_old_jobs_finds_them_without_reading_everyone_s(rig):
    users = [rig.new_user() for _ in range(history.USERS)]
    history.fill(rig, [user.user_id for user in users], JOBS, 100)
    for sort in ("-created_at", "-finished_at"):
        with rig.backend.transaction() as tx:
            before = tx.connection().exec_driver_sql(ROWS_READ).scalar()
            found, _ = job_search.find(tx, users[history.DEPARTED], JobQuery(limit=5, sort=sort))
            assert len(found) == 5
            assert tx.connection().exec_driver_sql(ROWS_READ).scalar() - before < JOBS / 5, sort
