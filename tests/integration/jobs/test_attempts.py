"""How attempts end: retries, pauses, timeouts and gangs, with the test playing the workers."""

import random
from contextlib import suppress
from itertools import pairwise

import pytest

from tests.support import stored
from tests.support.rig import ADMIN
from trainshed.control_plane.messages import Report
from trainshed.domain.errors import Conflict, Superseded
from trainshed.domain.states import MOVES, JobKind, Outcome
from trainshed.services.fleet import workers
from trainshed.services.jobs import control, scheduling
from trainshed.services.operations import chores


def end_backoffs(rig):
    rig.sql("UPDATE jobs SET not_before = now() WHERE not_before IS NOT NULL")
    chores.reconcile(rig.backend)


def should_stop(rig, worker, claim):
    orders = rig.orders(worker, claim)
    assert not orders.drop
    return orders.stop == [claim]


def test_a_failure_is_retried_after_a_growing_back_off_and_a_lost_worker_uses_no_retry(rig, backend):
    worker = rig.join()
    id = rig.submit(max_retries=2)
    for expected in ("Retry 1 of 2 follows after 2 s. Because.", "Retry 2 of 2 follows after 4 s. Because."):
        rig.finish(rig.claim(id, worker), Outcome.FAILED)
        assert (rig.job(id).state, rig.job(id).reason.message) == ("queued", expected)
        end_backoffs(rig)
    rig.claim(id, worker)
    rig.lose(worker)
    rig.finish(rig.claim(id, rig.join()), Outcome.FAILED)
    assert (rig.job(id).state, rig.job(id).attempt, rig.job(id).reason.code) == ("failed", 4, "why")


def test_a_resume_that_overtakes_its_pause_queues_the_job_again(rig, backend):
    worker = rig.join()
    id = rig.submit()
    claim = rig.claim(id, worker)
    control.pause(backend, ADMIN, id, None)
    assert rig.job(id).requested_state == "paused"
    control.resume(backend, ADMIN, id, None)
    assert should_stop(rig, worker, claim)
    rig.finish(claim, Outcome.INTERRUPTED)
    assert (rig.job(id).state, rig.job(id).attempt) == ("running", 2)


def test_a_cancel_wins_over_a_pause_and_a_retry(rig, backend):
    worker = rig.join()
    id = rig.submit(max_retries=3)
    claim = rig.claim(id, worker)
    control.pause(backend, ADMIN, id, None)
    control.cancel(backend, ADMIN, JobKind.TRAINING, id, None)
    with pytest.raises(Conflict, match="being stopped"):
        control.resume(backend, ADMIN, id, None)
    rig.finish(claim, Outcome.FAILED)
    assert rig.job(id).state == "cancelled"


def test_a_timeout_counts_running_time_over_all_attempts_and_is_not_retried(rig, backend):
    worker = rig.join()
    id = rig.submit(timeout_seconds=1000, max_retries=1)
    rig.sql("UPDATE jobs SET deadline = deadline - interval '600 seconds'")
    control.pause(backend, ADMIN, id, None)
    control.resume(backend, ADMIN, id, None)
    claim = rig.claim(id, worker)
    chores.reconcile(backend)
    assert not should_stop(rig, worker, claim)

    rig.sql("UPDATE jobs SET deadline = deadline - interval '400 seconds'")
    chores.reconcile(backend)
    assert should_stop(rig, worker, claim)
    rig.finish(claim, Outcome.INTERRUPTED)
    assert (rig.job(id).state, rig.job(id).reason.code) == ("failed", "timed_out")


@pytest.fixture
def gang(rig):
    hosts = [rig.join(), rig.join()]
    id = rig.submit(nodes=2)
    return id, hosts, [rig.claim(id, host, rank) for rank, host in enumerate(hosts)]


def test_ranks_meet_at_the_first_ones_port_and_start_once_all_have_staged(gang, backend):
    _, _, (first, second) = gang
    meet = stored.plane(backend).meet
    assert meet(second, None, False).gang is None
    leading, following = meet(first, 4321, False).gang, meet(second, None, False).gang
    assert (following.rank, following.port, following.id) == (1, 4321, leading.id)
    assert [meet(claim, None, True).all_staged for claim in (first, first, second)] == [False, False, True]


def test_the_reason_names_the_first_rank_to_fail_even_if_it_is_the_last_to_say_so(gang, rig, backend):
    id, hosts, (first, second) = gang
    rig.finish(first, Outcome.FAILED, "connection_reset")
    assert should_stop(rig, hosts[1], second)
    rig.plane().report(second, Report(trouble_seconds_ago=60))
    rig.finish(second, Outcome.FAILED, "the_cause")
    assert (rig.job(id).reason.code, rig.job(id).reason.message) == (
        "the_cause",
        "Rank 1 failed first: Because.",
    )


def test_a_rank_that_fails_because_its_peers_worker_was_lost_does_not_fail_the_job(gang, rig, backend):
    id, hosts, (first, _) = gang
    rig.finish(first, Outcome.FAILED)
    rig.lose(hosts[1])
    assert (rig.job(id).state, rig.job(id).reason.code) == ("queued", "worker_lost")


def test_draining_one_ranks_worker_stops_the_others_too(gang, rig, backend):
    _, hosts, (first, _) = gang
    workers.drain(backend, hosts[1])
    assert should_stop(rig, hosts[0], first)


@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_events_leaves_legal_histories_and_no_job_half_placed(rig, backend, seed):
    dice = random.Random(seed)
    for _ in range(2):
        rig.join(cpus=2)
    ids = [rig.submit(nodes=dice.randint(1, 3), max_retries=dice.randint(0, 2)) for _ in range(6)]
    claims = []

    def claim_reserved_ranks(limit):
        for id, worker, rank in rig.sql("SELECT job_id, worker_id, rank FROM ranks WHERE state = 'reserved'")[
            :limit
        ]:
            claims.append(rig.claim(id, worker, rank))

    def lose_a_worker():
        [(oldest,)] = rig.sql("SELECT id FROM workers WHERE state = 'active' ORDER BY seq LIMIT 1")
        rig.lose(oldest)
        rig.join(cpus=2)

    events = {
        lambda: claim_reserved_ranks(2): 8,
        lambda: (
            claims and rig.finish(claims.pop(dice.randrange(len(claims))), dice.choice(list(Outcome)[:3]))
        ): 8,
        lambda: control.pause(backend, ADMIN, dice.choice(ids), None): 2,
        lambda: control.resume(backend, ADMIN, dice.choice(ids), None): 4,
        lambda: control.cancel(backend, ADMIN, JobKind.TRAINING, dice.choice(ids), None): 0.5,
        lambda: end_backoffs(rig): 2,
        lose_a_worker: 1,
    }
    for event in dice.choices(list(events), list(events.values()), k=60):
        with suppress(Conflict, Superseded):
            event()
        live = "FROM ranks WHERE state <> 'ended'"
        assert rig.sql(f"SELECT worker_id {live} GROUP BY 1 HAVING sum(millicpus) > 2000") == []
        running = rig.sql("SELECT id, attempt FROM jobs WHERE state = 'running'")
        assert set(rig.sql(f"SELECT job_id, attempt {live}")) == set(running)

    while unfinished := [id for id in ids if not rig.job(id).state.is_final]:
        for id in unfinished:
            with suppress(Conflict):
                control.resume(backend, ADMIN, id, None)
        end_backoffs(rig)
        scheduling.place_waiting_jobs(backend)
        claim_reserved_ranks(None)
        while claims:
            with suppress(Superseded):
                rig.finish(claims.pop())
    for id in ids:
        history, nodes = rig.history(id), rig.job(id).nodes
        assert all(
            new.from_state == old.state and new.state in MOVES[old.state] for old, new in pairwise(history)
        )
        assert all(len(entry.ranks) == nodes for entry in history if entry.state == "running")
