"""What a prepared dataset is.

Preparation stores each split as one plain tar, which a worker unpacks into the split's folder:

    files   the files as they were uploaded, archives unpacked
    images  LABEL/FILE, with the uploaded bytes unless `ImageOptions` asks for a size or a colour
    lines   data.txt: UTF-8 lines that end in LF; an example a line, or else a blank line after each example

A split of `files` that is given as a URL stays where it is. Of an S3 prefix, only the listing is stored.
"""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from trainshed.domain.fields import Storable, Strict, is_none

TRAIN_SPLIT = "train"
TEST_SPLITS = ("test", "validation", "val")
LINES_FILE = "data.txt"
TAR_SUFFIX, LISTING_SUFFIX = ".tar", ".listing"
MAX_IMAGE_SIDE = 8192

_ASCII = "folder/File_1+2.png"
_NO_CODE_PAGES = {"idna", "unicode-escape", "raw-unicode-escape"}


class DatasetFormat(StrEnum):
    FILES = "files"
    IMAGES = "images"
    LINES = "lines"


def _is_a_code_page(name: str) -> str:
    try:
        if codecs.decode(_ASCII.encode(), name) == _ASCII and codecs.lookup(name).name not in _NO_CODE_PAGES:
            return name
    except (LookupError, ValueError, TypeError):
        pass
    raise ValueError("is no code page; give one such as gbk, big5, cp932, cp949, cp866 or cp850")


NameEncoding = Annotated[str, Field(pattern=r"^[\w-]+$", max_length=40), AfterValidator(_is_a_code_page)]
_TableName = Annotated[str, Field(min_length=1, max_length=1024), Storable]


class LineOptions(Strict):
    multiline: bool = False
    """An example is a group of lines, and blank lines part one from the next. Otherwise those are dropped."""


class ImageOptions(Strict):
    """With a size or a colour, every image is converted once, and every job reads the result."""

    width: int | None = Field(default=None, ge=1, le=MAX_IMAGE_SIDE)
    """Images are turned upright and stretched to `width` by `height` pixels. Give both or neither."""
    height: int | None = Field(default=None, ge=1, le=MAX_IMAGE_SIDE)
    color: bool | None = None
    """True makes every image RGB, and false grey."""
    skip_broken: bool = False
    """Leave out images that cannot be used, with a warning, where they would fail the dataset."""
    labels_file: _TableName | None = Field(default=None, exclude_if=is_none)
    """A CSV among each split's files, such as `labels.csv`. It gives the labels in place of folders."""
    file_column: _TableName | None = Field(default=None, exclude_if=is_none)
    """The header of its column of file names, where that is not plain to see."""
    label_column: _TableName | None = Field(default=None, exclude_if=is_none)
    """The header of its column of labels, likewise."""

    @model_validator(mode="after")
    def _has_a_table_for_its_columns(self) -> Self:
        if self.labels_file is None and (self.file_column or self.label_column):
            raise ValueError("file_column and label_column need a labels_file")
        return self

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
    multiline: bool = False
    """Whether an example of `lines` is a group of lines, which a blank line ends."""

    @property
    def splits_are_known(self) -> bool:
        """Until it is ready, the folders of an image archive may give other splits than `splits`."""
        return self.summary is not None or self.format is not DatasetFormat.IMAGES

    @property
    def test_split(self) -> str | None:
        return next((name for name in TEST_SPLITS if name in self.splits), None)
