"""Tells, from outside, what a program is doing with the files of its checkpoint folder.

A file that is open for writing is a save under way, and must be waited for. A log never ends, and must not.
"""

import os
import re
import stat
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from trainshed_worker.machine.job_files import Fingerprint, JobFile, open_inside

KEPT_OPEN_SECONDS = 30
"""A file that stays open this long and hardly grows is no save, but a lock or a database, say."""
HARDLY_BYTES = 1024 * 1024
_LOG_NAME = re.compile(r"(\.(log|out|err|lock|wandb)|(?<![a-z])logs?\.txt|tfevents[^/]*)$")
_APPENDS_OF_A_LOG = 2
_TAIL_BYTES = 64


@dataclass(frozen=True)
class _Trail:
    """What earlier looks saw of a file."""

    fingerprint: Fingerprint
    tail: bytes
    appends: int = 0
    """How many times running it has gained lines of text and kept its old end."""


class Writers:
    def __init__(self, boundary: Path) -> None:
        self._boundary = boundary
        self._trails: dict[str, _Trail] = {}
        self._open_since: dict[str, tuple[float, Fingerprint]] = {}
        self._growing: set[str] = set()

    def is_log(self, name: str) -> bool:
        return name in self._growing or _LOG_NAME.search(name) is not None

    def follow(self, files: Mapping[str, JobFile], changed: Collection[str]) -> Collection[str]:
        """Call this at each look that finds a change. Returns the files that are open for writing."""
        held = open_for_writing(files)
        self._open_since = {name: self._opening(name, files[name].fingerprint) for name in held}
        self._trails = {
            name: self._advance(self._trails.get(name), file)
            for name, file in files.items()
            if name in changed or name in self._trails
        }
        # A model in text grows line by line too, but is written in one go, to a file not opened to append.
        self._growing = {
            name
            for name, trail in self._trails.items()
            if trail.appends >= _APPENDS_OF_A_LOG and (held.get(name, True) or self._is_kept_open(name))
        }
        return held

    def unfinished(self, held: Collection[str]) -> str | None:
        """One of these open files that a save is still writing."""
        return next((name for name in held if not (self.is_log(name) or self._is_kept_open(name))), None)

    def _is_kept_open(self, name: str) -> bool:
        opening = self._open_since.get(name)
        return opening is not None and time.monotonic() - opening[0] >= KEPT_OPEN_SECONDS

    def _opening(self, name: str, now: Fingerprint) -> tuple[float, Fingerprint]:
        since, then = self._open_since.get(name, (time.monotonic(), now))
        is_same = now.inode == then.inode and 0 <= now.size - then.size < HARDLY_BYTES
        return (since, then) if is_same or name in self._growing else (time.monotonic(), now)

    def _advance(self, trail: _Trail | None, file: JobFile) -> _Trail:
        now = file.fingerprint
        if trail is not None and trail.fingerprint == now:
            return trail
        with open_inside(self._boundary, file.path) as source:
            tail = os.pread(source.fileno(), min(now.size, _TAIL_BYTES), max(0, now.size - _TAIL_BYTES))
            fresh = _Trail(now, tail)
            if trail is None or trail.fingerprint.inode != now.inode or trail.fingerprint.size >= now.size:
                return fresh
            source.seek(trail.fingerprint.size - len(trail.tail))
            old_end, added = source.read(len(trail.tail)), source.read(4096)
        is_append = old_end == trail.tail and b"\n" in added and b"\0" not in added
        return replace(fresh, appends=trail.appends + 1) if is_append else fresh


def open_for_writing(files: Mapping[str, JobFile]) -> dict[str, bool]:
    """Those that any of this worker's programs has open to write, and whether it only appends."""
    names = {file.fingerprint.inode: name for name, file in files.items()}
    found = {}
    for process in psutil.Process().children(recursive=True):
        # It may end or close a file at any moment.
        with suppress(OSError), os.scandir(f"/proc/{process.pid}/fd") as descriptors:
            for descriptor in descriptors:
                with suppress(OSError):
                    # The link's own mode says how the file was opened. Its path may be a sandbox's.
                    if not descriptor.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                        continue
                    name = names.get((status := descriptor.stat()).st_ino)
                    if name is not None and os.path.samestat(status, files[name].path.lstat()):
                        found[name] = _appends(process.pid, descriptor.name)
    return found


def _appends(pid: int, descriptor: str) -> bool:
    words = Path(f"/proc/{pid}/fdinfo/{descriptor}").read_text().split()
    return bool(int(words[words.index("flags:") + 1], 8) & os.O_APPEND)
