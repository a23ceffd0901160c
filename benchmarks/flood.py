"""A job that prints 1 GB as fast as it can.

The clock runs from the POST until the job has succeeded, when all of its log is stored. The worker also reads
each line for metrics and copies it to its console, as it does by default.
"""

import time

from benchmarks.client import Client
from benchmarks.service import up
from benchmarks.table import Row, p95_ms
from tests.support.user import shell

LINE = "epoch 12 of 90, batch 3456 of 5005: loss 0.6931, accuracy 0.5012, 812 samples/s\n"


def measure(options):
    size = options.size(10**9, 10**8)
    with up() as service:
        service.user.succeed(shell("true"))
        began = time.perf_counter()
        job = service.user.succeed(shell(f"yes '{LINE.strip()}' | head -c {size}"))
        seconds = time.perf_counter() - began
        with Client(service.user) as client:
            assert int(client.open(job["stdout_url"]).headers["Content-Length"]) == size
        with Client(service.user) as client:
            tail = f"{job['stdout_url']}?tail=100"
            timings = [client.seconds(tail) for _ in range(40)]
            assert len(client.open(tail).readlines()) == 100
    yield Row(f"A job prints {size / 1e9:g} GB", size / 1e6 / seconds, "MB/s", target=("≥", 100))
    yield Row("`?tail=100` of that log, p95", p95_ms(timings), "ms", target=("<", 100))
