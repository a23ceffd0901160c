"""What a prepared dataset is.

Preparation stores each split as one plain tar, which a worker unpacks into the split's folder:

    files   the files as they were uploaded, archives unpacked
    images  LABEL/FILE, with the uploaded bytes unless `ImageOptions` asks for a size or a colour
    lines   data.txt: UTF-8, an example a line, each ending in LF

A split of `files` that is given as a URL stays where it is. Of an S3 prefix, only the listing is stored.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

from pydantic import Field, model_validator

from trainshed.domain.fields import Strict

TRAIN_SPLIT = "train"
TEST_SPLITS = ("test", "validation", "val")
LINES_FILE = "data.txt"
TAR_SUFFIX, LISTING_SUFFIX = ".tar", ".listing"
MAX_IMAGE_SIDE = 8192


class DatasetFormat(StrEnum):
    FILES = "files"
    IMAGES = "images"
    LINES = "lines"


class ImageOptions(Strict):
    """With a size or a colour, every image is converted once, and every job reads the result."""

    width: int | None = Field(default=None, ge=1, le=MAX_IMAGE_SIDE)
    """Images are turned upright and stretched to `width` by `height` pixels. Give both or neither."""
    height: int | None = Field(default=None, ge=1, le=MAX_IMAGE_SIDE)
    color: bool | None = None
    """True makes every image RGB, and false grey."""
    skip_broken: bool = False
    """Leave out images that cannot be used, with a warning, where they would fail the dataset."""

    @model_validator(mode="after")
    def _has_a_whole_size(self) -> Self:
        if (self.width is None) != (self.height is None):
            raise ValueError("give both width and height, or neither")
        return self

    @property
    def converts(self) -> bool:
        return self.width is not None or self.color is not None


@dataclass(frozen=True)
class ImageShape:
    """What a trainer that needs one size and colour brings every image to, in training and in predictions.

    That means upright, without alpha, and stretched by plain bilinear interpolation, as OpenCV does it.
    """

    width: int
    height: int
    color: bool


@dataclass(frozen=True)
class DatasetSummary:
    """What preparation found. A label's number is its place in `labels`, for every split."""

    counts: Mapping[str, int]
    labels: Sequence[str] = ()
    warnings: Sequence[str] = ()
    image_shape: ImageShape | None = None
    label_counts: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """Images by split, then by label."""


@dataclass(frozen=True)
class DatasetFacts:
    """What a trainer may know of a dataset. `summary` is None until it is ready."""

    format: DatasetFormat
    splits: Sequence[str]
    summary: DatasetSummary | None = None

    @property
    def splits_are_known(self) -> bool:
        """Until it is ready, the folders of an image archive may give other splits than `splits`."""
        return self.summary is not None or self.format is not DatasetFormat.IMAGES

    @property
    def test_split(self) -> str | None:
        return next((name for name in TEST_SPLITS if name in self.splits), None)
