"""Directories that are built once, by one process, and then shared."""

import fcntl
import logging
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

log = logging.getLogger(__name__)


def ensure_built(
    directory: Path, build: Callable[[Path], object], while_waiting: Callable[[], None] = lambda: None
) -> Path:
    """Return `directory`, after `build` has filled it unless an earlier call finished doing so.

    It is built in place, because environments record their own path. The marker lies beside it, out of
    reach of whatever `build` runs. `while_waiting` may raise, to give up on another's build.
    """
    complete = directory.with_name(f"{directory.name}.complete")
    if complete.exists() and directory.exists():
        return directory
    directory.parent.mkdir(parents=True, exist_ok=True)
    with directory.with_name(f"{directory.name}.lock").open("w") as lock:
        while not try_lock(lock.fileno()):
            while_waiting()
            time.sleep(0.05)
        if complete.exists() and directory.exists():
            return directory
        complete.unlink(missing_ok=True)
        remove_tree(directory)
        directory.mkdir()
        try:
            build(directory)
        except BaseException:
            remove_tree(directory)
            raise
        complete.touch()
    return directory


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def remove_tree(directory: Path) -> None:
    """Remove `directory` if it exists, whatever a program has left in it."""
    try:
        shutil.rmtree(directory)
    except (OSError, RecursionError):
        # shutil gives up on read-only folders, and on a thousand nested ones.
        if directory.exists():
            subprocess.run(["chmod", "-R", "u+rwX", directory], capture_output=True)
            if subprocess.run(["rm", "-rf", directory], capture_output=True).returncode:
                log.warning("%s could not be removed", directory)
