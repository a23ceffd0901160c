"""Reads a tar from front to back: each step back in a compressed one would start it over."""

import tarfile
from collections.abc import Iterator
from typing import IO, cast

from trainshed_worker.archives.entries import (
    Entry,
    Intake,
    content_of,
    damaged,
    not_a_file,
    reporting_damage,
    too_large,
)
from trainshed_worker.archives.messages import quoted

MAX_HEADER_BYTES = 1024**2
MAX_PADDING_BYTES = 64 * 1024**2
_END_MARKER = bytes(tarfile.BLOCKSIZE)


def starts_a_tar(head: bytes) -> bool:
    """Goes by the first header's checksum, since the oldest tars have no magic number."""
    try:
        tarfile.TarInfo.frombuf(head[: tarfile.BLOCKSIZE], "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return False
    return True


class _Headers:
    """The stream as tarfile sees it, which would otherwise hold a header of any size in memory."""

    def __init__(self, stream: IO[bytes], archive: str) -> None:
        self._stream, self._archive = stream, archive
        self.seek, self.tell, self.seekable = stream.seek, stream.tell, stream.seekable
        self.allowance: int | None = MAX_HEADER_BYTES
        """None while a file's content is being read."""
        self.last_read = b""

    def read(self, size: int) -> bytes:
        if self.allowance is not None:
            if not 0 <= size <= self.allowance:
                raise too_large(
                    f"{self._archive} has an entry whose header is over {MAX_HEADER_BYTES:,} bytes. "
                    "Pack it again without extended attributes or sparse files."
                )
            self.allowance -= size
        self.last_read = self._stream.read(size)
        return self.last_read


def read_tar(stream: IO[bytes], archive: str, intake: Intake) -> Iterator[Entry]:
    headers = _Headers(stream, archive)
    with reporting_damage(archive):
        tar = tarfile.TarFile(fileobj=cast(IO[bytes], headers), encoding="utf-8")
    while member := _next_member(tar, headers, archive):
        place = f"{quoted(member.name)} in {archive}"
        if member.size < 0:
            raise damaged(place, "its size is negative")
        path = intake.admit(member.name, place, size=member.size, folder=member.isdir())
        if path is None:
            continue
        if member.isdir():
            yield Entry(path, place, None)
        elif member.isreg() and (content := tar.extractfile(member)):
            yield Entry(path, place, content_of(content, place), executable=bool(member.mode & 0o100))
        else:
            raise not_a_file(place, link=member.issym() or member.islnk())
    # tarfile takes a missing or broken header for the end of the archive, and says nothing.
    if headers.last_read != _END_MARKER:
        raise damaged(archive, "a header or the end marker is missing")
    _require_only_padding(stream, archive)


def _next_member(tar: tarfile.TarFile, headers: _Headers, archive: str) -> tarfile.TarInfo | None:
    headers.allowance = MAX_HEADER_BYTES
    with reporting_damage(archive):
        member = tar.next()
    headers.allowance = None
    # Before Python 3.13, tarfile cannot be told to forget what it has passed.
    tar.members.clear()  # type: ignore[attr-defined]
    tar.pax_headers = {}
    return member


def _require_only_padding(stream: IO[bytes], archive: str) -> None:
    """Reading to the very end is also what makes gzip, bzip2 and xz verify their checksums."""
    padding = 0
    with reporting_damage(archive):
        while block := stream.read(tarfile.RECORDSIZE):
            padding += len(block)
            if block.strip(b"\0") or padding > MAX_PADDING_BYTES:
                raise damaged(archive, "it goes on after its end marker, as tars joined with `cat` do")
