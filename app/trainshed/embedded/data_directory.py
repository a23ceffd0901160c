"""The data directory: private, and served by one stack at a time."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainshed.domain.errors import TrainshedError
from trainshed.runtimes.cache import try_lock

_LOCK = "server.lock"
_PRIVATE = 0o700


class InUse(TrainshedError):
    pass


@contextmanager
def claim(directory: Path) -> Iterator[None]:
    try:
        _make_private(directory)
        lock = (directory / _LOCK).open("w")
    except OSError as error:
        raise TrainshedError(
            f"Cannot use {directory} as the data directory: {error.strerror}. "
            "Choose another with --data-dir or TRAINSHED_HOME."
        ) from error
    with lock:
        if not try_lock(lock.fileno()):
            raise InUse(
                f"Trainshed is already running on {directory}. Stop it, or choose another --data-dir."
            )
        yield


def secret_key(directory: Path) -> str:
    """Made once and kept beside the database, so that a dump of that gives nothing away."""
    path = directory / "secret-key"
    if not path.exists():
        draft = path.with_suffix(".tmp")
        draft.touch(mode=0o600)
        with draft.open("w") as file:
            print(secrets.token_hex(32), file=file, flush=True)
            os.fsync(file)
        draft.rename(path)
    return path.read_text().strip()


def _make_private(directory: Path) -> None:
    directory.mkdir(mode=_PRIVATE, parents=True, exist_ok=True)
    if stat.S_IMODE(directory.stat().st_mode) == _PRIVATE:
        return
    # A slip such as `--data-dir /tmp` must not lock everyone else out of that directory.
    if any(directory.iterdir()) and not (directory / _LOCK).exists():
        raise TrainshedError(
            f"The data directory must be private, and {directory} holds other files that others may need. "
            "Choose a new or empty directory, or run `chmod 700` on this one."
        )
    directory.chmod(_PRIVATE)
