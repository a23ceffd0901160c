"""Finds and opens the files that a job wrote, without ever being led outside its directory."""

import os
import re
import stat
from dataclasses import dataclass, field
from io import BufferedReader
from pathlib import Path

from trainshed.domain.errors import JobFailure

MAX_FILES = 100_000
MAX_PATH_BYTES = 1024
_MAX_SKIPPED = 10


@dataclass(frozen=True)
class Fingerprint:
    """Differs once a file has changed, unless that was through mmap or its time was set back."""

    inode: int
    size: int
    modified_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Fingerprint":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


@dataclass(frozen=True)
class JobFile:
    path: Path
    """With every link resolved."""
    fingerprint: Fingerprint


@dataclass
class Listing:
    files: dict[str, JobFile] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def open_inside(boundary: Path, path: Path) -> BufferedReader:
    """Follows no link on the way down, so a running job cannot swap one in after `path` was checked."""
    descriptor = os.open(boundary, os.O_RDONLY)
    for part in path.relative_to(boundary).parts:
        try:
            # Without O_NONBLOCK, opening a named pipe would wait for ever.
            deeper = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
        finally:
            os.close(descriptor)
        descriptor = deeper
    try:
        return os.fdopen(os.dup(descriptor), "rb")
    finally:
        os.close(descriptor)


def find(boundary: Path, path: Path) -> JobFile | None:
    """The regular file at `path`. A link counts if it leads to one inside `boundary`."""
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(boundary) or not real.is_file():
        return None
    with open_inside(boundary, real) as file:
        status = os.fstat(file.fileno())
    return JobFile(real, Fingerprint.of(status)) if stat.S_ISREG(status.st_mode) else None


def _spelled(path: Path) -> str:
    """A name that JSON and a URL's path can hold. Other bytes are spelled out, as in `\\x0a`."""
    name = os.fsencode(path).decode(errors="backslashreplace")
    return re.sub(r"[\x00-\x1f\x7f]", lambda found: f"\\x{ord(found[0]):02x}", name)


def list_folder(boundary: Path, folder: Path) -> Listing:
    listing = Listing()
    top = Path(os.path.realpath(folder))
    if not top.is_relative_to(boundary):
        listing.warnings.append(f"Skipped {folder.name}/, which is a link out of the job's directory.")
        return listing
    folders = [top] if top.is_dir() else []
    while folders:
        for path in folders.pop().iterdir():
            name = _spelled(path.relative_to(top))
            if len(name.encode()) > MAX_PATH_BYTES or len(listing.files) == MAX_FILES:
                raise JobFailure(
                    "too_many_files",
                    f"{folder.name}/ may hold {MAX_FILES} files, with paths of up to {MAX_PATH_BYTES} bytes. "
                    "Pack them into an archive.",
                )
            if not path.is_symlink() and path.is_dir():
                folders.append(path)
            elif file := find(boundary, path):
                listing.files[name] = file
            elif len(listing.warnings) < _MAX_SKIPPED:
                listing.warnings.append(
                    f"Skipped {folder.name}/{name}: only files, and links to the job's own files, are kept."
                )
    return listing
