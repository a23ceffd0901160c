"""Restores a job's checkpoint, and stores it again whenever the program has finished a save."""

import math
import re
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from trainshed.domain.blobs import Blob
from trainshed.domain.checkpoints import Checkpoint, step_folder, step_folders
from trainshed.domain.errors import BlobGone, JobFailure
from trainshed_worker.context import RankContext
from trainshed_worker.link import transfer
from trainshed_worker.link.rank_state import Stopped
from trainshed_worker.machine import disks, job_files
from trainshed_worker.machine.job_files import Fingerprint, JobFile
from trainshed_worker.running import checkpoint_folder, writers
from trainshed_worker.running.checkpoint_folder import Select, Snapshot

LOOK_EVERY_SECONDS = 1
QUIET_SECONDS = 0.5
"""A file must go unchanged this long to count as written."""
_SHARE_OF_A_CPU = 0.01
"""What looking at a folder may cost. A large one is looked at less often."""
_LONGEST_PAUSE_SECONDS = 30
_LOGS_EVERY_SECONDS, _LOG_BYTES_A_SECOND = 10, 100_000
"""How often logs are stored when nothing else has changed. Each time, all of a log is sent."""
_MISSES_BEFORE_WARNING = 5
_LOOKS_BEFORE_A_LOG_IS_NAMED = 3
_LONGEST_SAVE_SECONDS = 600
_FRAMEWORKS_LOG = re.compile(r"tfevents|/metrics\.csv$")
"""Frameworks put these beside their checkpoints unasked, so a warning would be of no use."""
_TRIES_FOR_A_PAUSE = 4


class _Outdated(Exception):
    """The program has ended, and its last checkpoint does not have the file that is being uploaded."""


class Checkpoints:
    def __init__(self, context: RankContext, require_wanted: Callable[[], None] = lambda: None) -> None:
        """`require_wanted` is called all through an upload, and may raise Stopped to end it."""
        self._control, self._workspace = context.control, context.workspace
        self._warnings, self._require_wanted = _Warnings(context), require_wanted
        self._folder = context.workspace.paths().checkpoint
        self._writers = writers.Writers(context.workspace.job)
        self._saved = self._seen = Snapshot()
        self._published = Checkpoint()
        self._next_look = self._published_at = self._alive_at = -math.inf
        self._misses = self._tries = 0
        self._blocked_since: float | None = None
        self._ended = threading.Event()
        self._last_files: Collection[Fingerprint] | None = None
        self.select: Select = list
        self.stored = transfer.Stored()

    def restore(self, checkpoint: Checkpoint) -> None:
        if not checkpoint.files:
            return
        checkpoint_folder.restore(self._folder, checkpoint, partial(transfer.download, self._control))
        self._saved, self._published = self._look(), checkpoint
        for name, file in self._saved.files.items():
            if name in checkpoint.files:
                self.stored.blobs[file.fingerprint] = checkpoint.files[name]
                self.stored.vouch_for(file)

    def note_alive(self) -> None:
        """Call this often while the program runs."""
        self._alive_at = time.monotonic()

    def note_end(self, is_whole: bool) -> None:
        """An upload that is under way goes on, unless what the program left makes it pointless."""
        self._ended.set()
        if is_whole:
            with suppress(OSError, JobFailure):  # `save_the_last` meets it again
                if files := self._look().files:
                    self._last_files = {file.fingerprint for file in files.values()}

    def is_being_written(self) -> bool:
        with suppress(OSError, JobFailure):
            files = {
                name: file for name, file in self._look().files.items() if not self._writers.is_log(name)
            }
            # A time far ahead is from before the clock was set back.
            now, lately = time.time_ns(), QUIET_SECONDS * 1e9
            if any(abs(now - file.fingerprint.modified_ns) < lately for file in files.values()):
                return True
            return bool(files) and self._writers.unfinished(writers.open_for_writing(files)) is not None
        return True

    def save_while_running(self) -> None:
        if time.monotonic() < self._next_look:
            return
        # A file that is not found is one that the program is in the middle of replacing.
        with suppress(FileNotFoundError, _Outdated, Stopped):
            began = time.thread_time()
            found = self._look()
            changed = found.differences(self._saved)
            pause = min((time.thread_time() - began) / _SHARE_OF_A_CPU, _LONGEST_PAUSE_SECONDS)
            self._next_look = time.monotonic() + pause
            # On a full disk, a file that has stopped changing may be only half of one.
            if found.files and changed and not disks.is_full(self._workspace.job):
                try:
                    self._consider(found, changed)
                finally:
                    self._forget_all_but([*found.files.values(), *self._saved.files.values()])

    def save_the_last(self) -> None:
        """For a program that has ended without being cut short."""
        found = self._look()
        if not found.files:
            return

        def store() -> None:
            blobs = self._upload(self._workspace.job, found.files)
            self._publish(found, blobs, filter(self._writers.is_log, found.files))

        try:
            store()
        except BlobGone:
            self.stored.clear()
            store()

    def note_fault(self, error: Exception) -> None:
        """For whatever `save_while_running` raised."""
        if isinstance(error, BlobGone):
            self.stored.clear()
        self._warnings.not_saved(str(error))

    def _look(self) -> Snapshot:
        return checkpoint_folder.look(self._workspace.job, self._folder, self.select)

    def _consider(self, found: Snapshot, changed: Collection[str]) -> None:
        before, self._seen = self._seen, found
        held = self._writers.follow(found.files, changed)
        logs = set(filter(self._writers.is_log, found.files))
        self._warnings.note_growing(logs & found.differences(before))
        if logs.issuperset(changed):
            size = sum(found.files[name].fingerprint.size for name in changed)
            if time.monotonic() - self._published_at < max(_LOGS_EVERY_SECONDS, size / _LOG_BYTES_A_SECOND):
                return
        if name := self._writers.unfinished(held):
            obstacle = f"checkpoint/{name} stays open for writing."
        elif name := self._store(found, logs, held):
            obstacle = f"checkpoint/{name} keeps changing. Write such files to the output folder."
        else:
            self._misses, self._tries, self._blocked_since = 0, 0, None
            return
        # A large save takes its time, and is no obstacle while it gets on.
        self._blocked_since = self._blocked_since or time.monotonic()
        is_in_time = time.monotonic() - self._blocked_since < _LONGEST_SAVE_SECONDS
        gets_on = _size(found) - _size(before) >= writers.HARDLY_BYTES
        self._misses = 0 if gets_on and is_in_time else self._misses + 1
        if self._misses >= _MISSES_BEFORE_WARNING:
            self._warnings.not_saved(obstacle)

    def _store(self, found: Snapshot, logs: set[str], held: Collection[str]) -> str | None:
        """Publish the folder as it was at one instant, or name a file that was written to meanwhile."""
        boundary, private = self._workspace.job, self._workspace.private
        fresh = {name: file for name, file in found.files.items() if not self.stored.is_sure_of(file)}
        with tempfile.TemporaryDirectory(dir=private) as folder:
            # Hard links keep these files, however soon the program renames new ones over them.
            pinned = {
                name: job_files.link(boundary, file, Path(folder, str(index)))
                for index, (name, file) in enumerate(fresh.items())
            }
            steady = {name: file for name, file in pinned.items() if name not in logs}
            if changed := min(self._look().differences(found) - logs, default=None):
                return changed
            if not self._outlives_a_pause():
                return None
            if changed := _first_changed(steady) or self._rest_of_the_save(found, logs):
                return changed
            blobs = self._upload(private, {**found.files, **pinned})
            if changed := _first_changed(steady):
                return changed
        for name in pinned.keys() - held:
            # Linking has changed its ctime.
            if (file := job_files.find(boundary, found.files[name].path)) == found.files[name]:
                self.stored.vouch_for(file)
        self._publish(found, blobs, logs)
        return None

    def _outlives_a_pause(self) -> bool:
        """The files of a program that was killed are closed and quiet too."""
        until = time.monotonic() + QUIET_SECONDS
        while self._alive_at < until:
            if self._ended.wait(QUIET_SECONDS / 10):
                return False
        return True

    def _rest_of_the_save(self, found: Snapshot, logs: set[str]) -> str | None:
        """A name that has changed since `found`, and suggests that it caught a save between two files."""
        later = {name for name in self._look().differences(found) - logs if not self._writers.is_log(name)}
        added, begun = later - found.files.keys(), step_folders(found.files)
        if within := {name for name in added if step_folder(name) in begun}:
            return min(within)
        # A program that saves without a pause leaves no better moment.
        self._tries += 1
        patience = _TRIES_FOR_A_PAUSE if later == added else 1
        return min(later, default=None) if self._tries <= patience else None

    def _upload(self, boundary: Path, files: Mapping[str, JobFile]) -> dict[str, Blob]:
        def check(file: JobFile) -> None:
            self._require_wanted()
            if boundary == self._workspace.private and self._is_outdated(file):
                raise _Outdated

        return transfer.upload(self._control, boundary, files, self.stored, check)

    def _is_outdated(self, file: JobFile) -> bool:
        return self._last_files is not None and file.fingerprint not in self._last_files

    def _publish(self, found: Snapshot, blobs: Mapping[str, Blob], logs: Iterable[str]) -> None:
        checkpoint = found.stored_as(blobs, logs)
        if found != self._saved or checkpoint.files != self._published.files:
            self._control.plane.checkpoint(self._control.claim, checkpoint, ())
        self._saved, self._published, self._published_at = found, checkpoint, time.monotonic()
        self._warnings.saved(found.warnings)

    def _forget_all_but(self, files: Collection[JobFile]) -> None:
        """Or the copies that were never published would pile up for as long as the job runs."""
        if unused := self.stored.forget_all_but(files):
            self._control.plane.checkpoint(self._control.claim, None, [blob.key for blob in unused])


class _Warnings:
    """What the job's owner hears of its checkpoints. A warning stays, even if a later save goes well."""

    def __init__(self, context: RankContext) -> None:
        self._reporter = context.reporter
        self._failure = self._outcome = self._growth = ""
        self._skipped: Collection[str] = ()
        self._looks: dict[str, int] = {}

    def not_saved(self, cause: str) -> None:
        self._failure, self._outcome = f"A checkpoint could not be saved: {cause}", ""
        self._show()

    def saved(self, skipped: Collection[str]) -> None:
        self._outcome, self._skipped = self._failure and " A later one was saved.", skipped
        self._show()

    def note_growing(self, logs: Collection[str]) -> None:
        self._looks = {
            name: self._looks.get(name, 0) + 1 for name in logs if not _FRAMEWORKS_LOG.search(name)
        }
        for name, looks in self._looks.items():
            if looks >= _LOOKS_BEFORE_A_LOG_IS_NAMED and not self._growth:
                self._growth = (
                    f"checkpoint/{name} keeps changing, so it is not being saved whole: each checkpoint has "
                    "it as far as it had got. Write such files to the output folder."
                )
                self._show()

    def _show(self) -> None:
        texts = (self._failure + self._outcome, self._growth, *self._skipped)
        self._reporter.checkpoint_warnings = tuple(filter(None, texts))


def _size(snapshot: Snapshot) -> int:
    return sum(file.fingerprint.size for file in snapshot.files.values())


def _first_changed(files: Mapping[str, JobFile]) -> str | None:
    return next(
        (name for name, file in files.items() if Fingerprint.of(file.path.lstat()) != file.fingerprint), None
    )
