"""Restores a job's checkpoint, and saves it again whenever it changes."""

import os
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from trainshed.domain.blobs import Blob
from trainshed.domain.errors import BlobGone, JobFailure
from trainshed_worker.context import RankContext
from trainshed_worker.link import transfer
from trainshed_worker.machine import disks, job_files
from trainshed_worker.machine.job_files import Fingerprint, JobFile

LOOK_EVERY_SECONDS = 1
QUIET_SECONDS = 0.5
"""A file must go unchanged this long to count as written."""
_MISSES_BEFORE_WARNING = 3


class Checkpoints:
    def __init__(self, context: RankContext) -> None:
        self._control, self._workspace = context.control, context.workspace
        self._reporter = context.reporter
        self._folder = context.workspace.paths().checkpoint
        self._saved: dict[str, JobFile] = {}
        self._misses = 0
        self.select: Callable[[Sequence[str]], Sequence[str]] = list
        self.stored: dict[Fingerprint, Blob] = {}
        """Files that need no second upload as part of a later checkpoint or of the model."""

    def restore(self, files: Mapping[str, Blob]) -> None:
        for name, blob in files.items():
            path = transfer.download(self._control, blob, self._folder / name)
            self._saved[name] = JobFile(path, Fingerprint.of(path.stat()))
            self.stored[self._saved[name].fingerprint] = blob

    def current(self) -> dict[str, JobFile]:
        """The files worth saving now."""
        files = job_files.list_folder(self._workspace.job, self._folder).files
        finished = sorted(
            name for name in files if not any(part.endswith(".tmp") for part in name.split("/"))
        )
        return {name: files[name] for name in self.select(finished)}

    def is_being_written(self) -> bool:
        with suppress(OSError, JobFailure):
            # A time far ahead is from before the clock was set back.
            now, lately = time.time_ns(), QUIET_SECONDS * 1e9
            return any(abs(now - file.fingerprint.modified_ns) < lately for file in self.current().values())
        return True

    def save_while_running(self) -> None:
        with suppress(FileNotFoundError):  # the program is in the middle of replacing it
            files = self.current()
            # On a full disk, a file that has stopped changing may be only half of one.
            if not files or files == self._saved or disks.is_full(self._workspace.job):
                return
            try:
                self._note_miss(self._publish(files))
            finally:
                self._forget_all_but([*files.values(), *self._saved.values()])

    def _publish(self, files: dict[str, JobFile]) -> str | None:
        """Publish the folder as it was at one instant, or name a file that was written to meanwhile."""
        private = self._workspace.private
        with tempfile.TemporaryDirectory(dir=private) as snapshot:
            # Hard links keep these files, however soon the program renames new ones over them.
            links = {
                name: _link(file, Path(snapshot, str(index)))
                for index, (name, file) in enumerate(files.items())
            }
            now = self.current()
            if changed := next((name for name in files | now if files.get(name) != now.get(name)), None):
                return changed
            time.sleep(QUIET_SECONDS)
            if changed := _first_changed(links):
                return changed
            uploaded = transfer.upload(self._control, private, links, self.stored)
            if changed := _first_changed(links):
                return changed
        self._control.plane.checkpoint(self._control.claim, uploaded, ())
        self._saved = files
        return None

    def note_fault(self, error: Exception) -> None:
        """For whatever `save_while_running` raised."""
        if isinstance(error, BlobGone):
            self.stored.clear()
        self._reporter.checkpoint_warning = f"The checkpoint could not be saved: {error}"

    def _note_miss(self, changed: str | None) -> None:
        self._misses = self._misses + 1 if changed else 0
        self._reporter.checkpoint_warning = (
            f"The checkpoint is not being saved, because checkpoint/{changed} keeps changing. "
            "Write such files to the output folder."
            if self._misses >= _MISSES_BEFORE_WARNING
            else None
        )

    def _forget_all_but(self, files: Sequence[JobFile]) -> None:
        """Or the copies that were never published would pile up for as long as the job runs."""
        if stale := self.stored.keys() - {file.fingerprint for file in files}:
            unused = [self.stored.pop(fingerprint).key for fingerprint in stale]
            self._control.plane.checkpoint(self._control.claim, None, unused)


def _link(file: JobFile, target: Path) -> JobFile:
    os.link(file.path, target, follow_symlinks=False)
    return JobFile(target, file.fingerprint)


def _first_changed(files: Mapping[str, JobFile]) -> str | None:
    return next(
        (name for name, file in files.items() if Fingerprint.of(file.path.lstat()) != file.fingerprint), None
    )
