"""Time and memory to prepare an image dataset, and one ten times its size.

python -m benchmarks.preparation [--images 10000]
"""

import argparse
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

from trainshed.domain.datasets import DatasetFormat, ImageOptions
from trainshed_worker.archives import Limits
from trainshed_worker.preparation.request import SUMMARY_FILE, Request, Source

LABELS, SIDE = 100, 32
MAX_TIME_RATIO, MAX_MEMORY_RATIO = 12, 1.25

# A child's peak memory starts at its parent's, so the program is measured from a small one.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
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


def measure(name, count):
    """Seconds, CPU seconds and peak MiB of the program that a worker runs, its start included."""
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
        program = [sys.executable, "-m", "trainshed_worker.preparation", folder / "request.json"]
        seconds, cpu, kib = subprocess.check_output([sys.executable, "-c", MEASURE, *program]).split()
        assert sum(json.loads((request.scratch / SUMMARY_FILE).read_bytes())["counts"].values()) == count
    return float(seconds), float(cpu), int(kib) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10_000, help="how many the smaller dataset has")
    count, holds = parser.parse_args().images, True
    print(f"{SIDE}x{SIDE} JPEGs with {LABELS} labels, decoded and split 80:20")
    for name in ("photos.zip", "photos.tar.gz"):
        figures = []
        for size in (count, 10 * count):
            figures.append(measure(name, size))
            row = "{:14} {:9,} images {:7.1f} s {:7.1f} CPU s {:6.1f} MiB"
            print(row.format(name, size, *figures[-1]), flush=True)
        time_ratio, cpu_ratio, memory_ratio = (large / small for small, large in zip(*figures, strict=True))
        print(f"{name:14} {'ratio':>16} {time_ratio:7.1f} x {cpu_ratio:7.1f} x {memory_ratio:10.2f} x")
        holds &= time_ratio <= MAX_TIME_RATIO and memory_ratio <= MAX_MEMORY_RATIO
    sys.exit(None if holds else f"Past {MAX_TIME_RATIO}x the time or {MAX_MEMORY_RATIO}x the memory.")


if __name__ == "__main__":
    main()
