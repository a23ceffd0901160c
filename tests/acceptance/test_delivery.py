"""Postgres decides and Celery delivers, so no message and no process is needed for a job to end well."""

import os
import signal
from contextlib import closing

import psutil
import psycopg
import pytest
from redis import Redis

from tests.support import servers
from tests.support.processes import marked
from tests.support.user import command, shell
from tests.support.waiting import until
from trainshed.domain.ids import RankId
from trainshed.store.broker import Broker, Run, queue_name

RESUMABLE = """
cd $TRAINSHED_CHECKPOINT_DIR
if [ -e state ]; then cp state $TRAINSHED_MODEL_DIR; echo resumed; exit; fi
trap 'echo at the signal > state; exit 0' TERM
echo early > state.tmp; mv state.tmp state
setsid sleep 600 & echo working; wait
"""


def test_a_doubled_celery_message_runs_a_job_once(start_service, redis):
    service = start_service(workers=0)
    worker = service.add_worker()
    admin, worker_id, pid = service.admin, worker.record["id"], worker.record["pid"]
    with closing(Broker(redis.url)) as broker, Redis.from_url(redis.url) as raw:

        def send_again():
            for _ in range(4):
                broker.send([Run(worker_id, RankId(job["id"], 1, 0))])

        os.kill(pid, signal.SIGSTOP)
        try:
            job = admin.submit(shell("echo ran; sleep 0.5"))
            with psycopg.connect(service.settings["database_url"]) as database:
                # So that only Celery, and no heartbeat, can deliver it.
                database.execute("UPDATE ranks SET reserved_at = now() + interval '1 day'")
            send_again()
            assert raw.llen(queue_name(worker_id)) >= 4
        finally:
            os.kill(pid, signal.SIGCONT)
        admin.wait_for_log(job, b"ran")
        send_again()
        job = admin.wait(job)
        send_again()
        admin.succeed(command("true"))  # behind them in the queue
    worker.stop()

    assert worker.log.read_text().count(f"[{job['id']}] ran") == 1
    assert (job["state"], job["attempt"], admin.log(job)) == ("succeeded", 1, b"ran\n")
    assert admin.job(job) == job


def test_jobs_run_while_redis_is_down_and_celery_takes_over_again_afterwards(start_service, tmp_path):
    with servers.redis(tmp_path) as redis:
        service = start_service(redis=redis, lease_seconds=10)
        redis.stop()
        assert "Redis" in service.admin.expect(503, "GET", "/readyz").json()["detail"]
        assert service.admin.log(service.admin.succeed(shell("echo ran"))) == b"ran\n"
        redis.start()

        def delivered_by_celery():
            job = service.admin.succeed(command("true"))
            console = until(
                lambda: (
                    (text := service.workers[0].log.read_text()).count(f"{job['id']}: attempt") == 2 and text
                )
            )
            return f"{job['id']}: no message came" not in console

        until(delivered_by_celery)


def test_a_job_held_up_by_the_blob_store_says_so_keeps_its_log_and_can_be_cancelled(start_service):
    service = start_service(stop_grace_seconds=0.5)
    admin = service.admin
    for name in ("logs", "artifacts"):
        (service.directory / "blobs" / name).touch()  # where the store needs a folder
    job = admin.submit(shell("echo out; echo err >&2; echo m > $TRAINSHED_MODEL_DIR/m"))
    until(lambda: (admin.job(job)["reason"] or {}).get("code") == "waiting_for_store")

    job = admin.wait(admin.cancel(job))

    assert (job["state"], admin.log(job), admin.log(job, "stderr")) == ("cancelled", b"out\n", b"err\n")
    assert "model/ was not stored" in job["warnings"][0]


@pytest.mark.parametrize("part", ["postgres", "s3"])
def test_a_job_that_ends_during_an_outage_is_delivered_afterwards(start_service, tmp_path, part):
    with getattr(servers, part)(tmp_path) as server:
        service = start_service(**{part: server})
        admin = service.admin
        script = """
        echo before; while [ ! -e go ]; do sleep 0.05; done
        echo metrics: x=1; echo m > $TRAINSHED_MODEL_DIR/m
        """
        job = admin.submit(shell(script))
        admin.wait_for_log(job, b"before")

        server.stop()
        assert admin.expect(503, "POST", "/v1/datafiles", content=b"x").headers["Retry-After"]
        [code] = service.data_dir.glob("work/*/job_*/job/code")
        (code / "go").touch()
        until(lambda: b"waits:" in service.workers[0].log.read_bytes())
        server.start()

        job = admin.wait(job)
        assert (job["state"], job["attempt"], job["metrics"]) == ("succeeded", 1, {"x": 1})
        assert (admin.log(job), admin.artifact(job, "model/m")) == (b"before\nmetrics: x=1\n", b"m\n")
        service.stop()


def test_a_worker_that_is_told_to_stop_hands_its_job_back_with_a_checkpoint(start_service):
    service = start_service()
    admin = service.admin
    job = admin.submit(shell(RESUMABLE))
    admin.wait_for_log(job, b"working")

    service.workers[0].stop()
    assert admin.job(job)["state"] == "queued"
    assert [each["state"] for each in admin.get("/v1/workers")["items"]] == ["stopped"]
    assert list((service.data_dir / "work").iterdir()) == []
    with admin.http.stream("GET", job["stdout_url"], params={"follow": True}) as follower:
        service.add_worker()
        assert follower.read() == b"resumed\n"

    job = admin.wait(job)
    assert (job["state"], job["attempt"], admin.artifact(job, "model/state")) == (
        "succeeded",
        2,
        b"at the signal\n",
    )
    assert (admin.log(job, attempt=1), admin.log(job)) == (b"working\n", b"resumed\n")


def test_a_job_is_handed_back_when_the_whole_machine_gets_sigterm(start_service):
    service = start_service()
    job = service.admin.submit(shell(RESUMABLE))
    until(lambda: service.admin.items(job, "artifacts"))
    worker = psutil.Process(service.workers[0].record["pid"])
    for child in worker.children():
        child.terminate()
    until(lambda: not marked(job["id"]))
    worker.terminate()
    until(lambda: not service.workers[0].running)
    assert service.admin.job(job)["state"] == "queued"
    assert service.admin.artifact(job, "checkpoint/state") == b"early\n"


@pytest.mark.parametrize("sandbox", [True, False])
def test_a_killed_worker_leaves_no_process_and_its_successor_takes_over_at_once(start_service, sandbox):
    service = start_service(sandbox=sandbox, lease_seconds=3600)
    admin = service.admin
    job = admin.submit(shell(RESUMABLE))
    until(lambda: admin.items(job, "artifacts"))

    os.kill(service.workers[0].record["pid"], signal.SIGKILL)
    until(lambda: not marked(job["id"]))
    successor = service.add_worker()

    job = admin.wait(job)
    assert (job["state"], admin.artifact(job, "model/state")) == ("succeeded", b"early\n")
    lost = admin.expect(200, "GET", job["stdout_url"], params={"attempt": 1})
    assert (lost.content, lost.headers["Log-State"]) == (b"working\n", "incomplete")
    assert [path.name for path in (service.data_dir / "work").iterdir()] == [successor.record["id"]]


def test_a_frozen_worker_loses_its_job_and_ends_its_process_when_it_wakes(start_service):
    service = start_service(lease_seconds=4)
    admin, frozen = service.admin, service.workers[0].record
    job = admin.submit(shell(RESUMABLE))
    until(lambda: admin.items(job, "artifacts"))
    service.add_worker()

    os.kill(frozen["pid"], signal.SIGSTOP)
    try:
        job = admin.wait(job)
        assert marked(job["id"])
    finally:
        os.kill(frozen["pid"], signal.SIGCONT)

    until(lambda: not marked(job["id"]))
    until(lambda: admin.get(f"/v1/workers/{frozen['id']}")["state"] == "active")
    assert (job["state"], admin.artifact(job, "checkpoint/state")) == ("succeeded", b"early\n")
    assert admin.job(job) == job
