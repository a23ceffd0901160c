"""What passes between the worker and `python -m trainshed_worker.programs.preparation REQUEST.json`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trainshed.domain.datasets import DatasetFormat, DatasetSummary, ImageOptions, LineOptions
from trainshed_worker.archives import Limits

SUMMARY_FILE = "summary.json"
MAX_SUMMARY_BYTES = 64 * 1024**2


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
    lines: LineOptions = field(default_factory=LineOptions)
    name_encoding: str | None = None
