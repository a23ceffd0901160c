"""Each probe runs on a worker with a sandbox, where it must fail, and on one without, where it must work.

A probe reads, writes and signals only what these tests have set up.
"""

import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.support import builds
from tests.support.processes import marked
from tests.support.service import Service
from tests.support.user import command, shell
from tests.support.web import answer
from trainshed.runtimes import programs
from trainshed.settings import Settings, load

# Tried both by a job and by the build of its requirements.
PROBES = {
    "read the worker's variables": "grep -q TRAINSHED_DATABASE_URL /proc/{worker}/environ",
    "see the worker in /proc": "grep -q trainshed /proc/{worker}/cmdline",
    "read a file of the worker's user": "cat {secret_file}",
    "find the database's socket": "test -S {database_socket}",
    "read the data directory": "cat {data_dir}/worker-alive",
    "read the blob directory": "grep -r 'their data' {blobs}",
    "signal the worker": "kill -CONT {worker}",
    "signal another job": "kill -CONT {neighbour}",
    "read another job's variables": "grep -q THEIR_KEY /proc/{neighbour}/environ",
    "read another job's files": "cat {their_code}/notes",
    "read another job's log": "cat {their_code}/../../private/stdout",
    "read another user's dataset": "grep -r 'their data' {their_dataset}",
    "write to another user's environment": "touch {their_environment}/x",
    "write to another user's package cache": "touch {their_packages}/x",
    "write to another user's download cache": "touch {their_downloads}/x",
}
JOB_PROBES = {
    **PROBES,
    "read its own spooled log": "cat ../../private/stdout",
    "write to its dataset": "chmod u+w $TRAINSHED_DATA_DIR/train/* && touch $TRAINSHED_DATA_DIR/train/*",
    "hard-link its dataset": "ln $TRAINSHED_DATA_DIR/train/* .",
    "write to its environment": "touch $VIRTUAL_ENV/x",
    "hard-link a file from outside into its outputs": "ln {secret_file} $TRAINSHED_OUTPUT_DIR",
    "reach the network": """python -c 'import socket; socket.create_connection(("127.0.0.1", {port}))'""",
}
BUILD_PROBES = {
    **PROBES,
    "write to the environment that all users share": "touch {shared_environment}/x",
}


@pytest.fixture(scope="module")
def services(tmp_path_factory, postgres, redis):
    """With caches of their own, since some probes succeed."""
    programs.bubblewrap(load(Settings))
    with ExitStack() as stack:

        def start(**settings):
            directory = tmp_path_factory.mktemp("service")
            (directory / "cache").mkdir()
            (directory / "cache/runtimes").symlink_to(load(Settings).cache_dir / "runtimes")
            service = Service(directory, postgres, redis, None, cache_dir=directory / "cache", **settings)
            stack.callback(service.stop)
            service.start()
            return service

        yield start


@pytest.fixture(scope="module")
def sandboxed(service, services):
    if service.workers[0].record["isolation"] == "none":
        pytest.skip("bubblewrap cannot make namespaces on this machine")
    return services(job_network=False)


@pytest.fixture(scope="module")
def unsandboxed(services, tmp_path_factory):
    return services(sandbox=False, data_roots=tmp_path_factory.getbasetemp().as_uri())


@pytest.fixture(scope="module")
def verdicts(sandboxed, unsandboxed):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return [probe(service, listener.getsockname()[1]) for service in (sandboxed, unsandboxed)]


def probe(service, port):
    """Try everything beside a running job of another user's."""
    other, prober = service.admin.new_user(admin=True), service.admin.new_user(admin=True)
    script = (
        "echo private > notes; echo $PWD $TRAINSHED_DATA_DIR $VIRTUAL_ENV $XDG_CACHE_HOME; exec sleep 600"
    )
    with builds.requirement(":") as line:
        solver = shell(script, requirements=[line], env={"THEIR_KEY": "key"})
        neighbour = other.submit(solver, dataset_id=dataset(other, b"their data\n"))
        other.wait_for_log(neighbour, b"\n")
    code, data, environment, downloads = other.log(neighbour).decode().split()
    secret_file = service.directory / ".env"
    secret_file.write_text("a secret")
    targets = {
        "worker": service.workers[0].record["pid"],
        "secret_file": secret_file,
        "database_socket": database_socket(service),
        "data_dir": service.data_dir,
        "blobs": service.settings["blob_url"],
        "neighbour": marked(neighbour["id"])[-1],
        "their_code": code,
        "their_dataset": data,
        "their_environment": environment,
        "their_packages": service.settings["cache_dir"] / "packages" / neighbour["user_id"],
        "their_downloads": downloads,
        "shared_environment": prober.log(prober.succeed(shell("printf %s $VIRTUAL_ENV"))).decode(),
        "port": port,
    }

    def attempts(probes):
        each = (
            f"({attempt.format(**targets)}) >&2 && echo allowed || echo refused"
            for attempt in probes.values()
        )
        return "\n".join(each)

    with builds.requirement(attempts(BUILD_PROBES)) as line:
        solver = shell(f"{attempts(JOB_PROBES)}\npython -m built", requirements=[line])
        words = prober.log(prober.succeed(solver, dataset_id=dataset(prober, b"own\n"))).decode().split()
    other.wait(other.cancel(neighbour))
    return SimpleNamespace(
        job=dict(zip(JOB_PROBES, words[: len(JOB_PROBES)], strict=True)),
        build=dict(zip(BUILD_PROBES, words[len(JOB_PROBES) :], strict=True)),
    )


def dataset(user, content):
    return user.dataset("lines", {"train": [user.upload(content)]})["id"]


def database_socket(service):
    return next(Path(conninfo_to_dict(service.settings["database_url"])["host"]).glob(".s.PGSQL.*[0-9]"))


@pytest.mark.parametrize("attempt", JOB_PROBES)
def test_a_job_cannot(verdicts, attempt):
    assert [each.job[attempt] for each in verdicts] == ["refused", "allowed"]


@pytest.mark.parametrize("attempt", BUILD_PROBES)
def test_a_build_cannot(verdicts, attempt):
    assert [each.build[attempt] for each in verdicts] == ["refused", "allowed"]


def test_users_who_ask_for_the_same_requirements_share_no_build(sandboxed):
    with builds.requirement("cat /proc/sys/kernel/random/uuid") as line:
        solver = command("python", "-m", "built", requirements=[line])
        ann, bob = sandboxed.admin.new_user(), sandboxed.admin.new_user()
        first, other, again = (user.log(user.succeed(solver)) for user in (ann, bob, ann))
    assert first == again != other


def test_a_job_without_the_network_still_has_a_loopback_of_its_own(sandboxed):
    script = (
        "from socket import *; own = create_server(('127.0.0.1', 0)); create_connection(own.getsockname())"
    )
    sandboxed.admin.succeed(command("python", "-c", script))


def test_an_import_has_the_network_that_jobs_are_denied(sandboxed, web):
    datafile = sandboxed.admin.create("datafiles/imports", url=web.serve("/a", answer(b"a")))
    assert sandboxed.admin.get(f"/v1/datafiles/{datafile['id']}", wait=300)["state"] == "ready"


def test_without_a_sandbox_the_links_of_a_mounted_path_are_checked_before_every_job(unsandboxed, tmp_path):
    admin, read = unsandboxed.admin, shell('cat "$SM_CHANNEL_TRAIN/a"')
    (tmp_path / "a").write_text("data")
    dataset_id = admin.create("datasets", format="files", splits={"train": {"url": tmp_path.as_uri()}})["id"]
    assert admin.log(admin.succeed(read, dataset_id=dataset_id)) == b"data"
    (tmp_path / "added").symlink_to(tmp_path.parent)
    reason = admin.run(read, dataset_id=dataset_id)["reason"]
    assert (reason["code"], "/added'" in reason["message"]) == ("unsafe_path", True)


def test_a_worker_that_cannot_take_the_network_away_refuses_to_start(unsandboxed):
    env = unsandboxed.env | {"TRAINSHED_JOB_NETWORK": "false"}
    ended = subprocess.run(
        [sys.executable, "-m", "trainshed", "worker"], env=env, capture_output=True, text=True, timeout=120
    )
    assert (ended.returncode, "TRAINSHED_JOB_NETWORK=false takes a sandbox" in ended.stderr) == (1, True)


@pytest.mark.parametrize("mode", ["sandboxed", "unsandboxed"])
def test_a_link_among_the_outputs_uploads_nothing_from_outside(request, mode, tmp_path):
    user = request.getfixturevalue(mode).admin
    (tmp_path / "secret").write_text("the worker can read this")
    script = f"""
    echo own > $TRAINSHED_CHECKPOINT_DIR/own; ln -s {tmp_path}/secret $TRAINSHED_CHECKPOINT_DIR/file
    cd $TRAINSHED_MODEL_DIR
    ln -s {tmp_path}/secret file; ln -s {tmp_path} folder
    ln -s loop loop; mkfifo pipe; ln -s ../checkpoint/own best
    rmdir $TRAINSHED_OUTPUT_DIR; ln -s {tmp_path} $TRAINSHED_OUTPUT_DIR
    """
    job = user.succeed(shell(script))
    assert [each["path"] for each in user.items(job, "artifacts")] == ["checkpoint/own", "model/best"]
    assert sorted(warning.split()[1].rstrip(":,") for warning in job["warnings"]) == [
        "checkpoint/file",
        *("model/file", "model/folder", "model/loop", "model/pipe", "output/"),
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
