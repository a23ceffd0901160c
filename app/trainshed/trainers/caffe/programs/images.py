"""Writes the list that an ImageData layer reads."""

import os
import random
from pathlib import Path
from typing import List

from . import exif
from .task import DATA_LINK, DatasetError, Feed

_PNG, _JPEG, _BMP = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"BM"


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
    """OpenCV cannot read GIF, reads other formats only in some builds, and turns only a JPEG upright."""
    with open(path, "rb") as file:  # noqa: PTH123
        start = file.read(len(_PNG))
        return not exif.is_in_png(file) if start == _PNG else start.startswith((_JPEG, _BMP))


def _convert(path: bytes, png: Path) -> bytes:
    from PIL import Image, ImageOps  # slow to load, and seldom needed

    name = path.decode().partition("/")[2]
    png.parent.mkdir(exist_ok=True)
    try:
        with open(path, "rb") as file, Image.open(file) as image:  # noqa: PTH123
            # In the other formats, Pillow's mode I stands for 16 unsigned bits.
            if image.mode == "F" or (image.mode, image.format) == ("I", "TIFF"):
                raise DatasetError(
                    f"{name!r} has floating-point, signed or 32-bit pixels, so nothing says which value is "
                    "white. Scale it to 8 or 16 unsigned bits."
                )
            if image.format == "WEBP":
                image.load()
                image.info["exif"] = exif.of_webp(file)
            # Pillow turns a TIFF upright as it loads it.
            upright = image if image.format == "TIFF" else ImageOps.exif_transpose(image)
            # Converting deep grey to RGB would clip it, where OpenCV scales it down.
            picture = upright.convert("I" if image.mode.startswith("I") else "RGB")
            picture.save(str(png), compress_level=1)
    except (OSError, ValueError) as error:
        raise DatasetError(f"{name!r} cannot be decoded ({error}). Save it as PNG or JPEG.") from None
    return bytes(png)
