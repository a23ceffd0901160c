"""Directories that the jobs on one machine share, and the limits on their size."""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trainshed.runtimes import cache
from trainshed.settings import GIB, Settings
from trainshed_worker.context import RankContext

log = logging.getLogger(__name__)

_SPARE_SHARE = 0.05
_MOST_SPARE_BYTES = 5 * GIB


def use(context: RankContext, directory: Path, build: Callable[[Path], object]) -> Path:
    """Return `directory`, built if need be. It stays in place until this rank ends."""
    settings, check = context.settings, context.control.check
    context.cleanup.callback(trim, settings)
    context.cleanup.enter_context(cache.in_use(directory, check))
    if not cache.is_built(directory):
        trim(settings)
        cache.ensure_built(directory, build, check)
        trim(settings)
    return directory


@contextmanager
def adding_to(context: RankContext, directory: Path) -> Iterator[Path]:
    """For a directory that grows with use, as a user's package and download caches do."""
    with cache.in_use(directory, context.control.check):
        cache.ensure_built(directory, lambda _: None, context.control.check)
        was_empty = _is_empty(directory)
        try:
            yield directory
        finally:
            is_unused = was_empty and _is_empty(directory)
            if not is_unused:
                with suppress(OSError):  # a full disk; the next use measures it
                    cache.record_size(directory)
                context.cleanup.callback(trim, context.settings)


def _is_empty(directory: Path) -> bool:
    with suppress(OSError):
        return not any(directory.iterdir())
    return False


def trim(settings: Settings) -> None:
    """Remove the least recently used, while a cache is over its limit or the disk is nearly full.

    Builds that nobody finished go first, whatever the limit.
    """
    # Environments that belong to no user are the service's own, and stay.
    for patterns, limit in (
        (["datasets/*"], settings.max_dataset_cache_bytes),
        (["environments/*/*", "packages/*", "downloads/*"], settings.max_environment_cache_bytes),
        (["images/*"], settings.max_image_cache_bytes),
    ):
        try:
            entries = sorted(
                entry for pattern in patterns for entry in cache.entries(settings.cache_dir, pattern)
            )
            total = sum(entry.size for entry in entries)
            for entry in entries:
                if entry.last_used_ns and total <= limit and _has_room(settings.cache_dir):
                    break
                if cache.evict(entry.directory):
                    total -= entry.size
        except OSError as error:  # no reason to fail the job that happened to tidy up
            log.warning("The cache could not be trimmed: %s", error)


def _has_room(directory: Path) -> bool:
    disk = shutil.disk_usage(directory)
    return disk.free >= min(disk.total * _SPARE_SHARE, _MOST_SPARE_BYTES)
