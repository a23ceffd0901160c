"""What 1,000 open followers cost other requests.

They follow 1,000 silent jobs, and then one job that prints a line a second. The other requests, for a job and
for a list, are due at a steady pace and are timed from then, so a stall counts against all that it delays.
Followers read only afterwards, and each must have got every line.
"""

import itertools
import time
from contextlib import ExitStack

from benchmarks.client import Client
from benchmarks.service import JOBS, up
from benchmarks.table import Row, p95_ms
from tests.support.user import command, shell

PACE_SECONDS = 0.023
"""Not a divisor of any period of the service's."""
TICKS = "i=0; while :; do i=$((i + 1)); echo $i; sleep 1; done"


def other_requests(user, job, seconds):
    paths, timings = itertools.cycle([f"{JOBS}/{job['id']}", f"{JOBS}?limit=5"]), []
    with Client(user) as client:
        for _ in range(10):
            client.seconds(next(paths))
        began = time.perf_counter()
        for number in range(round(seconds / PACE_SECONDS)):
            due = began + number * PACE_SECONDS
            time.sleep(max(0, due - time.perf_counter()))
            client.seconds(next(paths))
            timings.append(time.perf_counter() - due)
    return p95_ms(timings)


def follow(stack, user, jobs):
    return [stack.enter_context(Client(user)).open(f"{job['stdout_url']}?follow=true") for job in jobs]


def measure(options):
    count, seconds = options.size(1000, 50), options.size(9, 2)
    with up() as service:
        user = service.user
        with Client(user) as client:
            # No worker has a GPU, so these wait.
            waiting = {"solver": command("true"), "resources": {"gpus": 1}}
            silent = [client.document(JOBS, waiting) for _ in range(count)]
        talking = user.submit(shell(TICKS))
        user.wait_for_log(talking, b"1")
        idle = ("no followers", other_requests(user, talking, seconds))

        with ExitStack() as stack:
            follow(stack, user, silent)
            loaded = other_requests(user, talking, seconds)
        yield Row(f"Other routes, {count:,} followers of silent jobs, p95", loaded, "ms", idle, ("≤", 2))

        with ExitStack() as stack:
            responses = follow(stack, user, [talking] * count)
            loaded = other_requests(user, talking, seconds)
            user.cancel(talking)
            assert {response.read() for response in responses} == {user.log(user.wait(talking))}
        yield Row(f"Other routes, {count:,} followers of a line a second, p95", loaded, "ms", idle, ("≤", 2))
