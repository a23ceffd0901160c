"""Puts a datafile's contents in a folder."""

from collections.abc import Callable
from pathlib import Path

from trainshed_worker.archives.entries import Entry, Intake, Limits, collision
from trainshed_worker.archives.reading import read_entries

_PIECE_BYTES = 64 * 1024


def unpack(
    source: Path, name: str, destination: Path, limits: Limits, check: Callable[[], None] = lambda: None
) -> list[str]:
    """Unpack an archive, or copy any other file under `name`, and return the warnings.

    Nothing is overwritten. A JobFailure leaves behind what came before it, for the caller to remove.
    `check` is called often, and may raise to give up.
    """
    intake = Intake(limits)
    destination.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as file:
        for entry in read_entries(file, name, intake):
            try:
                _write(entry, destination / entry.path, check)
            except (FileExistsError, NotADirectoryError):
                raise collision(entry.place) from None
    return intake.warnings.as_list()


def _write(entry: Entry, target: Path, check: Callable[[], None]) -> None:
    check()
    if entry.content is None:
        target.mkdir(parents=True, exist_ok=True)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("xb") as file:
        while piece := entry.content.read(_PIECE_BYTES):
            check()
            file.write(piece)
    # A lone upload has no mode of its own, and may be the script to run.
    target.chmod(0o755 if entry.executable or not entry.in_archive else 0o644)
