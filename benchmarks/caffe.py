"""A Caffe job of about 8 s, against the bare binary.

The job is the MNIST example, timed from the POST until its model is stored, with the dataset in the worker's
cache. The binary is timed from its start to its exit, on the job's own prototxt, the same images and one
thread. The two take turns.
"""

import random
import re
import statistics
import subprocess
import tarfile
import time

from benchmarks.service import up
from benchmarks.table import Row
from tests.support.caffe import EXAMPLE, caffe_bin, mnist_archive
from trainshed.settings import Settings, load, variables_for_jobs

DISPLAY = 50
"""The example's. A job that ends between two reports runs a second program for its last."""
TEST_FRACTION = 0.2


def through_service(user, dataset_id, iterations):
    texts = {name: (EXAMPLE / f"{name}.prototxt").read_text() for name in ("solver", "net")}
    params = {"max_iter": iterations, "test_interval": iterations}
    began = time.perf_counter()
    job = user.succeed({"spec": {"trainer": "caffe", **texts}}, dataset_id=dataset_id, params=params)
    return time.perf_counter() - began, job


def lay_out_images(folder):
    with tarfile.open(mnist_archive()) as archive:
        archive.extractall(folder / "data", filter="data")
    lines = [f"{path.relative_to(folder)} {path.parent.name}\n" for path in sorted(folder.rglob("*.png"))]
    random.Random(0).shuffle(lines)
    tested = round(len(lines) * TEST_FRACTION)
    (folder / "test.list").write_text("".join(lines[:tested]))
    (folder / "train.list").write_text("".join(lines[tested:]))
    (folder / "snapshots").mkdir()


def bare(folder, user, job):
    for name in ("solver", "train", "test"):
        (folder / f"{name}.prototxt").write_bytes(user.artifact(job, f"model/{name}.prototxt"))
    env = {**variables_for_jobs(load(Settings)), "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    argv = [caffe_bin() / "caffe", "train", "--solver=solver.prototxt"]
    began = time.perf_counter()
    log = subprocess.run(argv, cwd=folder, env=env, check=True, capture_output=True, text=True).stderr
    return time.perf_counter() - began, float(re.findall(r"\((\S+) iter/s", log)[-1])


def measure(options):
    with up() as service:
        user, folder = service.user, service.scratch / "bare"
        lay_out_images(folder)
        archive = user.upload(mnist_archive().read_bytes(), "digits.tar.gz")
        dataset_id = user.dataset("images", {"train": [archive]}, test_fraction=TEST_FRACTION)["id"]

        # A short job fills the caches, and shows how many iterations take the time that is wanted.
        seconds, rate = bare(folder, user, through_service(user, dataset_id, 3 * DISPLAY)[1])
        iterations = DISPLAY * max(1, 3 + round((options.size(8, 1) - seconds) * rate / DISPLAY))
        ours, theirs = [], []
        for _ in range(options.size(3, 1)):
            seconds, job = through_service(user, dataset_id, iterations)
            ours.append(seconds)
            theirs.append(bare(folder, user, job)[0])
    peer = ("bare binary", statistics.median(theirs))
    yield Row("Caffe job, POST to model stored, median", statistics.median(ours), "s", peer, ("≤", 1.08))
