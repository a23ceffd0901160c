from tests.support.rig import ADMIN
from trainshed.domain.resources import Resources
from trainshed.domain.states import Outcome
from trainshed.schemas.users import UserPatch
from trainshed.services.accounts import users
from trainshed.services.fleet import workers
from trainshed.services.jobs import control, demand
from trainshed.services.operations import load


def unmet(backend):
    return {labels: each for labels, each in load.measure(backend, ADMIN).unmet.items() if any(each)}


def test_unmet_demand_is_what_more_workers_would_run(rig, backend):
    backend.settings.retry_backoff_seconds = 600
    worker = rig.join(cpus=2)
    rig.finish(rig.claim(rig.submit(max_retries=1), worker), Outcome.FAILED)
    running = rig.submit(resources={"cpus": 2})
    rig.submit(init={"job_id": running})
    control.pause(backend, ADMIN, rig.submit(), None)
    assert unmet(backend) == {}

    rig.submit(resources={"cpus": 0.5, "memory_mb": 100}, nodes=3)
    rig.submit(resources={"gpus": 2})
    assert unmet(backend) == {("cpu", "true"): Resources(1500, 300), ("gpu", "false"): Resources(1000, 0, 2)}

    rig.sql("UPDATE jobs SET created_at = created_at - interval '1 hour'")
    measured = load.measure(backend, ADMIN)
    assert measured.oldest_wait["cpu", "true"] > 3600
    assert {state: count for (_, state), count in measured.jobs.items() if count} == {
        "queued": 4,
        "running": 1,
        "paused": 1,
    }
    assert (measured.capacity["cpu",].millicpus, measured.used["cpu",].millicpus) == (2000, 2000)


def test_a_user_s_limits_bound_their_demand_also_beyond_the_jobs_that_placement_sees(rig, backend):
    rig.join(cpus=1)
    user = rig.new_user(limits={"running_jobs": 4})
    for _ in range(demand.WINDOW + 5):
        rig.submit(user)
    assert unmet(backend) == {("cpu", "true"): Resources(3000)}
    for patch, expected in ({"limits": {"cpus": 2.5}}, 1), ({"limits": {}}, demand.WINDOW + 4):
        users.edit(backend, ADMIN, user.user_id, UserPatch(**patch))
        assert unmet(backend) == {("cpu", "true"): Resources(expected * 1000)}
    users.edit(backend, ADMIN, user.user_id, UserPatch(disabled=True))
    assert unmet(backend) == {}


def test_a_draining_worker_offers_nothing_and_its_job_s_wait_begins_anew(rig, backend):
    worker = rig.join(gpus=1)
    rig.submit(resources={"gpus": 1})
    rig.sql("UPDATE jobs SET created_at = created_at - interval '1 hour'")
    workers.drain(backend, worker)
    measured = load.measure(backend, ADMIN)
    assert (measured.workers["gpu", "draining"], measured.capacity["gpu",]) == (1, Resources())
    assert 0 < measured.oldest_wait["gpu", "false"] < 3600
