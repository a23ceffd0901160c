"""Writes the list that an ImageData layer reads."""

import os
import random
import re
from pathlib import Path
from typing import List

from .task import DATA_LINK, DatasetError, Feed

# PNG, JPEG and BMP. OpenCV cannot read GIF, and what else it reads depends on its build.
_READABLE = re.compile(rb"\x89PNG|\xff\xd8\xff|BM")


def write_list(feed: Feed, labels: List[str], seed: int) -> int:
    """Return the number of images. Paths are bytes, since the locale here may know only ASCII."""
    lines: List[bytes] = []
    for number, label in enumerate(labels):
        folder = f"{DATA_LINK}/{feed.split}/{label}/".encode()
        for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else []:  # noqa: PTH112, PTH208
            path = folder + name
            if not _is_readable(path):
                path = _convert(path, Path(f"{feed.source}.images", f"{len(lines)}.png"))
            lines.append(b"%s %d\n" % (path, number))
    if not lines:
        raise DatasetError(f"the split {feed.split} has no images.")
    # In label order, every batch would hold a single label, and training would diverge.
    random.Random(seed).shuffle(lines)
    Path(feed.source).write_bytes(b"".join(lines))
    return len(lines)


def _is_readable(path: bytes) -> bool:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return bool(_READABLE.match(os.read(descriptor, 4)))
    finally:
        os.close(descriptor)


def _convert(path: bytes, png: Path) -> bytes:
    from PIL import Image  # slow to load, and seldom needed

    png.parent.mkdir(exist_ok=True)
    try:
        with Image.open(os.fsdecode(path)) as image:
            # Converting deep grey to RGB would clip it, where OpenCV scales it down.
            picture = image.convert("I" if image.mode.startswith("I") else "RGB")
            picture.save(str(png), compress_level=1)
    except (OSError, ValueError) as error:
        name = path.decode().partition("/")[2]
        raise DatasetError(f"{name!r} cannot be decoded ({error}). Save it as PNG or JPEG.") from None
    return bytes(png)
