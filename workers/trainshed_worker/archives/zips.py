"""Reads a zip. Its directory tells every size ahead, so one past the limits is refused unread."""

import re
import stat
import zipfile
from collections.abc import Iterator
from typing import IO

from trainshed_worker.archives.entries import (
    Entry,
    Intake,
    bad_archive,
    content_of,
    damaged,
    not_a_file,
    reporting_damage,
)
from trainshed_worker.archives.messages import quoted
from trainshed_worker.archives.zip_format import END_MAGIC, FILE_MAGIC, Record, Zip

MAGIC = (FILE_MAGIC, END_MAGIC)
_OTHER_METHODS = {9: "Deflate64", 12: "bzip2", 14: "LZMA", 93: "Zstandard"}
_REMEDY = "if they look wrong, set the dataset's name_encoding, such as gbk, or upload a tar instead"

# Entries that give away a Keras, Office, Java or wheel file.
_DOCUMENT_PART = re.compile(
    rb"model\.weights\.h5|\[Content_Types\]\.xml|META-INF/MANIFEST\.MF|[^/]+\.dist-info/WHEEL"
)
_PYTORCH_PARTS = {b"data.pkl", b"version"}


def open_zip(file: IO[bytes], archive: str, intake: Intake) -> Zip:
    with reporting_damage(archive):
        opened = Zip(file)
    intake.require_room(archive, entries=opened.stated_count)
    return opened


def is_one_document(opened: Zip, archive: str) -> bool:
    """Whether this is a format that is a zip only on the inside, such as NumPy's `.npz`."""
    is_npz, pytorch_parts = opened.stated_count > 0, set()
    for record in _records(opened, archive):
        if _DOCUMENT_PART.fullmatch(record.name):
            return True
        is_npz = is_npz and record.name.endswith(b".npy") and b"/" not in record.name
        pytorch_parts |= {record.name.partition(b"/")[2]} & _PYTORCH_PARTS
    return is_npz or pytorch_parts == _PYTORCH_PARTS


def read_zip(opened: Zip, archive: str, intake: Intake) -> Iterator[Entry]:
    _require_room(opened, archive, intake)
    has_code_page = not all(_is_utf8(record.name) for record in _records(opened, archive))
    for record in _records(opened, archive):
        name, place = _name_of(record, archive, intake, has_code_page)
        folder = name.endswith("/") or (stat.S_ISDIR(record.mode) and not record.size)
        path = intake.admit(name, place, size=record.size, folder=folder)
        if path is None:
            continue
        if folder:
            yield Entry(path, place, None)
            continue
        _require_readable(record, place)
        with reporting_damage(place):
            content = opened.open(record)
        with content:
            yield Entry(path, place, content_of(content, place), executable=bool(record.mode & 0o100))


def _records(opened: Zip, archive: str) -> Iterator[Record]:
    with reporting_damage(archive):
        yield from opened.records()


def _require_room(opened: Zip, archive: str, intake: Intake) -> None:
    size = packed_size = 0
    for count, record in enumerate(_records(opened, archive), 1):
        size, packed_size = size + record.size, packed_size + record.packed_size
        intake.require_room(archive, entries=count, size=size)
        # Entries that share their bytes would have a small file read over and over.
        if packed_size > opened.content_bytes:
            raise damaged(archive, "its files overlap")


def _is_utf8(name: bytes) -> bool:
    return name.decode(errors="ignore").encode() == name


def _name_of(record: Record, archive: str, intake: Intake, has_code_page: bool) -> tuple[str, str]:
    """The name, and how a message names it.

    The format has a flag for UTF-8, and code page 437 without it. But macOS and `zip` omit the flag, and
    Windows writes whichever code page it runs in, whose bytes now and then pass for UTF-8.
    """
    is_unmarked = not (record.is_marked_utf8 or record.name.isascii())
    stated = intake.name_encoding if is_unmarked else None
    encoding = stated or ("utf-8" if _is_utf8(record.name) else "cp437")
    try:
        # Windows PowerShell writes backslashes, though the format forbids them.
        name = record.name.decode(encoding).replace("\\", "/")
    except UnicodeError:
        raise bad_archive(
            f"The name {quoted(record.name.decode(errors='replace'))} in {archive} is not {encoding}. "
            "Set name_encoding to the code page of the computer that packed it."
        ) from None
    place = f"{quoted(name)} in {archive}"
    if stated:
        return name, place
    if encoding == "cp437":
        intake.warnings.add(f"Names that are not UTF-8 were read as code page 437; {_REMEDY}", place)
    elif is_unmarked and (has_code_page or record.is_from_windows):
        intake.warnings.add(f"Names that may be in a code page were read as UTF-8; {_REMEDY}", place)
    else:
        return name, place
    return name, f"{place} (a name that may need name_encoding)"


def _require_readable(record: Record, place: str) -> None:
    was_piped_in = stat.S_ISFIFO(record.mode) and record.size > 0  # as by `COMMAND | zip out.zip -`
    if stat.S_IFMT(record.mode) not in (0, stat.S_IFREG) and not was_piped_in:
        raise not_a_file(place, link=stat.S_ISLNK(record.mode))
    if record.encrypted:
        raise bad_archive(f"{place} is encrypted. Pack it without a password.")
    # zipfile also knows bzip2 and LZMA, but puts no bound on how much of them it inflates at once.
    if record.method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        method = _OTHER_METHODS.get(record.method, f"method {record.method}")
        raise bad_archive(f"{place} is compressed with {method}. Use zip's usual Deflate, or upload a tar.")
