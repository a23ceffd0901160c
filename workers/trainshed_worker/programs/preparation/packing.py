"""Writes a split's tar. Its bytes depend on the files' names, contents and executable bits alone."""

import tarfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class Member(NamedTuple):
    path: str
    chunks: Iterable[bytes]
    executable: bool = False


def write_tar(target: Path, members: Iterable[Member]) -> None:
    """TarFile would need each size ahead and remember every member, so only its headers are used."""
    with target.open("wb") as tar:
        for member in members:
            header_start = tar.tell()
            content_start = header_start + tar.write(_header(member, size=0))
            tar.writelines(member.chunks)
            size = tar.tell() - content_start
            tar.write(bytes(-size % tarfile.BLOCKSIZE))
            end = tar.tell()
            tar.seek(header_start)
            tar.write(_header(member, size))
            tar.seek(end)
        tar.write(bytes(2 * tarfile.BLOCKSIZE))


def _header(member: Member, size: int) -> bytes:
    info = tarfile.TarInfo(member.path)
    info.size, info.mode = size, 0o755 if member.executable else 0o644
    # Unlike a pax header, a GNU one has the same length for every size.
    return info.tobuf(tarfile.GNU_FORMAT, "utf-8")
