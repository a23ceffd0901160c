"""The same as `start`, for a job in a container image that the worker has pulled before.

The image has four layers and a Python, and its registry is on loopback. Each job asks the registry what the
tag stands for, so one that is further away adds its own round trips.
"""

import tempfile
import time
from pathlib import Path

from benchmarks.client import Client
from benchmarks.service import JOBS, up
from benchmarks.table import Row, median_ms
from tests.support import images
from tests.support.user import command

TITLE = "POST to the first instruction in a cached image, median"
# Until the worker is idle again. Nothing else is asked of the service while a job starts.
REST_SECONDS = 0.6
# BusyBox's date gives only whole seconds, so this figure includes the start of Python.
PRINT_THE_TIME = ("python", "-ISc", "import time; print(time.time())")


def start_delay(user, client, image):
    sent = time.time()
    job = client.document(JOBS, {"solver": command(*PRINT_THE_TIME, image=image)})
    time.sleep(REST_SECONDS)
    return float(user.log(user.wait(job))) - sent


def measure(options):
    assert not images.missing_packages(), f"Install {', '.join(images.missing_packages())}."
    with (
        tempfile.TemporaryDirectory(prefix="trainshed-bench-") as scratch,
        images.registry(Path(scratch)) as registry,
    ):
        image = registry.push(
            images.training_image(images.Layout(Path(scratch, "layout"))), "bench/training:1"
        )
        with up(allowed_networks="127.0.0.1/32") as service, Client(service.user) as client:
            first, *later = [start_delay(service.user, client, image) for _ in range(options.size(20, 3) + 1)]
    yield Row(TITLE, median_ms(later), "ms", target=("<", 500))
    yield Row("The same for the job that pulls it", first * 1000, "ms")
