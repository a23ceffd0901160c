"""Real, stubborn children, with a sandbox and without."""

import secrets
import signal

import pytest

from tests.support.processes import marked
from trainshed.schemas.logs import Stream
from trainshed.settings import Settings
from trainshed_worker import sandbox as sandboxes
from trainshed_worker.environment import SYSTEM_PATH
from trainshed_worker.supervision import StopPolicy, supervise


@pytest.fixture(params=["bubblewrap", "none"])
def run(request, tmp_path):
    sandbox = sandboxes.best_available(Settings(sandbox=request.param != "none"), [], tmp_path)
    if sandbox.isolation != request.param:
        pytest.skip("bubblewrap cannot make namespaces on this machine")

    def run(script, *, stop_after=None, grace=60, stop_signal=signal.SIGTERM):
        """Return the exit and stdout, and see that no process is left."""
        output, mark = bytearray(), secrets.token_hex(8)
        command = sandboxes.Command(
            ["sh", "-c", script], tmp_path, {"PATH": SYSTEM_PATH, "MARK": mark}, tmp_path, [tmp_path]
        )
        policy = StopPolicy(lambda: stop_after is not None and stop_after in output, stop_signal, grace)
        ended = supervise(
            sandbox, command, {Stream.STDOUT: output.extend, Stream.STDERR: lambda _: None}, policy
        )
        assert marked(mark) == []
        return ended, bytes(output)

    return run


def test_the_status_and_last_words_come_through(run):
    ended, output = run("printf bye; exit 3")
    assert (ended.code, ended.stopped, ended.killed, output) == (3, False, False, b"bye")


def test_the_program_is_in_a_session_apart_from_its_warden(run):
    assert run("trap '' TERM; kill 0; sleep 0.2; echo alive")[1] == b"alive\n"


def test_a_signal_is_named(run):
    assert run("kill -ABRT $$")[0].describe() == "was ended by SIGABRT (status 134)"


def test_stdin_is_empty_and_a_broken_pipe_ends_its_writer(run):
    assert run("cat; (yes; echo $? > status) | head -n 1; cat status")[1] == b"y\n141\n"


def test_a_daemon_in_a_session_of_its_own_ends_with_the_program(run):
    script = "setsid sh -c 'sleep 600 & touch up; wait' & while [ ! -e up ]; do sleep 0.01; done"
    assert run(script)[0].code == 0


def test_a_trainer_under_a_wrapper_that_dies_at_once_still_gets_to_save(run):
    trainer = "trap 'sleep 0.5; echo saved; exit' INT; echo ready; while :; do sleep 0.05; done"
    ended, output = run(
        f'trap "exit 1" INT; env --default-signal=INT sh -c "{trainer}" & wait',
        stop_after=b"ready",
        stop_signal=signal.SIGINT,
    )
    assert (ended.stopped, ended.killed, output) == (True, False, b"ready\nsaved\n")


def test_what_ignores_the_signal_is_killed_after_the_grace_period(run):
    ended, _ = run("trap '' TERM; setsid sleep 600 & echo ready; sleep 600", stop_after=b"ready", grace=0.2)
    assert (ended.stopped, ended.killed, ended.code) == (True, True, 137)


def test_a_program_that_floods_its_output_can_still_be_stopped(run):
    assert run("yes", stop_after=b"y")[0].stopped
