"""What a prepared dataset is.

Preparation stores each split as one plain tar, which a worker unpacks into the split's folder:

    files   the files as they were uploaded, archives unpacked
    images  LABEL/FILE, with the uploaded bytes
    lines   data.txt: UTF-8, an example a line, each ending in LF
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

TRAIN_SPLIT = "train"
TEST_SPLITS = ("test", "validation", "val")
LINES_FILE = "data.txt"


class DatasetFormat(StrEnum):
    FILES = "files"
    IMAGES = "images"
    LINES = "lines"


@dataclass(frozen=True)
class ImageShape:
    """`width` and `height` are None when the images differ in size; `color` is false when all are grey."""

    width: int | None
    height: int | None
    color: bool


@dataclass(frozen=True)
class DatasetSummary:
    """What preparation found. A label's number is its place in `labels`, for every split."""

    counts: Mapping[str, int]
    labels: Sequence[str] = ()
    warnings: Sequence[str] = ()
    image_shape: ImageShape | None = None


@dataclass(frozen=True)
class DatasetFacts:
    """What a trainer may know of a dataset. `summary` is None until it is ready."""

    format: DatasetFormat
    splits: Sequence[str]
    summary: DatasetSummary | None = None

    @property
    def test_split(self) -> str | None:
        return next((name for name in TEST_SPLITS if name in self.splits), None)
