"""Gives Caffe images in a form that it reads correctly."""

import os
import random
import re
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Iterator, List, Optional, Tuple

from . import exif
from .task import DATA_LINK, DatasetError, Feed

_PNG, _JPEG, _BMP = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"BM"
# Pillow reads many more, but runs Ghostscript for one of them.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_BITS_PER_SAMPLE = 258
_PNM_HEADER, _PNM_HEADER_BYTES = re.compile(rb"P[56](?:(?:\s|#.*\n)+(\d+)){3}\s"), 4096


class Undecodable(Exception):
    """The message follows the file's name."""


def write_list(feed: Feed, labels: List[str], seed: int) -> int:
    """The list that an ImageData layer reads. Return its length.

    Paths are bytes, since the locale here may know only ASCII.
    """
    lines: List[bytes] = []
    for number, label in enumerate(labels):
        folder = f"{DATA_LINK}/{feed.split}/{label}/".encode()
        for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else []:  # noqa: PTH112, PTH208
            path = folder + name
            if not _is_readable(path):
                path = _replacement(path, Path(f"{feed.source}.images", f"{len(lines)}.png"))
            lines.append(b"%s %d\n" % (path, number))
    if not lines:
        raise DatasetError(f"the split {feed.split} has no images.")
    # In label order, every batch would hold a single label, and training would diverge.
    random.Random(seed).shuffle(lines)
    Path(feed.source).write_bytes(b"".join(lines))
    return len(lines)


def admit(path: bytes, target: Path) -> None:
    """Put a file that nothing has checked yet at `target`, as training would have it."""
    if _is_readable(path):
        with _decoded(path):  # OpenCV would fill in what a truncated JPEG lacks
            target.symlink_to(os.fsdecode(path))
    else:
        _convert(path, target)


def _replacement(path: bytes, png: Path) -> bytes:
    png.parent.mkdir(exist_ok=True)
    try:
        _convert(path, png)
    except Undecodable as error:
        raise DatasetError(f"{path.decode().partition('/')[2]!r} {error}") from None
    return bytes(png)


def _is_readable(path: bytes) -> bool:
    """OpenCV cannot read GIF, reads other formats only in some builds, and turns only a JPEG upright."""
    with open(path, "rb") as file:  # noqa: PTH123
        start = file.read(len(_PNG))
        return not exif.is_in_png(file) if start == _PNG else start.startswith((_JPEG, _BMP))


@contextmanager
def _decoded(path: bytes) -> Iterator[Tuple[Any, BinaryIO]]:
    from PIL import Image, UnidentifiedImageError  # slow to load, and training seldom needs it

    with open(path, "rb") as file:  # noqa: PTH123
        try:
            image = Image.open(file, formats=_FORMATS)
            image.load()
        except UnidentifiedImageError:
            raise Undecodable("is no JPEG, PNG, BMP, GIF, TIFF, WebP or binary PNM image.") from None
        except Exception as error:  # Pillow's decoders raise all kinds
            raise Undecodable(f"cannot be decoded ({error}). Save it again, as PNG or JPEG.") from None
        yield image, file


def _convert(path: bytes, png: Path) -> None:
    from PIL import ImageOps

    with _decoded(path) as (image, file):
        # In the other formats, Pillow's mode I stands for 16 unsigned bits.
        if image.mode == "F" or (image.mode, image.format) == ("I", "TIFF"):
            raise Undecodable(
                "has floating-point, signed or 32-bit pixels, so nothing says which value is white. "
                "Scale it to 8 or 16 unsigned bits."
            )
        if image.format == "WEBP":
            image.info["exif"] = exif.of_webp(file)
        try:
            # Pillow turns a TIFF upright as it loads it.
            upright = image if image.format == "TIFF" else ImageOps.exif_transpose(image)
            # Converting deep grey to RGB would clip it, where OpenCV scales it down.
            picture = upright.convert("I" if image.mode.startswith("I") else "RGB")
        except Exception as error:
            raise Undecodable(f"has damaged metadata ({error}). Save it again, as PNG or JPEG.") from None
        white = _declared_white(image, file)
    if white:
        factor = (0xFFFF if picture.mode == "I" else 0xFF) / white
        picture = picture.point(lambda value: value * factor + 0.5)
    picture.save(str(png), "PNG", compress_level=1)


def _declared_white(image: Any, file: BinaryIO) -> Optional[int]:
    """The runtime's Pillow leaves a 12-bit TIFF and a PNM with an odd maximum as dark as they are stored."""
    if image.format == "TIFF" and image.tag_v2.get(_BITS_PER_SAMPLE) == (12,):
        return 0xFFF
    file.seek(0)
    header = _PNM_HEADER.match(file.read(_PNM_HEADER_BYTES))
    return int(header[1]) if header else None
