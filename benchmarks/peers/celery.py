"""Bare Celery on Redis: a task runs a command, with no database, sandbox or log. It is the floor."""

import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support import servers
from trainshed.store.broker import celery_app

CLOCK = ["date", "+%s.%N"]


@contextmanager
def _queue():
    with (
        tempfile.TemporaryDirectory() as directory,
        servers.redis(Path(directory)) as redis,
        celery_app(redis.url) as app,
    ):
        yield redis.url, lambda argv: app.send_task("run", [argv], ignore_result=True)


@contextmanager
def _worker(url, cpus):
    """Yields a function that waits for the next time that a task prints."""
    argv = [sys.executable, "-P", Path(__file__).with_name("celery_program.py"), url, str(cpus)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as worker:
        try:
            yield lambda: float(worker.stdout.readline())
        finally:
            worker.kill()


def start_delays(count, cpus):
    delays = []
    with _queue() as (url, send), _worker(url, cpus) as printed_time:
        for _ in range(count):
            sent = time.time()
            send(CLOCK)
            delays.append(printed_time() - sent)
            time.sleep(0.02)  # until the worker is idle again
    return delays


def jobs_a_second(count, cpus):
    with _queue() as (url, send):
        for argv in [CLOCK, *[["true"]] * count, CLOCK]:
            send(argv)
        with _worker(url, cpus) as printed_time:
            first, last = printed_time(), printed_time()
    return count / (last - first)
