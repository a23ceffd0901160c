"""Writes the list that an ImageData layer reads."""

import os
import random
import re
from pathlib import Path
from typing import Iterator, List

from .task import DATA_LINK, DatasetError, Feed

# PNG, JPEG and BMP. What else OpenCV reads depends on its build.
_READABLE = re.compile(rb"\x89PNG|\xff\xd8\xff|BM")


def write_list(feed: Feed, labels: List[str], seed: int) -> int:
    """Return the number of images. Paths are bytes, since the locale here may know only ASCII."""
    lines: List[bytes] = []
    for number, label in enumerate(labels):
        for path in _files("/".join([DATA_LINK, feed.split, label]).encode()):
            lines.append(b"%s %d\n" % (_usable(path, f"{feed.source}.images/{len(lines)}"), number))
    if not lines:
        raise DatasetError(f"the split {feed.split} has no images.")
    # In label order, every batch would hold a single label, and training would diverge.
    random.Random(seed).shuffle(lines)
    Path(feed.source).write_bytes(b"".join(lines))
    return len(lines)


def _files(folder: bytes) -> Iterator[bytes]:
    for parent, folders, names in os.walk(folder):
        folders.sort()
        for name in sorted(names):
            yield parent + b"/" + name


def _usable(path: bytes, spare_path: str) -> bytes:
    """`path`, or a stand-in at `spare_path` if Caffe cannot decode the file or a line hold its name."""
    descriptor = os.open(path, os.O_RDONLY)
    is_readable = _READABLE.match(os.read(descriptor, 4))
    os.close(descriptor)
    if is_readable and b"\n" not in path:
        return path

    spare = Path(spare_path)
    spare.parent.mkdir(exist_ok=True)
    if is_readable:
        spare.symlink_to(Path.cwd() / os.fsdecode(path))
    else:
        _convert(path, spare)
    return spare_path.encode()


def _convert(path: bytes, target: Path) -> None:
    from PIL import Image  # slow to load, and seldom needed

    try:
        with Image.open(os.fsdecode(path)) as image:
            # Converting deep grey to RGB would clip it, where OpenCV scales it down.
            picture = image.convert("I" if image.mode.startswith("I") else "RGB")
            picture.save(str(target), "PNG", compress_level=1)
    except (OSError, ValueError) as error:
        name = path.decode(errors="replace").partition("/")[2]
        raise DatasetError(f"{name!r} cannot be decoded ({error}). Save it as PNG or JPEG.") from None
