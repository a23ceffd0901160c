"""The worker's saver on a real folder and real stores, with the test playing the program."""

import math
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from trainshed.domain.checkpoints import Checkpoint
from trainshed_worker.link import transfer
from trainshed_worker.link.rank_state import Control
from trainshed_worker.machine.workspace import Workspace
from trainshed_worker.running import checkpoints, writers


class Job:
    def __init__(self, rig, root):
        workspace = Workspace(root)
        workspace.create()
        self.rig, self.folder = rig, workspace.paths().checkpoint
        self.control, self.reporter = Control(rig.plane(), rig.running()), SimpleNamespace()
        self.saver = checkpoints.Checkpoints(
            SimpleNamespace(control=self.control, workspace=workspace, reporter=self.reporter)
        )
        self.during_the_pause = lambda: None
        self.saver._ended = SimpleNamespace(wait=self._pause, set=lambda: None)

    def _pause(self, seconds):
        """Returns whether the program has ended."""
        self.saver.note_alive()
        return bool(self.during_the_pause())

    def write(self, name, text, mode="w"):
        (self.folder / name).parent.mkdir(exist_ok=True)
        with (self.folder / name).open(mode) as file:
            file.write(text)

    @contextmanager
    def holding_open(self, name, mode="w"):
        with (self.folder / name).open(mode) as file:
            holder = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file)
        with holder:
            yield

    def look(self, times=1):
        """Returns the stored checkpoint."""
        for _ in range(times):
            self.saver.save_while_running()
        rows = self.rig.sql("SELECT path, blob_key FROM artifacts WHERE path LIKE 'checkpoint/%'")
        root = self.rig.backend.blobs.root
        return {path.removeprefix("checkpoint/"): (root / key).read_text() for path, key in rows}


@pytest.fixture
def job(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(checkpoints, "_SHARE_OF_A_CPU", math.inf)
    return Job(rig, tmp_path / "rank")


def test_a_file_that_is_open_for_writing_holds_the_folder_back_and_the_warning_lasts(job, monkeypatch):
    job.write("weights", "1")
    with job.holding_open("optimizer"):
        job.write("optimizer", "half")
        assert job.look(5) == {}
        assert job.saver.is_being_written()
    job.write("optimizer", "whole")
    assert job.look() == {"weights": "1", "optimizer": "whole"}
    assert job.reporter.checkpoint_warnings == (
        "A checkpoint could not be saved: checkpoint/optimizer stays open for writing. "
        "A later one was saved.",
    )

    with job.holding_open("database"):
        assert "database" not in job.look()
        monkeypatch.setattr(writers, "KEPT_OPEN_SECONDS", 0)
        assert "database" in job.look()


def test_nothing_is_stored_that_was_quiet_only_because_the_program_had_died(job):
    job.write("weights", "half")
    job.during_the_pause = lambda: True
    assert job.look() == {}


def test_a_save_is_not_caught_between_two_files(job):
    for folder in ("", "checkpoint-2/"):
        before = job.look()
        job.write(f"{folder}weights", "2")
        job.during_the_pause = lambda folder=folder: job.write(f"{folder}optimizer", "2")
        assert job.look() == before
        job.during_the_pause = lambda: None
        assert job.look() == before | {f"{folder}weights": "2", f"{folder}optimizer": "2"}


@pytest.mark.parametrize(("name", "mode"), [("events.out.tfevents.1.host", "w"), ("losses.csv", "a")])
def test_a_log_is_stored_as_far_as_it_had_got_and_only_with_other_news(job, name, mode):
    def grow():
        job.write(name, "line\n", "a")

    job.during_the_pause = grow
    with job.holding_open(name, mode):
        for _ in range(3):
            grow()
            job.look()
        job.write("weights", "1")
        so_far = (job.folder / name).read_text()
        assert job.look() == {"weights": "1", name: so_far}
        grow()
        assert job.look()[name] == so_far
    assert len(job.reporter.checkpoint_warnings) == (name == "losses.csv")


def test_a_model_that_is_written_line_by_line_is_not_taken_for_a_log(job):
    job.write("settings", "1")
    with job.holding_open("vectors.txt"):
        for _ in range(4):
            job.write("vectors.txt", "word 0.5\n", "a")
            assert job.look() == {}


def test_each_file_is_read_once_however_many_saves_keep_it(job, tmp_path):
    for step in range(4):
        job.write(f"step-{step}/weights", "w" * 1000)
        assert len(job.look()) == step + 1
    job.saver.save_the_last()
    assert job.control.uploaded_bytes == 4000

    resumed = Job(job.rig, tmp_path / "next")
    resumed.saver.restore(job.saver._published)
    resumed.write("step-4/weights", "w" * 1000)
    resumed.saver.save_the_last()
    assert resumed.control.uploaded_bytes == 1000


def test_a_released_checkpoint_restores_without_times_or_modes(job, tmp_path):
    job.write("step-1/weights", "1")
    job.look()
    resumed = Job(job.rig, tmp_path / "next")
    resumed.saver.restore(Checkpoint(job.saver._published.files))
    assert (resumed.folder / "step-1/weights").read_text() == "1"


def test_an_upload_ends_when_the_programs_last_save_has_replaced_its_file(job, monkeypatch):
    upload = transfer.upload

    def upload_as_the_program_ends(*arguments):
        (job.folder / "old").unlink()
        job.write("new", "new")
        job.saver.note_end(is_whole=True)
        return upload(*arguments)

    job.write("old", "old")
    with monkeypatch.context() as patch:
        patch.setattr(transfer, "upload", upload_as_the_program_ends)
        assert (job.look(), job.control.uploaded_bytes) == ({}, 0)
    job.saver.save_the_last()
    assert job.look(0) == {"new": "new"}


def test_copies_that_a_write_spoils_are_not_published_and_do_not_pile_up(job, backend, monkeypatch):
    job.write("weights", "weights")
    job.write("state", "")
    upload = transfer.upload

    def upload_as_the_program_writes(*arguments):
        uploaded = upload(*arguments)
        job.write("state", "x", "a")
        return uploaded

    def stored():
        return sorted(path.read_text() for path in backend.blobs.root.rglob("*") if path.is_file())

    with monkeypatch.context() as patch:
        patch.setattr(transfer, "upload", upload_as_the_program_writes)
        assert (job.look(3), stored()) == ({}, ["weights", "xx"])
    assert (len(job.look()), stored()) == (2, ["weights", "xxx"])
