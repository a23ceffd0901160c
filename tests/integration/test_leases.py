import pytest

from tests.support.rig import ADMIN, race
from trainshed.domain.ids import RankId
from trainshed.domain.states import MAX_LOST_ATTEMPTS, JobKind, Outcome, Reason
from trainshed.schemas.logs import Stream
from trainshed.services import (
    artifacts,
    assignments,
    attempts,
    jobs,
    leases,
    logs,
    metrics,
    reconcile,
    scheduling,
)
from trainshed.services.attempts import Ending
from trainshed.services.leases import Superseded
from trainshed.store.broker import Run


def let_leases_run_out(rig, *, during_an_outage=False):
    reconcile.reconcile(rig.backend)
    rig.sql("UPDATE ranks SET lease_expires_at = now() - interval '1 second'")
    rig.sql("UPDATE reconciler SET steady_since = now() - interval '1 hour'")
    if during_an_outage:
        rig.sql("UPDATE reconciler SET ticked_at = now() - interval '10 minutes'")
    reconcile.reconcile(rig.backend)


def test_of_sixteen_claims_one_succeeds(rig):
    worker = rig.join()
    id = rig.submit()

    def claim(_):
        try:
            return bool(rig.claim(id, worker))
        except Superseded:
            return False

    assert race(16, claim).count(True) == 1


def test_a_claim_can_be_repeated_but_only_by_its_own_worker(rig, backend):
    worker = rig.join()
    id = rig.submit()
    with pytest.raises(Superseded):
        rig.claim(id, "wrk_another")
    claim = rig.claim(id, worker)
    assert assignments.claim(backend, claim, worker).cpus == 1


def test_a_heartbeat_renews_the_lease_and_leaves_the_version_alone(rig, backend):
    worker = rig.join()
    id = rig.submit()
    claim, version = rig.claim(id, worker), rig.job(id).version
    rig.sql("UPDATE ranks SET lease_expires_at = now() - interval '1 second'")
    assert leases.renew(backend, worker, [claim.token]) == {claim.token: False}
    assert rig.sql("SELECT lease_expires_at > now() FROM ranks") == [(True,)]
    assert rig.job(id).version == version


@pytest.mark.parametrize(
    "publish",
    [
        lambda backend, claim: attempts.finish(backend, claim, Ending(Outcome.SUCCEEDED)),
        lambda backend, claim: attempts.enter_phase(backend, claim, "training", None),
        lambda backend, claim: logs.append(backend, claim, Stream.STDOUT, 0, b"late"),
        lambda backend, claim: metrics.record(backend, claim, [], None),
        lambda backend, claim: artifacts.save_checkpoint(backend, claim, {}),
    ],
)
def test_after_expiry_the_job_runs_again_and_the_old_worker_publishes_nothing(rig, backend, publish):
    claim = rig.running()
    let_leases_run_out(rig)
    with pytest.raises(Superseded):
        publish(backend, claim)
    history = rig.history(claim.rank.job_id)
    assert [each.state for each in history] == ["queued", "running", "queued", "running"]
    assert (history[2].reason.code, history[1].ranks[0].log_complete) == ("worker_lost", False)


def test_nothing_expires_just_after_an_outage(rig, backend):
    claim = rig.running()
    let_leases_run_out(rig, during_an_outage=True)
    attempts.finish(backend, claim, Ending(Outcome.SUCCEEDED))
    job = rig.job(claim.rank.job_id)
    assert (job.state, job.attempt) == ("succeeded", 1)


def test_a_job_that_keeps_losing_workers_fails_but_unclaimed_attempts_do_not_count(rig):
    worker = rig.join()
    id = rig.submit()
    let_leases_run_out(rig)
    for _ in range(MAX_LOST_ATTEMPTS):
        rig.claim(id, worker)
        let_leases_run_out(rig)
    job = rig.job(id)
    assert (job.state, job.reason.code, job.attempt) == (
        "failed",
        "too_many_lost_workers",
        MAX_LOST_ATTEMPTS + 1,
    )


def test_a_cancel_wins_over_running_again(rig, backend):
    id = rig.running().rank.job_id
    jobs.cancel(backend, ADMIN, JobKind.TRAINING, id, None)
    assert rig.job(id).state == "running"
    let_leases_run_out(rig)
    assert rig.job(id).state == "cancelled"


def test_a_job_cancelled_before_its_claim_ends_at_once_and_cannot_be_claimed(rig, backend):
    worker = rig.join()
    id = rig.submit()
    jobs.cancel(backend, ADMIN, JobKind.TRAINING, id, None)
    assert rig.job(id).state == "cancelled"
    with pytest.raises(Superseded):
        rig.claim(id, worker)


def test_only_an_unclaimed_rank_is_sent_again(rig, backend):
    rig.running()
    worker = rig.join()
    id = rig.submit()
    rig.sql("UPDATE ranks SET sent_at = now() - interval '1 minute'")
    with backend.database.transaction() as tx:
        reconcile.resend_unclaimed_ranks(tx)
    assert tx.outbox == [Run(worker, RankId(id, 1, 0))]


def test_an_attempt_of_two_ranks_ends_with_the_last_and_blames_the_first_to_fail(rig, backend):
    id = rig.submit()
    rig.sql("UPDATE jobs SET nodes = 2")
    worker = rig.join(cpus=2)
    scheduling.place_waiting_jobs(backend)
    first, second = rig.claim(id, worker, 0), rig.claim(id, worker, 1)

    attempts.finish(backend, second, Ending(Outcome.FAILED, Reason("cause", "")))
    assert rig.job(id).state == "running"
    assert leases.renew(backend, worker, [first.token]) == {first.token: True}

    attempts.finish(backend, first, Ending(Outcome.FAILED, Reason("effect", "")))
    assert (rig.job(id).state, rig.job(id).reason.code) == ("failed", "cause")
