"""Asks git which commit a piece of code is, for the manifest."""

import os
import subprocess
from collections.abc import Collection
from pathlib import Path

from pydantic import ValidationError

from trainshed.domain.git import GitState

_PATIENCE_SECONDS = 30


def state_of(path: Path, uploaded: Collection[str]) -> GitState | None:
    """`uploaded` names the files that are sent, from the folder. None for code that git knows nothing of."""
    folder, code = (path, ".") if path.is_dir() else (path.parent, path.name)

    def git(*arguments: str) -> str | None:
        argv = ["git", "--no-optional-locks", "--literal-pathspecs", "-C", str(folder), *arguments]
        try:
            ran = subprocess.run(argv, capture_output=True, check=True, timeout=_PATIENCE_SECONDS)
        except (OSError, subprocess.SubprocessError):
            return None
        return ran.stdout.decode(errors="replace").rstrip(os.linesep + "\0")

    tracked = git("ls-files", "-z", "--", code)
    if not tracked or not (commit := git("rev-parse", "--verify", "HEAD")):
        return None
    branch = git("symbolic-ref", "--short", "HEAD")
    followed = git("config", f"branch.{branch}.remote")
    remotes = (
        git("config", f"remote.{name}.url") for name in (followed, "origin", *(git("remote") or "").split())
    )
    # A new file counts only if it is sent, which the results of an earlier run are not.
    new = (git("ls-files", "-z", "--others", "--exclude-standard", "--", code) or "").split("\0")
    is_edited = git("status", "--porcelain", "--untracked-files=no", "--", code) != ""
    try:
        return GitState(
            commit=commit,
            branch=branch,
            remote=next(filter(None, remotes), None),
            dirty=is_edited or not set(new).isdisjoint(uploaded),
        )
    except ValidationError:  # a name that is too long to record is no reason not to train
        return None
