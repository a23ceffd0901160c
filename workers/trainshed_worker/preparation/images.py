"""The `images` format: a folder a label.

An image's label is the folder that holds it, and a datafile's label folders must all sit side by side. So
wrappers need no guessing, and a layout that could be read in two ways is refused.
"""

import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import PurePosixPath

from trainshed.domain.datasets import ImageShape
from trainshed.domain.errors import JobFailure
from trainshed.domain.splitting import split_suggested_by
from trainshed_worker.archives import Entry
from trainshed_worker.archives.messages import Examples, Warnings, quoted
from trainshed_worker.preparation.decoding import (
    FORMAT_NAMES,
    MAX_IMAGE_BYTES,
    BrokenImage,
    NoImage,
    common_shape,
    shape_of,
)
from trainshed_worker.preparation.split import ONE_DATAFILE_A_SPLIT, Split, is_hidden, several_splits
from trainshed_worker.preparation.staging import CHUNK_BYTES, Stage, chunks_of

MAX_LABELS = 100_000

_IMAGE_NAME = re.compile(r"\.(jpe?g|jpe|jfif|png|bmp|gif|tiff?|webp|p[bgpn]m)\Z", re.IGNORECASE)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")
_LAYOUT = "Pack the images as LABEL/FILE, in a zip or a tar."


class ImagesSplit(Split):
    unit = "images"

    def __init__(self, name: str, stage: Stage, warnings: Warnings) -> None:
        super().__init__(name, stage, warnings)
        self.labels: Counter[str] = Counter()
        self.shape: ImageShape | None = None
        self._broken = Examples()

    def take(self, entries: Iterable[Entry]) -> None:
        first: Entry | None = None
        for entry in entries:
            if entry.content is None:
                continue
            if is_hidden(entry.path):
                self.warnings.add("Ignored hidden files", entry.place)
            elif data := self._decode(entry, entry.content):
                first = first or entry
                label, file_name = _label_and_name(entry, first)
                self.stage.add(f"{label}/{file_name}", entry.place, [data])
                self.labels[label] += 1
                self.count += 1
                if len(self.labels) > MAX_LABELS:
                    raise _bad_layout(f"{entry.place} goes past the limit of {MAX_LABELS:,} labels.")

    def _decode(self, entry: Entry, content: io.BufferedReader) -> bytes | None:
        """The bytes of a sound image. What is neither named nor made like one is not counted as broken."""
        data = b"".join(islice(chunks_of(content), MAX_IMAGE_BYTES // CHUNK_BYTES + 1))
        try:
            shape = shape_of(data)
        except BrokenImage as broken:
            if _IMAGE_NAME.search(entry.path) or not isinstance(broken, NoImage):
                self._broken.add(f"{entry.place} ({broken})")
            else:
                self.warnings.add(f"Ignored files that are no {FORMAT_NAMES} images", entry.place)
            return None
        self.shape = common_shape([self.shape or shape, shape])
        return data

    def check(self) -> None:
        if self._broken.count:
            raise JobFailure(
                "broken_image",
                f"The {self.place} has images that cannot be used: {self._broken}. Replace or remove them.",
            )
        super().check()
        like_splits = sorted(filter(split_suggested_by, self.labels))
        # One such name among others may well be a label: `train` beside `bus`, `valid` beside `invalid`.
        if len(like_splits) >= min(2, len(self.labels)):
            raise JobFailure(
                "several_splits",
                f"The {self.place} has folders that look like splits, where labels should be: "
                f"{' and '.join(map(quoted, like_splits[:2]))}. {ONE_DATAFILE_A_SPLIT} {_LAYOUT}",
            )
        for label in like_splits:
            self.warnings.add(
                "A folder named like a split was read as a label; if it is a split, upload it on its own",
                f"{quoted(label)} in the {self.place}",
            )

    def check_carving(self) -> None:
        if self.count == len(self.labels):
            raise JobFailure(
                "cannot_split",
                f"test_fraction needs two images of a label, and the {self.place} has just one of each. "
                "Add more, or upload a test split of its own.",
            )

    def group_sizes(self) -> Mapping[str, int]:
        # The stage sorts whole paths, which puts `cat 2/` before `cat/`.
        return dict(sorted(self.labels.items(), key=lambda item: f"{item[0]}/"))


def _label_and_name(entry: Entry, first: Entry) -> tuple[str, str]:
    path, first_path = PurePosixPath(entry.path), PurePosixPath(first.path)
    if not path.parent.name:
        raise _bad_layout(f"{entry.place} is in no label's folder.")
    if path.parent.parent != first_path.parent.parent:
        if any(map(split_suggested_by, {*path.parent.parts} ^ {*first_path.parent.parts})):
            raise several_splits(first.place, entry.place)
        raise _bad_layout(
            f"The folders of {first.place} and {entry.place} are not side by side, so the labels are unclear."
        )
    if _CONTROL_CHARACTER.search(path.parent.name + path.name):
        raise JobFailure("bad_layout", f"{entry.place} has a control character in its name. Rename it.")
    # macOS spells `é` as two characters, which must not make a second label.
    return unicodedata.normalize("NFC", path.parent.name), unicodedata.normalize("NFC", path.name)


def _bad_layout(cause: str) -> JobFailure:
    return JobFailure("bad_layout", f"{cause} {_LAYOUT}")
