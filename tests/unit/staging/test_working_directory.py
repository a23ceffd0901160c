import subprocess

import pytest

from trainshed.domain.errors import JobFailure
from trainshed.trainers.protocol import FixedPaths
from trainshed_worker.machine.job_files import Listing
from trainshed_worker.machine.workspace import Workspace
from trainshed_worker.staging import line_ends, working_directory
from trainshed_worker.staging.working_directory import WorkingDirectory


@pytest.fixture
def code(tmp_path):
    Workspace(tmp_path).create()
    return Workspace(tmp_path).paths().code


def write(folder, names, content=b"x"):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def directory(tmp_path, **fixed):
    write(tmp_path, "data/train/pretrained.pt")
    return WorkingDirectory(Workspace(tmp_path), FixedPaths(**fixed), tmp_path / "data")


@pytest.mark.parametrize(
    ("glob", "names"),
    [
        ("*.pt", "a.pt"),
        ("**/*.pt", "a.pt out/step-1/c.pt runs/1/b.pt"),
        ("./runs/", "runs/1/b.pt runs/1/log[1].txt"),
        ("runs/*/log[1].txt", "runs/1/log[1].txt"),
        ("out", "out/step-1/c.pt"),
        ("out/latest/*", "out/latest/c.pt"),
        ("data/train/*", ""),
        ("secret/*", ""),
    ],
)
def test_a_glob_reaches_the_checkpoint_but_not_the_data_or_outside(tmp_path, code, glob, names):
    own = directory(tmp_path, data="data", checkpoint="out", model=[glob])
    own.prepare()
    write(code, "a.pt runs/1/b.pt runs/1/log[1].txt out/step-1/c.pt ../../private/key.pt")
    (code / "out/latest").symlink_to("step-1")
    (code / "loop").symlink_to(".")
    (code / "secret").symlink_to(tmp_path / "private")

    model = own.model()
    assert sorted(model.files) == names.split()
    assert model.warnings == ([] if names else [f"No file matches {glob!r} of `paths.model`."])


def test_a_fixed_folder_replaces_the_codes_own_and_names_what_it_hides(tmp_path, code):
    write(code, "out/.gitkeep data/prepare.py")
    [warning] = directory(tmp_path, data="data", checkpoint="out").prepare()
    assert "hides the code's data/prepare.py" in warning
    assert (code / "data/train/pretrained.pt").exists()
    assert (code / "out").samefile(tmp_path / "job/checkpoint")


def test_a_fixed_folder_is_never_made_through_a_link(tmp_path, code):
    (code / "runs").symlink_to(tmp_path / "private")
    with pytest.raises(JobFailure, match="the code's runs is not a folder"):
        directory(tmp_path, checkpoint="runs/a/out").prepare()
    assert list((tmp_path / "private").iterdir()) == []


def test_a_program_that_replaces_its_checkpoint_folder_is_told(tmp_path, code):
    own = directory(tmp_path, checkpoint="runs/out")
    assert own.lost_link_warnings() == []  # as when the environment could not be built
    own.prepare()
    assert own.lost_link_warnings() == []
    subprocess.run("rm -rf runs/out; mkdir runs/out", shell=True, cwd=code, check=True)
    assert "not saved as a checkpoint" in own.lost_link_warnings()[0]


def test_only_what_the_job_wrote_is_rescued_and_weights_come_first(tmp_path, code, monkeypatch):
    monkeypatch.setattr(working_directory, "MAX_RESCUED_BYTES", 10)
    write(code, "train.py notes.txt")
    own = directory(tmp_path)
    own.prepare()
    write(code, "out/model.pt dump.csv", b"1234567")
    write(code, "notes.txt __pycache__/a.pyc .env", b"12")

    outputs = Listing()
    own.rescue(outputs)
    assert list(outputs.files) == ["out/model.pt", "notes.txt"]
    assert "kept under output/: out/model.pt, notes.txt." in outputs.warnings[0]
    assert "Deleted with the working directory: dump.csv." in outputs.warnings[1]


def test_scripts_lose_their_windows_line_ends_and_data_keeps_them(code):
    crlf = b"#!/bin/sh\r\necho a\r\n"
    write(code, "lib/env.sh tool run.py job.slurm rows.csv other.py", crlf)
    write(code, "marked.sh", b"\xef\xbb\xbf" + crlf.replace(b"\n", b""))
    write(code, "installer.sh", crlf + b"\0")
    write(code, "LICENSE", b"a\r\n")

    [warning] = line_ends.mend(code, ["bash", "job.slurm", "./run.py"])
    mended = ["job.slurm", "lib/env.sh", "marked.sh", "run.py", "tool"]
    assert f"(CRLF) or a byte order mark from the job's copy of {', '.join(mended)}." in warning
    assert {(code / name).read_bytes() for name in mended} == {b"#!/bin/sh\necho a\n"}
    assert all(b"\r" in (code / name).read_bytes() for name in ("rows.csv", "installer.sh", "LICENSE"))
