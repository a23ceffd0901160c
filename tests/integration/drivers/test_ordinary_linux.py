"""What programs take for granted: a user with a name, room for a socket's path, and shared memory."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from trainshed.runtimes import python as interpreter
from trainshed.settings import Settings
from trainshed_worker.drivers import sandbox as sandboxes
from trainshed_worker.drivers.command import Command


def run_python(script, job, *, sandbox):
    job.mkdir()
    driver = sandboxes.best_available(Settings(sandbox=sandbox), [], job)
    if sandbox and driver.isolation == "none":
        pytest.skip("bubblewrap cannot make namespaces on this machine")
    argv = [str(interpreter.interpreter()), "-Sc", script]
    command = Command(argv, job, {"HOME": str(job)}, job, [job], interpreter.interpreter_paths())
    with driver.start(command) as running:
        output, errors = running.process.stdout.read(), running.process.stderr.read()
    assert errors == b""
    return output.decode().strip()


@pytest.mark.parametrize("sandbox", [True, False])
def test_a_socket_fits_under_tmpdir_however_long_the_jobs_own_path_is(tmp_path, sandbox):
    script = """
import multiprocessing, tempfile
with multiprocessing.Manager() as manager:
    manager.list()
print(tempfile.mkstemp(prefix="kept")[1])
"""
    job = tmp_path / ("long" * 30)
    made = Path(run_python(script, job, sandbox=sandbox))
    assert (job / made.name).exists()
    assert sandbox or not made.parent.is_symlink()


def test_the_sandboxs_shared_memory_is_as_large_as_linux_makes_it(tmp_path):
    script = "import shutil; print(shutil.disk_usage('/dev/shm').free)"
    assert int(run_python(script, tmp_path / "job", sandbox=True)) > 0.4 * psutil.virtual_memory().total


def test_a_worker_whose_id_is_in_no_file_still_has_a_name_in_the_sandbox(tmp_path):
    as_stranger = [shutil.which("unshare") or "unshare", "--map-user=54321", "--map-group=54321"]
    if subprocess.run([*as_stranger, "true"], capture_output=True).returncode:
        pytest.skip("unshare cannot make a user namespace on this machine")
    ask = "import grp, os, pwd; print(pwd.getpwuid(os.getuid())[::5], grp.getgrgid(os.getgid())[0])"
    worker = f"""
import pathlib, runpy
print(runpy.run_path({__file__!r})["run_python"]({ask!r}, pathlib.Path("job").absolute(), sandbox=True))
"""
    env = {**os.environ, "USER": "someone"}
    ran = subprocess.run(
        [*as_stranger, sys.executable, "-c", worker], cwd=tmp_path, env=env, capture_output=True
    )
    assert ran.stdout.decode() == f"('someone', '{tmp_path}/job') someone\n", ran.stderr
