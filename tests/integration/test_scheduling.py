from tests.support.rig import race
from trainshed.domain.states import Outcome
from trainshed.services import attempts, demand, scheduling
from trainshed.services.attempts import Ending
from trainshed.store.database import Lock


def test_racing_submissions_never_overbook_a_worker(rig):
    rig.join(cpus=3)
    ids = race(12, lambda _: rig.submit())
    assert sorted(rig.job(id).state for id in ids) == ["queued"] * 9 + ["running"] * 3


def test_a_freed_place_goes_to_the_highest_priority_then_the_oldest(rig, backend):
    worker = rig.join()
    ids = [rig.submit(priority=priority) for priority in (0, 0, 5, -1, 5)]
    order = []
    while running := [id for id in ids if rig.job(id).state == "running"]:
        order += map(ids.index, running)
        attempts.finish(backend, rig.claim(running[0], worker), Ending(Outcome.SUCCEEDED))
    assert order == [0, 2, 4, 1, 3]


def test_more_than_a_window_of_impossible_jobs_holds_nothing_back_and_runs_once_a_worker_fits(rig):
    large = [rig.submit(resources={"cpus": 8}) for _ in range(demand.WINDOW + 1)]
    small = rig.submit()
    assert rig.job(small).reason.code == "no_workers"

    rig.join(cpus=2)
    assert rig.job(small).state == "running"
    assert rig.job(large[-1]).reason.message == "Needs 8 CPUs; the largest worker has 2."

    rig.join(cpus=8)
    assert [rig.job(id).state for id in large[:2]] == ["running", "queued"]


def test_a_worker_that_has_gone_quiet_gets_no_work(rig):
    rig.join()
    rig.sql("UPDATE workers SET seen_at = now() - interval '30 seconds'")
    assert rig.job(rig.submit()).state == "queued"


def test_a_submission_is_answered_while_a_frozen_process_holds_the_placement_lock(rig, backend):
    rig.join()
    with backend.transaction() as frozen:
        frozen.lock(Lock.PLACEMENT)
        id = rig.submit()
        assert rig.job(id).state == "queued"
    scheduling.place_waiting_jobs(backend)
    assert rig.job(id).state == "running"
