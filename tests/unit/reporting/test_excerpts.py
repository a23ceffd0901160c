import subprocess
import sys

import pytest

from trainshed_worker.reporting.excerpts import excerpt

BARS = b"".join(
    b"\rEpoch 1: %3d%%|###   | %d/99 [00:01<00:09, 9.12it/s, loss=0.3]" % (n, n) for n in range(99)
)


@pytest.fixture(scope="module")
def traceback():
    script = "def step(): raise ValueError('shapes differ')\nstep()"
    return subprocess.run([sys.executable, "-c", script], capture_output=True).stderr


def test_a_traceback_between_progress_bars_is_all_that_is_quoted(traceback):
    assert excerpt(BARS + traceback + BARS + b"\n", b"") == traceback.decode().strip()


@pytest.mark.parametrize(
    "chatter",
    [
        b"\r12it [00:03,  3.95it/s]",
        b"\r  0%|          | 0/10 [00:00<?, ?it/s]",
        b"\r 40%|####      | 2/5 [1:02:03<1:33:04, 1861.50s/it]",
        b"\r 5/10 [=======>......] - ETA: 1s - loss: 0.3",
        "\r\x1b[32m━━━━━━━━━━\x1b[0m 1s 2ms/step".encode(),
        b"\nmetrics: step=1 loss=2",
    ],
)
def test_bars_and_metrics_do_not_push_the_cause_out(chatter):
    assert excerpt(b"cannot open data.csv\n" + chatter * 50) == "cannot open data.csv"


def test_a_traceback_is_quoted_however_much_follows_and_so_are_the_last_words(traceback):
    lines = excerpt(traceback + b"".join(b"closing %d\n" % n for n in range(500))).split("\n")
    assert lines[-6:] == [
        *("ValueError: shapes differ", "closing 0", "closing 1", "[...]", "closing 498", "closing 499")
    ]


def test_a_traceback_on_stdout_is_not_hidden_by_a_warning_on_stderr(traceback):
    assert excerpt(b"a warning\n", traceback).endswith("ValueError: shapes differ\na warning")


def test_a_rank_s_traceback_is_preferred_to_torchrun_s(traceback):
    of_rank = b"".join(b"[rank1]: " + line for line in traceback.splitlines(keepends=True))
    relayed = b"torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n"
    of_launcher = b"".join(b'  File "run.py", line %d\n' % n for n in range(20)) + relayed
    assert "[rank1]: ValueError: shapes differ" in excerpt(of_rank + of_launcher)


def test_stdout_serves_when_stderr_has_only_bars():
    assert excerpt(BARS, b"no such split\n") == "no such split"


def test_repeats_and_long_lines_are_cut_down():
    lines = excerpt(b"cause\n" + b"again\n" * 99 + b"start" + b"x" * 100_000 + b"end").split("\n")
    assert lines[:2] == ["cause", "again"]
    assert (lines[2][:5], lines[2][-3:], len(lines[2]) < 500) == ("start", "end", True)
