"""Decodes an image, to learn now that it is broken and not hours into training."""

import io
import warnings
from collections.abc import Iterable

from PIL import ExifTags, Image

from trainshed.domain.datasets import ImageShape
from trainshed_worker.archives.messages import quoted

MAX_IMAGE_BYTES = 128 * 1024**2
MAX_PIXELS = 80_000_000

# Pillow reads many more, but runs Ghostscript for one of them.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
FORMAT_NAMES = "JPEG, PNG, BMP, GIF, TIFF, WebP or PNM"
_TURNED_SIDEWAYS = (5, 6, 7, 8)


class BrokenImage(Exception):
    pass


class NoImage(BrokenImage):
    """It does not even start like an image."""


def shape_of(data: bytes) -> ImageShape:
    """The size as a viewer or OpenCV shows it, after any EXIF rotation."""
    # Pillow warns of odd metadata, which harms no training, and of sizes that are refused here anyway.
    with warnings.catch_warnings(action="ignore"), _open(data) as image:
        if len(data) > MAX_IMAGE_BYTES:
            raise BrokenImage(f"it is over {MAX_IMAGE_BYTES:,} bytes")
        if image.width * image.height > MAX_PIXELS:
            raise BrokenImage(f"it has over {MAX_PIXELS:,} pixels")
        try:
            image.load()
            sideways = image.getexif().get(ExifTags.Base.Orientation) in _TURNED_SIDEWAYS
        except Exception as error:  # Pillow's decoders raise all kinds
            raise BrokenImage(quoted(str(error))[1:-1]) from error
        width, height = reversed(image.size) if sideways else image.size
        return ImageShape(width, height, _has_color(image))


def common_shape(shapes: Iterable[ImageShape]) -> ImageShape:
    first, *others = shapes
    color = first.color or any(other.color for other in others)
    if all((other.width, other.height) == (first.width, first.height) for other in others):
        return ImageShape(first.width, first.height, color)
    return ImageShape(None, None, color)


def _open(data: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(data), formats=_FORMATS)
    except Image.DecompressionBombError:
        raise BrokenImage(f"it has over {MAX_PIXELS:,} pixels") from None
    except Exception as error:
        raise NoImage(f"it is no {FORMAT_NAMES}" if data else "it is empty") from error


def _has_color(image: Image.Image) -> bool:
    if image.mode in ("P", "PA"):
        palette = image.getpalette() or []
        return not palette[0::3] == palette[1::3] == palette[2::3]
    return Image.getmodebase(image.mode) != "L"
