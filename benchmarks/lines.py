"""How long a printed line takes to reach a follower.

The job prints the time at uneven intervals, so that it cannot fall into step with the worker.
"""

import time

from benchmarks.client import Client
from benchmarks.service import up
from benchmarks.table import Row, p95_ms
from tests.support.user import python

CLOCK = """
import random, sys, time
time.sleep(1)  # for the follower to connect
for _ in range(int(sys.argv[1])):
    time.sleep(random.uniform(0, 0.1))
    print(time.time())
"""


def measure(options):
    count = options.size(200, 20)
    with up() as service, Client(service.user) as client:
        job = service.user.submit(python(CLOCK, str(count)))
        delays = [time.time() - float(line) for line in client.open(f"{job['stdout_url']}?follow=true")]
    assert len(delays) == count
    yield Row("A printed line reaches a follower, p95", p95_ms(delays), "ms", target=("≤", 250))
