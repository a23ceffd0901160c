"""Downloads the objects of a listing: many small ones at a time, and a large one in many parts."""

import threading
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from trainshed.domain.locations import Location
from trainshed.store.buckets import Bucket, ObjectChanged, StoredObject
from trainshed_worker.archives.entries import collision
from trainshed_worker.link.rank_state import Control
from trainshed_worker.staging.in_place import listings, outages

PART_BYTES = 32 * 1024**2
_THREADS = 16


class _Part(NamedTuple):
    stored: StoredObject
    target: Path
    start: int


def download(control: Control, location: Location, listing: Path, folder: Path) -> None:
    assert location.bucket
    folder.mkdir(parents=True, exist_ok=True)
    abandoned = threading.Event()

    def fetch(part: _Part) -> None:
        stop = min(part.start + PART_BYTES, part.stored.size)
        with part.target.open("r+b") as file:
            file.seek(part.start)

            def fetch_the_rest() -> None:
                if abandoned.is_set() or file.tell() == stop:
                    return
                with closing(bucket.read(part.stored, file.tell(), stop)) as pieces:
                    for piece in pieces:
                        control.check()
                        file.write(piece)

            try:
                outages.outlast(control, location, fetch_the_rest)
            except ObjectChanged:
                raise listings.has_changed(listings.place_of(location, part.stored)) from None

    with closing(Bucket(location.bucket)) as bucket, ThreadPoolExecutor(_THREADS) as pool:
        pending: set[Future[None]] = set()
        try:
            for part in _parts(location, listing, folder):
                control.check()
                pending = _wait_until_at_most(2 * _THREADS, pending)
                pending.add(pool.submit(fetch, part))
            _wait_until_at_most(0, pending)
        finally:
            abandoned.set()


def _parts(location: Location, listing: Path, folder: Path) -> Iterator[_Part]:
    """Creates each file before its parts are given out."""
    for stored in listings.read(listing):
        target = folder / listings.name_of(location, stored)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.touch(exist_ok=False)
        except (FileExistsError, NotADirectoryError):  # on a file system that ignores case
            raise collision(listings.place_of(location, stored)) from None
        yield from (_Part(stored, target, start) for start in range(0, stored.size, PART_BYTES))


def _wait_until_at_most(count: int, pending: set[Future[None]]) -> set[Future[None]]:
    while len(pending) > count:
        done, pending = wait(pending, return_when=FIRST_COMPLETED)
        for future in done:
            future.result()
    return pending
