"""What passes between the worker and `python -m trainshed_worker.preparation REQUEST.json`."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trainshed.domain.datasets import DatasetFormat, DatasetSummary, ImageOptions
from trainshed.domain.errors import JobFailure
from trainshed.trainers.protocol import OutputReader, Point, Progress
from trainshed_worker.archives import Limits

SUMMARY_FILE = "summary.json"
MAX_SUMMARY_BYTES = 64 * 1024**2

_PROGRESS = re.compile(r"^progress: (\d+)(?:/(\d+))?$", re.MULTILINE)
_FAILURE = re.compile(r"^failure: (\{.*\})$", re.MULTILINE)


@dataclass(frozen=True)
class Source:
    path: Path
    name: str


@dataclass(frozen=True)
class Request:
    """Success leaves a `destination/SPLIT.tar` a split, and a DatasetSummary in `scratch/summary.json`."""

    format: DatasetFormat
    splits: Mapping[str, Sequence[Source]]
    test_fraction: float | None
    seed: int
    limits: Limits
    scratch: Path
    destination: Path
    images: ImageOptions
    max_image_pixels: int
    in_place: DatasetSummary = field(default_factory=lambda: DatasetSummary({}))
    """What the worker found at the splits' URLs."""


def progress_line(step: int, total: int) -> str:
    return f"progress: {step}/{total}"


def failure_line(failure: JobFailure) -> str:
    return f"failure: {json.dumps({'code': failure.code, 'message': failure.message})}"


class PreparationReader(OutputReader):
    def read(self, lines: str) -> Sequence[Point]:
        for step, total in _PROGRESS.findall(lines):
            self.progress = Progress(int(step), int(total) if total else None)
        if match := _FAILURE.search(lines):
            self.failure = JobFailure(**json.loads(match[1]))
        return ()
