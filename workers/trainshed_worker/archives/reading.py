"""Decides what a datafile is. Its name says whether to unpack it, and its bytes say how."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
from collections.abc import Callable, Iterator
from typing import IO, Any

from trainshed.domain.errors import JobFailure
from trainshed_worker.archives import tars, zips
from trainshed_worker.archives.entries import (
    Entry,
    Intake,
    bad_archive,
    content_of,
    reporting_damage,
    safe_path,
)
from trainshed_worker.archives.messages import quoted

_DECOMPRESSORS: dict[re.Pattern[bytes], Callable[[IO[bytes]], Any]] = {
    re.compile(rb"\x1f\x8b\x08"): gzip.open,
    re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"): bz2.open,
    re.compile(rb"\xfd7zXZ\x00"): lzma.open,
}
_TAR_EXTENSIONS = {"tar", "tgz", "tbz", "tbz2", "txz"}
_ARCHIVE_EXTENSIONS = {"zip", "gz", "bz2", "xz", *_TAR_EXTENSIONS}
# PyTorch's users give these to checkpoints that are no tars.
_CHECKPOINT_EXTENSIONS = {"pt.tar", "pth.tar", "ckpt.tar"}
_UNSUPPORTED_EXTENSIONS = {"7z", "rar", "zst", "tzst", "lz4"}
_DOCUMENT_EXTENSIONS = {
    *("npz", "pt", "pth", "pt2", "ckpt", "keras", "nemo", "skops", "joblib", "pkl", "rds", "rdata"),
    *("xlsx", "docx", "pptx", "ods", "odt", "epub", "numbers", "whl", "egg", "jar", "pyz"),
}
# The `.2` of `digits-v1.2`, or of a second download, is no extension.
_EXTENSION = re.compile(r".\.((?:pth?|ckpt)\.tar|7z|[a-z][a-z0-9_]*)\Z")


def read_entries(
    file: io.BufferedReader, name: str, intake: Intake, *, whatever_its_name: bool = False
) -> Iterator[Entry]:
    """The entries of an archive, or else the datafile as its own only entry.

    `whatever_its_name` is for callers with no use for a packed file: only known document formats stay whole.
    """
    datafile = quoted(name)
    extension = _extension_of(name)
    head = file.read(tarfile.BLOCKSIZE)
    file.seek(0)
    is_tar, is_zip = tars.starts_a_tar(head), head.startswith(zips.MAGIC)
    decompress = next((opener for magic, opener in _DECOMPRESSORS.items() if magic.match(head)), None)
    if is_tar and extension in _CHECKPOINT_EXTENSIONS:
        extension = "tar"

    if extension in _DOCUMENT_EXTENSIONS | _CHECKPOINT_EXTENSIONS:
        yield _lone_file(file, name, datafile, intake)
    elif not (is_tar or is_zip or decompress):
        if extension in _ARCHIVE_EXTENSIONS:
            raise _no_archive(datafile, head)
        if extension in _UNSUPPORTED_EXTENSIONS:
            intake.warnings.add("Left packed, because only zip, tar, gzip, bzip2 and xz are read", datafile)
        yield _lone_file(file, name, datafile, intake)
    elif extension and extension not in _ARCHIVE_EXTENSIONS and not whatever_its_name:
        intake.warnings.add("Left packed, because the name does not end in .zip, .tar or .gz", datafile)
        yield _lone_file(file, name, datafile, intake)
    elif is_tar:
        yield from tars.read_tar(file, datafile, intake)
    elif decompress:
        with decompress(file) as stream:
            inner_name = name.rpartition(".")[0] if extension in _ARCHIVE_EXTENSIONS else name
            yield from _read_decompressed(stream, name, inner_name, intake)
    else:
        opened = zips.open_zip(file, datafile, intake)
        if extension or not zips.is_one_document(opened, datafile):
            yield from zips.read_zip(opened, datafile, intake)
            return
        intake.warnings.add(
            "Kept as one file, because it looks like an .npz, .pt or similar; to unpack it, name it NAME.zip",
            datafile,
        )
        file.seek(0)
        yield _lone_file(file, name, datafile, intake)


def _extension_of(name: str) -> str | None:
    return match[1] if (match := _EXTENSION.search(name.lower())) else None


def _read_decompressed(stream: IO[bytes], name: str, inner_name: str, intake: Intake) -> Iterator[Entry]:
    datafile = quoted(name)
    with reporting_damage(datafile):
        head = stream.read(tarfile.BLOCKSIZE)
        stream.seek(0)
    if tars.starts_a_tar(head):
        yield from tars.read_tar(stream, datafile, intake)
    elif _extension_of(name) in _TAR_EXTENSIONS or _extension_of(inner_name) == "tar":
        raise _no_archive(datafile, head)
    else:
        yield _lone_file(stream, inner_name, datafile, intake)


def _lone_file(stream: IO[bytes], name: str, datafile: str, intake: Intake) -> Entry:
    intake.charge(datafile, entries=1)
    content = content_of(stream, datafile, charged_to=intake)
    return Entry(safe_path(name, datafile), datafile, content, in_archive=False)


def _no_archive(datafile: str, head: bytes) -> JobFailure:
    found = f"it starts with {head[:24]!r}" if head.strip(b"\0") else "it is empty"
    return bad_archive(
        f"{datafile} is named like an archive, but is none or is corrupt: {found}. "
        "Upload it again, or under another name."
    )
