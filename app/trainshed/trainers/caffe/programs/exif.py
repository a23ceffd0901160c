"""Finds the EXIF that the runtime's libraries overlook: OpenCV in a PNG, and Pillow in a WebP."""

import os
import struct
from typing import BinaryIO

_PNG_CHUNK, _PNG_START, _PNG_CHECKSUM_BYTES = struct.Struct(">I4s"), 8, 4
_WEBP_CHUNK, _WEBP_START = struct.Struct("<4sI"), 12


def is_in_png(file: BinaryIO) -> bool:
    file.seek(_PNG_START)
    while True:
        header = file.read(_PNG_CHUNK.size)
        if len(header) < _PNG_CHUNK.size:
            return False
        size, kind = _PNG_CHUNK.unpack(header)
        if kind in (b"eXIf", b"IDAT"):
            return bool(kind == b"eXIf")
        file.seek(size + _PNG_CHECKSUM_BYTES, os.SEEK_CUR)


def of_webp(file: BinaryIO) -> bytes:
    file.seek(_WEBP_START)
    while True:
        header = file.read(_WEBP_CHUNK.size)
        if len(header) < _WEBP_CHUNK.size:
            return b""
        kind, size = _WEBP_CHUNK.unpack(header)
        if kind == b"EXIF":
            return file.read(size)
        file.seek(size + size % 2, os.SEEK_CUR)
