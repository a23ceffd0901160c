"""Which generations of a checkpoint are kept, and when a job goes back one."""

import pytest
from sqlalchemy import text

from tests.support.rig import ADMIN
from trainshed.control_plane.messages import Claim, Ending
from trainshed.domain.blobs import Blob
from trainshed.domain.checkpoints import Checkpoint
from trainshed.domain.errors import InvalidInput
from trainshed.domain.ids import RankId
from trainshed.domain.states import Outcome, Reason
from trainshed.schemas.common import PageQuery
from trainshed.schemas.jobs import RetryRequest
from trainshed.services.accounts import users
from trainshed.services.common.idempotency import Once
from trainshed.services.jobs import scheduling
from trainshed.services.storage import artifacts, blobs, checkpoints
from trainshed.services.training import submission, training_jobs
from trainshed.store import schema
from trainshed.store.database import Database
from trainshed.store.tables import JobRow


class Job:
    def __init__(self, rig, **fields):
        self.rig, self.plane = rig, rig.plane(rig.join())
        self.id, self.blobs = rig.submit(**fields), {}
        self.start()

    def start(self):
        """Returns what the next attempt is restored from."""
        self.rig.sql("UPDATE jobs SET hold = NULL, not_before = NULL")
        scheduling.place_waiting_jobs(self.rig.backend)
        self.claim = Claim(RankId(self.id, self.document.attempt, 0))
        files = self.plane.claim(self.claim).checkpoint.files
        return {
            name: b"".join(self.plane.read_blob(self.claim, blob)).decode() for name, blob in files.items()
        }

    def save(self, files):
        for content in set(files.values()) - self.blobs.keys():
            self.blobs[content] = blobs.write(
                self.rig.backend, "artifacts", [content.encode()], self.claim.rank
            )
        saved = Checkpoint({name: self.blobs[each] for name, each in files.items()}, logs=frozenset({"log"}))
        for _ in range(2):  # a call whose answer was lost is repeated
            self.plane.checkpoint(self.claim, saved, ())

    def fail(self, code="program_failed", exit_code=1):
        self.plane.finish(self.claim, Ending(Outcome.FAILED, Reason(code, "It broke."), exit_code))
        return [each for each in self.rig.history(self.id) if each.from_state == "running"][-1].reason.code

    @property
    def document(self):
        return self.rig.job(self.id)

    @property
    def bytes_counted(self):
        return users.get_storage(self.rig.backend, ADMIN, ADMIN.user_id).artifacts_bytes


def test_it_goes_back_once_without_a_retry_and_loses_nothing_if_that_does_not_help(rig, backend):
    job = Job(rig, max_retries=1)
    for state in ("1", "22", "333"):
        job.save({"state": state, "vocabulary": "shared"})
    assert job.bytes_counted == len("22" + "333" + "shared")
    listed = artifacts.list_(backend, ADMIN, job.id, PageQuery()).items
    assert [each.path for each in listed] == ["checkpoint/state", "checkpoint/vocabulary"]

    assert (job.fail(), job.start()["state"]) == ("retrying", "333")
    assert (job.fail(), job.start()["state"]) == ("earlier_checkpoint", "22")
    assert (job.fail(), job.document.state) == ("program_failed", "failed")
    assert "Attempt 2 failed before it had saved anything" in job.document.warnings[0]
    assert (job.document.checkpoint.size_bytes, job.document.checkpoint.attempt) == (9, 1)

    first, job.id = job.id, submission.retry(backend, Once(ADMIN, None), job.id, RetryRequest()).id
    training_jobs.delete(backend, ADMIN, first, None)
    rig.sql("UPDATE blobs SET check_after = now()")
    blobs.sweep(backend)
    assert (job.start()["state"], job.document.checkpoint.attempt) == ("333", 0)
    assert (job.fail(), job.start()["state"]) == ("earlier_checkpoint", "22")
    rig.finish(job.claim)
    assert job.bytes_counted == len("22" + "shared")


def test_a_save_that_is_stored_in_parts_is_one_generation_and_a_longer_log_is_none(rig):
    job, whole = Job(rig, max_retries=1), {"run/checkpoint-1/weights": "1", "run/checkpoint-1/state": "1"}
    job.save(whole)
    job.save(half := whole | {"run/checkpoint-2/weights": "2"})
    job.save(half := half | {"run/checkpoint-2/optimizer": "2"})
    job.save(half | {"log": "a"})
    job.fail(), job.start()
    job.save(half | {"log": "ab"})
    assert (job.fail(), job.start()) == ("earlier_checkpoint", whole)


@pytest.mark.parametrize(
    ("name", "then"), [("checkpoint-1/weights", "earlier_checkpoint"), ("w", "retrying")]
)
def test_it_starts_afresh_only_if_its_one_checkpoint_may_be_half_a_folder(rig, name, then):
    job = Job(rig, max_retries=2)
    job.save({name: "1"})
    job.fail(), job.start()
    assert job.fail() == then
    assert bool(job.start()) == bool(job.document.checkpoint) == (then == "retrying")


def test_it_does_not_go_back_for_a_failure_that_has_another_cause(rig):
    job = Job(rig, max_retries=9)
    job.save({"state": "1"}), job.save({"state": "2"}), job.fail(), job.start()
    for code, exit_code in (("out_of_memory", 137), ("requirements_failed", None), ("program_failed", 137)):
        assert (job.fail(code, exit_code), job.start()) == ("retrying", {"state": "2"})
    job.save({"state": "3"})
    assert (job.fail(), job.start()) == ("retrying", {"state": "3"})


@pytest.mark.parametrize("links", [{"../out": "w"}, {"latest": "/etc"}, {"latest": "a/../.."}])
def test_a_name_that_leads_out_of_the_folder_is_refused(rig, links):
    with pytest.raises(InvalidInput):
        rig.plane().checkpoint(rig.running(), Checkpoint(links=links), ())


def test_a_released_checkpoint_becomes_its_jobs_latest(postgres):
    rows = """
    INSERT INTO users (id, username, admin, disabled, limits) VALUES ('u', 'u', false, false, '{}');
    INSERT INTO jobs (
        id, user_id, visibility, kind, tags, pinned, owns_solver, params, allow_secrets, priority, nodes,
        millicpus, memory_mb, gpus, service_slots, needs, max_retries, version, state, attempt, lost_attempts,
        failed_attempts, metrics, warnings, has_model
    ) VALUES (
        'j', 'u', 'private', 'training', '{}', false, false, '{}', '{}', 0, 1,
        0, 0, 0, 0, '{}', 0, 1, 'paused', 2, 0,
        0, '{}', '{}', false
    );
    INSERT INTO blobs (key) VALUES ('k');
    INSERT INTO artifacts (job_id, path, blob_key, size, sha256)
    VALUES ('j', 'checkpoint/a/w', 'k', 7, 's'), ('j', 'output/o', 'k', 7, 's')
    """
    database = Database(postgres.create_database(), 60)
    with database.transaction() as tx:
        schema.upgrade(tx, "0001")
        for statement in rows.split(";"):
            tx.execute(text(statement))
    schema.migrate(database)
    with database.transaction() as tx:
        job = tx.get_one(JobRow, "j")
        assert checkpoints.latest(tx, job) == Checkpoint({"a/w": Blob("k", 7, "s")})
        assert (job.checkpoint["size_bytes"], job.checkpoint["attempt"]) == (7, 2)
    database.engine.dispose()
