"""Time and memory to prepare an image dataset, and one ten times its size.

The images are 32x32 JPEGs with 100 labels, which are decoded and split 80:20.
"""

import io
import json
import random
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

from PIL import Image
from pydantic import TypeAdapter

from benchmarks.table import Row
from trainshed.domain.datasets import DatasetFormat, ImageOptions
from trainshed_worker.archives import Limits
from trainshed_worker.programs.preparation.request import SUMMARY_FILE, Request, Source

LABELS, SIDE = 100, 32
MAX_TIME_RATIO, MAX_MEMORY_RATIO = 12, 1.25

# A child's peak memory starts at its parent's, so the program is measured from a small one.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, usage.ru_maxrss)
"""


def images(count):
    noise = random.Random(0)
    for number in range(count):
        file = io.BytesIO()
        Image.frombytes("RGB", (SIDE, SIDE), noise.randbytes(SIDE * SIDE * 3)).save(file, "JPEG")
        yield (
            f"photos/label {noise.randrange(LABELS)}/{noise.getrandbits(32):x}-{number}.jpg",
            file.getvalue(),
        )


def write_archive(path, count):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in images(count):
                archive.writestr(name, data)
        return
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name, data in images(count):
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def prepare(name, count):
    """Seconds and peak MiB of the program that a worker runs, its start included."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_archive(folder / name, count)
        request = Request(
            DatasetFormat.IMAGES,
            {"train": [Source(folder / name, name)]},
            test_fraction=0.2,
            seed=0,
            limits=Limits(sys.maxsize, sys.maxsize),
            scratch=folder / "scratch",
            destination=folder / "prepared",
            images=ImageOptions(),
            max_image_pixels=SIDE * SIDE,
        )
        (folder / "request.json").write_bytes(TypeAdapter(Request).dump_json(request))
        program = [sys.executable, "-m", "trainshed_worker.programs.preparation", folder / "request.json"]
        seconds, kib = subprocess.check_output([sys.executable, "-c", MEASURE, *program]).split()
        assert sum(json.loads((request.scratch / SUMMARY_FILE).read_bytes())["counts"].values()) == count
    return float(seconds), int(kib) / 1024


def measure(options):
    count = options.size(10_000, 50)
    for name in ("photos.zip", "photos.tar.gz"):
        (seconds, mib), (more_seconds, more_mib) = prepare(name, count), prepare(name, 10 * count)
        title, fewer = f"Preparing {10 * count:,} images from {name}", f"{count:,} images"
        yield Row(f"{title}: time", more_seconds, "s", (fewer, seconds), ("≤", MAX_TIME_RATIO))
        yield Row(f"{title}: memory", more_mib, "MiB", (fewer, mib), ("≤", MAX_MEMORY_RATIO))
