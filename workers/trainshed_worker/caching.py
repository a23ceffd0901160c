"""Directories that the jobs on one machine share."""

from collections.abc import Callable
from pathlib import Path

from trainshed.runtimes.cache import ensure_built
from trainshed_worker.context import RankContext


def use(context: RankContext, directory: Path, build: Callable[[Path], object]) -> Path:
    """Return `directory`, built if need be. It stays in place until this rank ends."""
    return ensure_built(directory, build, context.control.check)
