"""Pause, resume, retry, timeouts, `init`, dry runs and drain, on real processes."""

import io
import tarfile
import textwrap

from tests.support.user import command, python, shell
from tests.support.waiting import until

# Counts its starts in the checkpoint, which it writes only when it is told to stop.
STOPPABLE = shell(
    """
    starts=$(( $(cat $TRAINSHED_CHECKPOINT_DIR/starts 2>/dev/null || echo 0) + 1 ))
    trap 'echo $starts > $TRAINSHED_CHECKPOINT_DIR/starts; echo last words; exit 1' TERM
    echo start $starts
    [ $starts -ge 2 ] || { sleep 600 & wait; }
    """
)


def act(user, job, action, status=200, **request):
    return user.expect(status, "POST", f"/v1/training-jobs/{job['id']}/{action}", **request)


def started(user, **fields):
    job = user.submit(STOPPABLE, **fields)
    user.wait_for_log(job, b"start 1")
    return job


def test_a_paused_job_keeps_its_checkpoint_and_log_and_goes_on_when_resumed(user):
    job = started(user)
    assert act(user, job, "pause").json()["requested_state"] in ("paused", None)
    until(lambda: user.job(job)["state"] == "paused")
    assert user.log(job) == b"start 1\nlast words\n"
    act(user, job, "retry", 409)

    act(user, job, "resume")
    assert user.wait(job)["state"] == "succeeded"
    assert user.log(job) == b"start 2\n"
    states = [entry["state"] for entry in user.items(job, "history")]
    assert states == ["queued", "running", "paused", "queued", "running", "succeeded"]
    assert act(user, job, "pause", 409).json()["code"] == "already_finished"


def test_a_job_paused_in_the_queue_can_be_cancelled(user):
    job = user.submit(command("true"), resources={"gpus": 999})
    assert act(user, job, "pause").json()["state"] == "paused"
    assert user.cancel(job)["state"] == "cancelled"


def test_retry_makes_a_job_that_starts_from_the_checkpoint_and_outlives_the_old_one(user, service):
    job = started(
        user, name="long", params={"kept": 1, "changed": 1}, timeout_seconds=500, resources={"cpus": 2}
    )
    user.cancel(job)
    user.wait(job)
    response = act(
        service.admin,
        job,
        "retry",
        201,
        json={"params": {"changed": 2}, "timeout_seconds": None, "resources": {"memory_mb": 200}},
    )
    user.expect(204, "DELETE", f"/v1/training-jobs/{job['id']}")

    again = user.wait(user.get(response.headers["Location"]))
    assert (again["state"], again["retry_of"], again["user_id"]) == ("succeeded", job["id"], job["user_id"])
    assert (again["name"], again["params"], again["timeout_seconds"]) == (
        "long",
        {"kept": 1, "changed": 2},
        None,
    )
    assert user.log(again) == b"start 2\n"
    assert again["resources"] == {"cpus": 2, "memory_mb": 200, "gpus": 0}
    act(user, again, "retry", 201)


def test_a_stop_in_the_middle_of_a_write_keeps_the_checkpoint_before(user, service):
    script = """
    cd $TRAINSHED_CHECKPOINT_DIR; echo whole > state
    until [ -e $HOME/go ]; do sleep 0.05; done
    exec 3>> state; printf . >&3; echo writing; while :; do printf . >&3; done
    """
    job = user.submit(shell(script))
    until(lambda: user.items(job, "artifacts"))
    [home] = service.data_dir.glob(f"work/*/{job['id']}-*/job/home")
    (home / "go").touch()
    user.wait_for_log(job, b"writing")
    assert user.wait(user.cancel(job))["exit_code"] == 143
    assert user.artifact(job, "checkpoint/state") == b"whole\n"


def test_a_gang_that_is_busy_with_checkpoints_still_gets_its_signal_together(user):
    script = """
    import os, signal, socket, sys, time
    address = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    os.chdir(os.environ["TRAINSHED_CHECKPOINT_DIR"])
    def save(text):
        with open("state.tmp", "w") as file:
            file.write(text)
        os.replace("state.tmp", "state")
    signal.signal(signal.SIGTERM, lambda *_: (save("last"), os._exit(0)))
    if os.environ["RANK"] == "1":
        while (link := socket.socket()).connect_ex(address):
            time.sleep(0.05)
        time.sleep(600)
    link, _ = socket.create_server(address).accept()
    link.setblocking(False)
    print("linked")
    steps_alone = 0
    while steps_alone < 30:
        save("earlier")
        time.sleep(0.05)
        try:
            steps_alone += link.recv(1) == b""
        except BlockingIOError:
            pass
    sys.exit("lost its peer")
    """
    job = user.submit(python(textwrap.dedent(script)), nodes=2)
    user.wait_for_log(job, b"linked")
    user.wait(user.cancel(job))
    assert user.artifact(job, "checkpoint/state") == b"last"


def test_a_rank_that_fails_while_its_checkpoint_is_being_saved_is_still_the_first(user):
    script = """
    import os, socket, sys, time
    address = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    if os.environ["RANK"] == "0":
        link = socket.create_server(address).accept()
        state = os.environ["TRAINSHED_CHECKPOINT_DIR"] + "/state"
        open(state, "w").close()
        while os.stat(state).st_nlink == 1:  # until the worker has begun to save it
            time.sleep(0.01)
        os._exit(3)
    while (link := socket.socket()).connect_ex(address):
        time.sleep(0.05)
    link.recv(1)
    time.sleep(0.3)
    os._exit(1)
    """
    job = user.run(python(textwrap.dedent(script)), nodes=2)
    assert (job["reason"]["message"].split(":")[0], job["exit_code"]) == ("Rank 0 failed first", 3)


def test_max_retries_runs_a_failed_program_again_from_its_checkpoint(user):
    script = "cd $TRAINSHED_CHECKPOINT_DIR; [ -e tried ] || { touch tried; echo out of luck >&2; exit 3; }"
    job = user.succeed(shell(script), max_retries=1)
    [retrying] = [
        entry["reason"] for entry in user.items(job, "history") if entry["from_state"] == "running"
    ][:1]
    assert retrying["code"] == "retrying"
    assert "status 3" in retrying["message"]
    assert "out of luck" in retrying["message"]
    assert (job["attempt"], job["exit_code"]) == (2, 0)


def test_a_job_past_its_timeout_is_stopped_and_says_so(user):
    job = user.run(command("sleep", "600"), timeout_seconds=1, max_retries=1)
    assert (job["state"], job["attempt"]) == ("failed", 1)
    assert job["reason"] == {"code": "timed_out", "message": "It ran for its timeout of 1 s."}


def test_init_waits_for_another_jobs_model_or_takes_uploaded_weights(user):
    show = shell("cd $TRAINSHED_INIT_DIR; cat weights/w")
    first = user.submit(
        shell("mkdir $TRAINSHED_MODEL_DIR/weights; echo trained > $TRAINSHED_MODEL_DIR/weights/w")
    )
    assert user.log(user.succeed(show, init={"job_id": first["id"]})) == b"trained\n"
    user.expect(409, "DELETE", f"/v1/training-jobs/{first['id']}")

    model = user.model(first)
    with tarfile.open(fileobj=io.BytesIO(model)) as archive:
        assert "weights/w" in archive.getnames()
    assert user.log(user.succeed(show, init={"datafile_id": user.upload(model, "m.tar.gz")})) == b"trained\n"


def test_init_from_a_job_without_a_model_is_refused_or_fails_by_name(user):
    first = user.submit(command("true"), resources={"gpus": 999})
    second = user.submit(command("true"), init={"job_id": first["id"]})
    assert second["reason"]["code"] == "waiting_for_input"
    act(user, second, "pause")
    assert act(user, second, "resume").json()["reason"]["code"] == "waiting_for_input"
    user.cancel(first)
    assert first["id"] in user.wait(second)["reason"]["message"]
    body = {"solver": command("true"), "init": {"job_id": first["id"]}}
    assert "left no model" in user.expect(422, "POST", "/v1/training-jobs", json=body).json()["detail"]


def test_a_dry_run_says_what_would_stop_the_job_and_queues_nothing(user):
    def dry_run(status, solver, **fields):
        return user.expect(
            status, "POST", "/v1/training-jobs?dry_run=true", json={"solver": solver, **fields}
        ).json()

    assert dry_run(200, command("true"), resources={"cpus": 0.01}) == {"reason": None}
    reason = dry_run(200, command("true"), resources={"gpus": 999})["reason"]
    assert reason["message"].startswith("Needs 999 GPUs; the largest worker has")
    assert dry_run(422, command("echo", "{{absent}}"))["errors"][0]["field"] == "params.absent"
    assert user.get("/v1/training-jobs")["items"] == user.get("/v1/solvers")["items"] == []


def test_a_drained_worker_hands_its_job_back_and_takes_no_more(start_service):
    service = start_service()
    admin, [worker] = service.admin, service.workers
    job = started(admin)
    assert admin.expect(200, "POST", f"/v1/workers/{worker.record['id']}/drain").json()["state"] == "draining"
    until(lambda: admin.job(job)["state"] == "queued")

    other = service.add_worker()
    assert admin.wait(job)["state"] == "succeeded"
    assert admin.log(job) == b"start 2\n"
    assert admin.items(job, "history")[-2]["ranks"][0]["worker_id"] == other.record["id"]
    worker.require_running()
