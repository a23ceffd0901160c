"""Memory while 5 GB is uploaded, staged, stored as a model and downloaded.

Growth is a process's peak resident memory, as the kernel records it, less what it held after doing the same
with 1 MB. An eighth of the file is noise, so that even its archive is four times the limit. The run needs
30 GB of disk.
"""

import os
import re
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.client import Client
from benchmarks.service import JOBS, up
from benchmarks.table import Row
from tests.support.user import shell
from trainshed.settings import Settings, load

MB = 10**6
COPY = 'cp "$TRAINSHED_DATA_DIR/train/weights.bin" "$TRAINSHED_MODEL_DIR"'


def round_trip(user, megabytes):
    block = os.urandom(MB // 8).ljust(MB, b"\0")
    datafile = user.upload((block for _ in range(megabytes)), "weights.bin")
    job = user.succeed(shell(COPY), dataset_id=user.dataset("files", {"train": [datafile]})["id"])
    path = f"{JOBS}/{job['id']}"
    assert downloaded_bytes(user, f"{path}/artifacts/model/weights.bin") == megabytes * MB
    assert downloaded_bytes(user, f"{path}/model") > megabytes * MB // 8


def downloaded_bytes(user, path):
    with Client(user) as client:
        response, buffer = client.open(path), bytearray(MB)
        return sum(iter(lambda: response.readinto(buffer), 0))


def peak_mb(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / MB


@contextmanager
def throwaway_cache():
    """Or the staged copy would stay in the user's. The programs that were fetched are shared."""
    runtimes = load(Settings).cache_dir / "runtimes"
    runtimes.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="trainshed-bench-") as cache:
        Path(cache, "runtimes").symlink_to(runtimes)
        yield cache


def measure(options):
    for joined in (False, True):
        yield from growth(options.size(5000, 200), joined)


def growth(megabytes, joined):
    with throwaway_cache() as cache, up(joined=joined, cache_dir=cache) as service:
        names = ("API of a joined worker", "joined worker") if joined else ("API", "worker")
        processes = dict(zip(names, map(service.process, ("api", "worker")), strict=True))
        round_trip(service.user, 1)
        before = {name: process.memory_info().rss / MB for name, process in processes.items()}
        round_trip(service.user, megabytes)
        for name, process in processes.items():
            title = f"{megabytes / 1000:g} GB uploaded, staged and downloaded: the {name} grows by"
            yield Row(title, peak_mb(process) - before[name], "MB", target=("<", 150))
