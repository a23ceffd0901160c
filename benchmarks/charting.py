"""How long a thinned curve takes to read when a job has reported a million points.

This process plays the worker. One point is a spike, which thinning must keep.
"""

import random
import time

from benchmarks.client import Client
from benchmarks.service import JOBS, up
from benchmarks.table import Row, median_ms
from tests.support import stored
from trainshed.control_plane.messages import Sample

BATCH, READS, SPIKE = 2000, 20, 1000.0


def report(backend, claim, steps, spike):
    """Return the seconds that storing took."""
    noise, seconds = random.Random(steps.start), 0.0
    for start in range(0, len(steps), BATCH):
        samples = [
            Sample(step + 1, "loss", step, SPIKE if step == spike else noise.random())
            for step in steps[start : start + BATCH]
        ]
        began = time.perf_counter()
        stored.record(backend, claim, samples, None)
        seconds += time.perf_counter() - began
    return seconds


def measure(options):
    count = options.size(1_000_000, 10_000)
    with up(workers=0, lease_seconds=3600) as service, service.rig() as rig:
        claim, spike = rig.running(), count * 2 // 3
        storing = report(rig.backend, claim, range(count), spike)
        path = f"{JOBS}/{claim.rank.job_id}/metrics?name=loss&thin=true"
        with Client(service.admin) as client:
            assert spike in {point["step"] for point in client.document(path)["items"]}
            reading = median_ms([client.seconds(path) for _ in range(READS)])
    yield Row("Metric points of one job stored a second", count / storing, "/s")
    yield Row(f"A thinned curve of {count:,} points, median", reading, "ms")
