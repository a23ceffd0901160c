"""The runner on real programs, with a control plane that the test can interfere with."""

import pytest

from tests.support.rig import ADMIN, profile
from tests.support.user import shell
from trainshed.control_plane.messages import Claim
from trainshed.domain.errors import Unavailable
from trainshed.domain.ids import RankId
from trainshed.schemas.jobs import JobRequest
from trainshed.services.common.idempotency import Once
from trainshed.services.storage import artifacts, blobs
from trainshed.services.training import submission
from trainshed_worker.context import Host
from trainshed_worker.drivers.sandbox import NoSandbox
from trainshed_worker.link.rank_state import Control
from trainshed_worker.machine.hardware import GpuPool
from trainshed_worker.running.runner import run_rank


@pytest.fixture
def plane(rig):
    return rig.plane(rig.join())


@pytest.fixture
def run(rig, plane, tmp_path):
    def run(script):
        id = submission.submit(rig.backend, Once(ADMIN, None), JobRequest(solver=shell(script))).id
        host = Host(plane, rig.backend.settings, profile(), NoSandbox(), None, tmp_path, GpuPool([]), False)
        run_rank(host, Control(plane, Claim(RankId(id, 1, 0))))
        return rig.job(id)

    return run


def content(backend, job, path):
    return b"".join(blobs.read(backend, artifacts.content(backend, ADMIN, job.id, path).blob))


def test_a_file_whose_blob_was_swept_is_uploaded_again(backend, plane, run, monkeypatch):
    finish = plane.finish

    def finish_after_a_sweep(claim, ending):
        monkeypatch.setattr(plane, "finish", finish)
        plane.checkpoint(
            claim, None, [blob.key for files in ending.files.values() for blob in files.values()]
        )
        blobs.sweep(backend)
        finish(claim, ending)

    monkeypatch.setattr(plane, "finish", finish_after_a_sweep)
    job = run("echo m > $TRAINSHED_MODEL_DIR/m; echo o > $TRAINSHED_OUTPUT_DIR/o")
    assert (job.state, content(backend, job, "model/m"), content(backend, job, "output/o")) == (
        "succeeded",
        b"m\n",
        b"o\n",
    )


def test_an_attempt_whose_last_answer_was_lost_is_not_logged_as_lost(plane, run, monkeypatch, caplog):
    finish = plane.finish

    def finish_unheard(claim, ending):
        monkeypatch.setattr(plane, "finish", finish)
        finish(claim, ending)
        raise Unavailable("The connection broke.")

    monkeypatch.setattr(plane, "finish", finish_unheard)
    assert run("true").state == "succeeded"
    assert "The connection broke" in caplog.text
    assert "given up for lost" not in caplog.text


def test_something_else_that_is_full_is_no_full_disk_and_costs_no_checkpoint(backend, run):
    job = run("echo 7 > $TRAINSHED_CHECKPOINT_DIR/step; head -c 1 /dev/zero > /dev/full")
    assert (job.reason.code, content(backend, job, "checkpoint/step")) == ("program_failed", b"7\n")
    assert "No space left on device" in job.reason.message
