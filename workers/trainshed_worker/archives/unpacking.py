"""Puts a datafile's contents in a folder."""

import shutil
from pathlib import Path

from trainshed_worker.archives.entries import Entry, Intake, Limits, collision
from trainshed_worker.archives.reading import read_entries


def unpack(source: Path, name: str, destination: Path, limits: Limits) -> list[str]:
    """Unpack an archive, or copy any other file under `name`, and return the warnings.

    Nothing is overwritten. A JobFailure leaves behind what came before it, for the caller to remove.
    """
    intake = Intake(limits)
    destination.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as file:
        for entry in read_entries(file, name, intake):
            try:
                _write(entry, destination / entry.path)
            except (FileExistsError, NotADirectoryError):
                raise collision(entry.place) from None
    return intake.warnings.as_list()


def _write(entry: Entry, target: Path) -> None:
    if entry.content is None:
        target.mkdir(parents=True, exist_ok=True)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("xb") as file:
        shutil.copyfileobj(entry.content, file)
    target.chmod(0o755 if entry.executable else 0o644)
