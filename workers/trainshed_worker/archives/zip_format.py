"""The records of a zip, one at a time. zipfile would hold them all, at about 0.6 KB each."""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple, cast
from zipfile import BadZipFile, ZipExtFile, ZipInfo

FILE_MAGIC, END_MAGIC = b"PK\x03\x04", b"PK\x05\x06"
_RECORD_MAGIC, _END64_MAGIC, _LOCATOR64_MAGIC = b"PK\x01\x02", b"PK\x06\x06", b"PK\x06\x07"

_FILE = struct.Struct("<4s22xHH")
_RECORD = struct.Struct("<4sxB2xHH4xIIIHHH4xII")
_END = struct.Struct("<4s6xHII2x")
_END64 = struct.Struct("<4s28xQQQ")
_LOCATOR64 = struct.Struct("<4s4xQ4x")
_EXTRA = struct.Struct("<HH")

_LARGE_SIZES, _UNICODE_PATH = 0x0001, 0x7075
_SEE_LARGE_SIZES = 0xFFFFFFFF
_ENCRYPTED, _UTF8 = 0x1, 0x800
_WINDOWS_SYSTEMS = (0, 10, 11, 14)
"""FAT, NTFS as the standard and as Info-ZIP number it, and VFAT."""
_MAX_FIELD_BYTES = 0xFFFF
_MAX_RECORD_BYTES = _RECORD.size + 3 * _MAX_FIELD_BYTES


class Record(NamedTuple):
    stored_name: bytes
    name: bytes
    """The UTF-8 spelling that Windows tools add to a name in their own code page, or else the stored one."""
    is_marked_utf8: bool
    is_from_windows: bool
    mode: int
    encrypted: bool
    method: int
    crc: int
    size: int
    packed_size: int
    start: int


class Zip:
    """Damage raises BadZipFile or struct.error."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        tail_start = max(0, file.seek(0, io.SEEK_END) - _END.size - _MAX_FIELD_BYTES)
        file.seek(tail_start)
        tail = file.read()
        if (found := tail.rfind(END_MAGIC, 0, len(tail) - _END.size + len(END_MAGIC))) < 0:
            raise BadZipFile("its list of files is missing")
        self._end = tail_start + found
        _, count, size, start = _END.unpack_from(tail, found)
        if self._end >= _LOCATOR64.size:
            magic, end64 = _LOCATOR64.unpack(self._read(self._end - _LOCATOR64.size, _LOCATOR64.size))
            if magic == _LOCATOR64_MAGIC:
                self._end = end64
                magic, count, size, start = _END64.unpack(self._read(end64, _END64.size))
                _require(magic == _END64_MAGIC)
        _require(start + size == self._end)
        self.stated_count: int = count
        """Some tools let it wrap around at 65,536."""
        self.content_bytes: int = start

    def records(self) -> Iterator[Record]:
        position, count = self.content_bytes, 0
        while position < self._end:
            # Reading a file's content moves the stream, so records are taken from a block that stays.
            block = io.BytesIO(self._read(position, min(2 * _MAX_RECORD_BYTES, self._end - position)))
            while block.tell() < min(_MAX_RECORD_BYTES, self._end - position):
                yield _next_record(block)
                count += 1
            position += block.tell()
        _require((count - self.stated_count) % 2**16 == 0)

    def open(self, record: Record) -> IO[bytes]:
        """Its content, whose checksum is verified at the end."""
        magic, name_bytes, extra_bytes = _FILE.unpack(self._read(record.start, _FILE.size))
        _require(magic == FILE_MAGIC and self._file.read(name_bytes) == record.stored_name)
        self._file.seek(extra_bytes, io.SEEK_CUR)
        info = ZipInfo(record.name.decode(errors="replace"))
        info.compress_type, info.CRC = record.method, record.crc
        info.file_size, info.compress_size = record.size, record.packed_size
        return cast(IO[bytes], ZipExtFile(self._file, "r", info))

    def _read(self, position: int, size: int) -> bytes:
        self._file.seek(position)
        return self._file.read(size)


def _next_record(block: io.BytesIO) -> Record:
    magic, system, flags, method, crc, packed_size, size, *lengths, attributes, start = _RECORD.unpack(
        block.read(_RECORD.size)
    )
    stored_name, extra, _comment = fields = [block.read(length) for length in lengths]
    _require(magic == _RECORD_MAGIC and list(map(len, fields)) == lengths)
    extras = dict(_extras(extra))
    large = io.BytesIO(extras.get(_LARGE_SIZES, b""))
    size, packed_size, start = (
        struct.unpack("<Q", large.read(8))[0] if value == _SEE_LARGE_SIZES else value
        for value in (size, packed_size, start)
    )
    # A version, the checksum of the name that it spells (which a rename leaves stale), then the spelling.
    unicode_path = extras.get(_UNICODE_PATH, b"")
    is_current = unicode_path[:5] == struct.pack("<BI", 1, zlib.crc32(stored_name))
    spelling = unicode_path[5:] if is_current else b""
    return Record(
        stored_name=stored_name,
        name=spelling or stored_name,
        is_marked_utf8=bool(spelling or flags & _UTF8),
        is_from_windows=system in _WINDOWS_SYSTEMS,
        mode=attributes >> 16,
        encrypted=bool(flags & _ENCRYPTED),
        method=method,
        crc=crc,
        size=size,
        packed_size=packed_size,
        start=start,
    )


def _extras(extra: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position + _EXTRA.size <= len(extra):
        kind, size = _EXTRA.unpack_from(extra, position)
        position += _EXTRA.size + size
        yield kind, extra[position - size : position]


def _require(holds: bool) -> None:
    if not holds:
        raise BadZipFile("its list of files is garbled")
