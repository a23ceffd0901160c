"""How long a thinned curve takes to read as a job's points grow to a million, and what storing them costs.

python -m benchmarks.charting [--points 1000000]
"""

import argparse
import random
import statistics
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from tests.support import servers
from tests.support.rig import Rig
from tests.support.service import Service
from trainshed.services import metrics
from trainshed.services.backend import Backend
from trainshed.settings import Settings

BATCH, READS, SPIKE = 2000, 20, 1000.0


def report(backend, claim, steps, spikes):
    """Return the seconds that storing took."""
    noise, seconds, now = random.Random(steps.start), 0.0, datetime.now(UTC)
    for start in range(0, len(steps), BATCH):
        samples = [
            metrics.Sample(step + 1, "loss", step, SPIKE if step in spikes else noise.random(), now)
            for step in steps[start : start + BATCH]
        ]
        began = time.perf_counter()
        metrics.record(backend, claim, samples, None)
        seconds += time.perf_counter() - began
    return seconds


def read(user, job_id, **query):
    """Return the median milliseconds of a request, and its points."""
    timings = []
    for _ in range(READS):
        began = time.perf_counter()
        points = user.items({"id": job_id}, "metrics", name="loss", **query)
        timings.append(time.perf_counter() - began)
    return statistics.median(timings) * 1000, points


def measure(service, backend, most):
    claim, stored, spikes = Rig(backend).running(), 0, set()
    print(f"{'points':>10} {'stored/s':>9} {'thinned':>9} {'returned':>9} {'spikes':>7} {'plain page':>11}")
    for count in (most // 1000, most // 100, most // 10, most):
        spikes.add(count * 2 // 3)
        rate = (count - stored) / report(backend, claim, range(stored, count), spikes)
        stored = count
        thinned, points = read(service.admin, claim.rank.job_id, thin=True)
        plain, _ = read(service.admin, claim.rank.job_id)
        # Spikes that share a stretch are drawn as one, so only the latest must be there.
        kept = "kept" if any(each["step"] == max(spikes) for each in points) else "LOST"
        print(f"{count:>10,} {rate:>9,.0f} {thinned:>6.0f} ms {len(points):>9} {kept:>7} {plain:>8.0f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=1_000_000)
    most = parser.parse_args().points
    with tempfile.TemporaryDirectory() as name:
        folders = {part: Path(name, part) for part in ("postgres", "redis", "service")}
        for folder in folders.values():
            folder.mkdir()
        with servers.postgres(folders["postgres"]) as postgres, servers.redis(folders["redis"]) as redis:
            # This process plays the worker, and sends no heartbeats.
            service = Service(folders["service"], postgres, redis, None, lease_seconds=3600)
            settings = Settings(**{name: str(value) for name, value in service.settings.items()})
            try:
                service.start(workers=0)
                with closing(Backend(settings)) as backend:
                    measure(service, backend, most)
            finally:
                service.stop()


if __name__ == "__main__":
    main()
