"""Restores a job's checkpoint, and saves it again whenever it changes."""

import os
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from trainshed.services import artifacts
from trainshed.services.backend import Backend
from trainshed.services.blobs import Blob
from trainshed_worker import job_files, transfer
from trainshed_worker.control import Control
from trainshed_worker.job_files import Fingerprint, JobFile
from trainshed_worker.workspace import Workspace

LOOK_EVERY_SECONDS = 1
QUIET_SECONDS = 0.5
"""A file must go unchanged this long to count as written."""


class Checkpoints:
    def __init__(self, backend: Backend, control: Control, workspace: Workspace) -> None:
        self._backend, self._control, self._workspace = backend, control, workspace
        self._folder = workspace.paths().checkpoint
        self._saved: dict[str, JobFile] = {}
        self.select: Callable[[Sequence[str]], Sequence[str]] = list
        self.stored: dict[Fingerprint, Blob] = {}
        """The saved files, which need no second upload as part of a later checkpoint or of the model."""

    def restore(self, files: Mapping[str, Blob]) -> None:
        for name, blob in files.items():
            path = transfer.download(self._backend, self._control, blob, self._folder / name)
            self._saved[name] = JobFile(path, Fingerprint.of(path.stat()))
            self.stored[self._saved[name].fingerprint] = blob

    def current(self) -> dict[str, JobFile]:
        """The files worth saving now, or none if they are saved already."""
        files = job_files.list_folder(self._workspace.job, self._folder).files
        finished = sorted(
            name for name in files if not any(part.endswith(".tmp") for part in name.split("/"))
        )
        chosen = {name: files[name] for name in self.select(finished)}
        return {} if chosen == self._saved else chosen

    def save_while_running(self) -> None:
        """Publish the folder as it was at one instant, unless a file is written to while it is copied."""
        private = self._workspace.private
        try:
            if not (files := self.current()):
                return
            with tempfile.TemporaryDirectory(dir=private) as snapshot:
                # Hard links keep these files, however soon the program renames new ones over them.
                links = {
                    name: _link(file, Path(snapshot, str(index)))
                    for index, (name, file) in enumerate(files.items())
                }
                if self.current() != files:
                    return
                time.sleep(QUIET_SECONDS)
                if not _unchanged(links):
                    return
                uploaded = transfer.upload(self._backend, self._control, private, links, dict(self.stored))
                if not _unchanged(links):
                    return
        except FileNotFoundError:
            return  # the program is in the middle of replacing it
        artifacts.save_checkpoint(self._backend, self._control.claim, uploaded)
        self._saved = files
        self.stored = {files[name].fingerprint: blob for name, blob in uploaded.items()}


def _link(file: JobFile, target: Path) -> JobFile:
    os.link(file.path, target, follow_symlinks=False)
    return JobFile(target, file.fingerprint)


def _unchanged(files: Mapping[str, JobFile]) -> bool:
    return all(Fingerprint.of(file.path.lstat()) == file.fingerprint for file in files.values())
