"""Reads a zip. Its directory tells every size ahead, so one past the limits is refused unread."""

import io
import re
import stat
import zipfile
from collections.abc import Iterator
from typing import IO, cast

from trainshed_worker.archives.entries import (
    Entry,
    Intake,
    bad_archive,
    content_of,
    damaged,
    not_a_file,
    reporting_damage,
    too_large,
)
from trainshed_worker.archives.messages import quoted

MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
MAX_DIRECTORY_BYTES = 128 * 1024**2
_DIRECTORY_RECORD = b"PK\x01\x02"
_END_RECORD_SEARCH_BYTES = 128 * 1024
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_OTHER_METHODS = {9: "Deflate64", 12: "bzip2", 14: "LZMA", 93: "Zstandard"}

# Entries that give away a Keras, Office, Java or wheel file.
_DOCUMENT_PART = re.compile(
    r"model\.weights\.h5|\[Content_Types\]\.xml|META-INF/MANIFEST\.MF|[^/]+\.dist-info/WHEEL"
)


class _Directory:
    """The file as zipfile sees it, which reads the directory at one go and makes an object of each record."""

    def __init__(self, file: IO[bytes], archive: str, intake: Intake) -> None:
        self._file, self._archive, self._intake = file, archive, intake
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable
        self.parsed = False

    def read(self, size: int = -1) -> bytes:
        if self.parsed or size < _END_RECORD_SEARCH_BYTES:
            return self._file.read(size)
        if size > MAX_DIRECTORY_BYTES:
            raise too_large(
                f"{self._archive} has a list of files that is over {MAX_DIRECTORY_BYTES:,} bytes long. "
                "Upload a tar, or several smaller zips."
            )
        directory = self._file.read(size)
        self._intake.require_room(self._archive, entries=directory.count(_DIRECTORY_RECORD))
        return directory


def open_zip(file: io.BufferedReader, archive: str, intake: Intake) -> zipfile.ZipFile:
    directory = _Directory(file, archive, intake)
    with reporting_damage(archive):
        opened = zipfile.ZipFile(cast(IO[bytes], directory))
    directory.parsed = True
    return opened


def is_one_document(opened: zipfile.ZipFile) -> bool:
    """Whether this is a format that is a zip only on the inside, such as NumPy's `.npz`."""
    names = opened.namelist()
    is_npz = bool(names) and all(name.endswith(".npy") and "/" not in name for name in names)
    is_pytorch = {"data.pkl", "version"} <= {name.partition("/")[2] for name in names}
    return is_npz or is_pytorch or any(_DOCUMENT_PART.fullmatch(name) for name in names)


def read_zip(opened: zipfile.ZipFile, archive: str, intake: Intake) -> Iterator[Entry]:
    members = opened.infolist()
    intake.require_room(archive, entries=len(members), size=sum(member.file_size for member in members))
    for member in members:
        # After a corrupt length, zipfile takes the next records for this one's comment and says nothing.
        if _DIRECTORY_RECORD in member.comment:
            raise damaged(archive, "its list of files is garbled")
        # Windows PowerShell writes backslashes, though the format forbids them.
        name = _name_of(member, archive, intake).replace("\\", "/")
        place = f"{quoted(name)} in {archive}"
        mode = member.external_attr >> 16
        folder = name.endswith("/") or (stat.S_ISDIR(mode) and not member.file_size)
        path = intake.admit(name, place, size=member.file_size, folder=folder)
        if path is None:
            continue
        if folder:
            yield Entry(path, place, None)
            continue
        _require_readable(member, place, mode)
        with reporting_damage(place):
            content = opened.open(member)
        with content:
            yield Entry(path, place, content_of(content, place), executable=bool(mode & 0o100))


def _name_of(member: zipfile.ZipInfo, archive: str, intake: Intake) -> str:
    """Without its UTF-8 flag a name is meant to be code page 437, but macOS and `zip` omit the flag."""
    name = member.orig_filename
    if member.flag_bits & _UTF8_NAME:
        return name
    try:
        return name.encode("cp437").decode()
    except UnicodeDecodeError:
        intake.warnings.add(
            "Names that are not UTF-8 were read as code page 437; if they look wrong, upload a tar instead",
            f"{quoted(name)} in {archive}",
        )
        return name


def _require_readable(member: zipfile.ZipInfo, place: str, mode: int) -> None:
    if stat.S_IFMT(mode) not in (0, stat.S_IFREG):
        raise not_a_file(place, link=stat.S_ISLNK(mode))
    if member.flag_bits & _ENCRYPTED:
        raise bad_archive(f"{place} is encrypted. Pack it without a password.")
    # zipfile also knows bzip2 and LZMA, but puts no bound on how much of them it inflates at once.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        method = _OTHER_METHODS.get(member.compress_type, f"method {member.compress_type}")
        raise bad_archive(f"{place} is compressed with {method}. Use zip's usual Deflate, or upload a tar.")
