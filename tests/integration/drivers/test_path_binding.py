"""A mounted path is checked when its job is staged, and bound only when each program starts."""

import shutil

import pytest

from trainshed.domain.errors import JobFailure
from trainshed.settings import Settings
from trainshed_worker.drivers import sandbox as sandboxes
from trainshed_worker.drivers.command import Command


@pytest.mark.parametrize("swapped", ["nfs/set", "nfs"])
def test_a_path_that_has_become_a_link_since_it_was_checked_is_not_bound(tmp_path, swapped):
    for name, text in {"nfs/set": "data", "private/nfs/set": "private", "job": ""}.items():
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "file").write_text(text)
    job, real, place = tmp_path / "job", tmp_path / "nfs" / "set", tmp_path / "train"
    sandbox = sandboxes.best_available(Settings(), [], job)
    if sandbox.isolation == "none":
        pytest.skip("needs a sandbox")
    # A descriptor that stayed open would lead out of the sandbox, by way of `..`.
    script = f"cat {place}/file {real}/file; readlink /proc/$$/fd/* | grep nfs"
    command = Command(["/bin/sh", "-c", script], job, {}, job, [job], [real], {place: real})
    with sandbox.start(command) as warden:
        assert warden.process.communicate() == (b"datadata", b"")

    shutil.rmtree(tmp_path / swapped)
    (tmp_path / swapped).symlink_to(tmp_path / "private" / swapped)
    with pytest.raises(JobFailure, match="was replaced"), sandbox.start(command):
        pass
