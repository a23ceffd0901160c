"""What every kind of archive has in common: entries, the rules for their names, and the limits."""

import io
import lzma
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

from trainshed.domain.errors import JobFailure
from trainshed_worker.archives.messages import Warnings, quoted

MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 1024
MAX_DEPTH = 64

# What macOS, Windows, KDE and Synology leave behind, in lower case.
_LITTER = re.compile(
    r"\._.*|__macosx|\.ds_store|\.appledouble|\.spotlight-v100|\.fseventsd|\.trashes|\.temporaryitems|icon\r"
    r"|(eh)?thumbs\.db|desktop\.ini|\$recycle\.bin|.*:zone\.identifier|\.directory|@eadir"
)
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError),
    OSError,  # gzip and bz2
    *(ValueError, IndexError, OverflowError, struct.error, RecursionError, NotImplementedError),  # headers
)


@dataclass(frozen=True)
class Limits:
    max_bytes: int
    max_entries: int


@dataclass(frozen=True)
class Entry:
    """A file or a folder. Its content can be read until the next entry is taken."""

    path: str
    """Relative, with no `.` or `..` in it."""
    place: str
    """How a message names it."""
    content: io.BufferedReader | None
    """None for a folder."""
    executable: bool = False
    in_archive: bool = True
    """False for a datafile that is its own only entry."""


def bad_archive(message: str) -> JobFailure:
    return JobFailure("bad_archive", message)


def too_large(message: str) -> JobFailure:
    return JobFailure("archive_too_large", message)


def collision(place: str) -> JobFailure:
    return JobFailure(
        "name_collision", f"{place} collides with another file or folder of that name. Rename one of them."
    )


def not_a_file(place: str, *, link: bool) -> JobFailure:
    if link:
        return bad_archive(
            f"{place} is a link. Pack the file itself: `tar -h --hard-dereference` and `zip` without `-y` do."
        )
    return bad_archive(f"{place} is a device, a pipe or some other special file. Leave it out.")


def damaged(place: str, cause: str) -> JobFailure:
    return bad_archive(f"{place} is truncated or corrupt ({cause}). Pack it and upload it again.")


@contextmanager
def reporting_damage(place: str) -> Iterator[None]:
    """Wrap only reads in this, or a full disk would be blamed on the archive."""
    try:
        yield
    except _DAMAGE as error:
        raise damaged(place, quoted(str(error) or "it ends early")[1:-1]) from error


class Intake:
    """Admits entries. The limits hold for all the datafiles that pass through one intake, together."""

    def __init__(self, limits: Limits, name_encoding: str | None = None) -> None:
        """`name_encoding` is that of the names in zips that are not marked as UTF-8."""
        self.limits, self.name_encoding = limits, name_encoding
        self.warnings = Warnings()
        self._bytes = self._entries = 0

    def require_room(self, place: str, *, entries: int = 0, size: int = 0) -> None:
        if self._entries + entries > self.limits.max_entries:
            raise too_large(
                f"{place} goes past the limit of {self.limits.max_entries:,} files and folders. "
                "Use fewer, or ask the operator to raise TRAINSHED_MAX_ARCHIVE_ENTRIES."
            )
        if self._bytes + size > self.limits.max_bytes:
            raise too_large(
                f"{place} goes past the limit of {self.limits.max_bytes:,} unpacked bytes. "
                "Use less, or ask the operator to raise TRAINSHED_MAX_UNPACKED_BYTES."
            )

    def charge(self, place: str, *, entries: int = 0, size: int = 0) -> None:
        self.require_room(place, entries=entries, size=size)
        self._entries += entries
        self._bytes += size

    def admit(self, name: str, place: str, *, size: int, folder: bool) -> str | None:
        """The safe path for an archive's entry, or None for one that is left out."""
        self.charge(place, entries=1, size=size)
        if folder and not name.strip("/").removeprefix("."):
            return None  # the archive's own root
        path = safe_path(name, place)
        if any(_LITTER.fullmatch(part) for part in path.lower().split("/")):
            if not folder:
                self.warnings.add("Ignored files that an operating system left behind", place)
            return None
        return path


def safe_path(name: str, place: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if _ABSOLUTE.match(name) or ".." in parts:
        raise bad_archive(f"{place} points outside its folder. Use relative names, with no '..' in them.")
    if not parts or "\0" in name:
        raise bad_archive(f"{place} has a name that no file can have. Rename it.")
    path = "/".join(parts)
    try:
        encoded = path.encode()
    except UnicodeEncodeError:
        raise bad_archive(
            f"{place} has a name that is not UTF-8. Rename it, or pack a zip and set name_encoding."
        ) from None
    longest = max(map(len, encoded.split(b"/")))
    if longest > MAX_NAME_BYTES or len(encoded) > MAX_PATH_BYTES or len(parts) > MAX_DEPTH:
        raise bad_archive(
            f"{place} has too long a name. Keep to {MAX_NAME_BYTES} bytes a name, "
            f"{MAX_PATH_BYTES:,} a path and {MAX_DEPTH} levels."
        )
    return path


class _Content(io.RawIOBase):
    def __init__(self, stream: IO[bytes], place: str, intake: Intake | None) -> None:
        self._stream, self._place, self._intake = stream, place, intake

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with reporting_damage(self._place):
            data = self._stream.read(len(buffer))
        if self._intake:
            self._intake.charge(self._place, size=len(data))
        buffer[: len(data)] = data
        return len(data)


def content_of(stream: IO[bytes], place: str, *, charged_to: Intake | None = None) -> io.BufferedReader:
    """A stream that fails by name. One whose size was not known ahead is charged as it is read."""
    return io.BufferedReader(_Content(stream, place, charged_to))
