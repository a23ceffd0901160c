"""Each probe runs on a worker with a sandbox, where it must fail, and on one without, where it must work."""

import pytest

from tests.support.service import Service
from tests.support.user import command, shell


@pytest.fixture(scope="module")
def unsandboxed(tmp_path_factory, postgres, redis):
    service = Service(tmp_path_factory.mktemp("service"), postgres, redis, None, sandbox=False)
    try:
        service.start()
        yield service
    finally:
        service.stop()


PROBES = {
    "read the worker's secrets": "grep -q TRAINSHED_DATABASE_URL /proc/{pid}/environ",
    "signal the worker": "kill -0 {pid}",
    "read the data directory": "test -e {data_dir}/worker-alive",
    "read the spooled logs": "test -e ../../private/stdout",
    "write to the dataset": "touch $TRAINSHED_DATA_DIR/train/x && rm $TRAINSHED_DATA_DIR/train/x",
    "write to the environment": "touch $VIRTUAL_ENV/x && rm $VIRTUAL_ENV/x",
}


@pytest.mark.parametrize("probe", PROBES)
def test_a_job_cannot(service, unsandboxed, probe):
    if service.workers[0].record["isolation"] == "none":
        pytest.skip("bubblewrap cannot make namespaces on this machine")
    for target, expected in ((service, b"refused\n"), (unsandboxed, b"allowed\n")):
        admin = target.admin
        dataset = admin.dataset("lines", {"train": [admin.upload(b"probe\n")]})
        attempt = PROBES[probe].format(pid=target.workers[0].record["pid"], data_dir=target.data_dir)
        job = admin.succeed(shell(f"({attempt}) && echo allowed || echo refused"), dataset_id=dataset["id"])
        assert admin.log(job) == expected


def test_a_link_among_the_outputs_uploads_nothing_from_outside(user, tmp_path):
    (tmp_path / "secret").write_text("the worker can read this")
    script = f"""
    echo own > $TRAINSHED_CHECKPOINT_DIR/own
    cd $TRAINSHED_MODEL_DIR
    ln -s {tmp_path}/secret file; ln -s {tmp_path} folder
    ln -s loop loop; mkfifo pipe; ln -s ../checkpoint/own best
    rmdir $TRAINSHED_OUTPUT_DIR; ln -s {tmp_path} $TRAINSHED_OUTPUT_DIR
    """
    job = user.succeed(shell(script))
    assert [each["path"] for each in user.items(job, "artifacts")] == ["checkpoint/own", "model/best"]
    assert sorted(warning.split()[1].rstrip(":,") for warning in job["warnings"]) == [
        *("model/file", "model/folder", "model/loop", "model/pipe", "output/")
    ]


def test_without_a_sandbox_a_user_s_own_code_waits_and_says_why(unsandboxed):
    assert "No sandbox" in unsandboxed.workers[0].log.read_text()
    user = unsandboxed.admin.new_user()
    job = user.job(user.submit(command("true")))
    assert (job["state"], job["reason"]["code"]) == ("queued", "no_suitable_worker")
    assert "TRAINSHED_ALLOW_UNSANDBOXED" in job["reason"]["message"]

    willing = unsandboxed.add_worker(allow_unsandboxed=True)
    assert user.wait(job)["state"] == "succeeded"
    willing.stop()
