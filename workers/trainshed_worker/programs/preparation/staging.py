"""Holds a split's files on disk, so that they can arrive in any order and leave sorted by name."""

import io
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import BinaryIO, NamedTuple

from trainshed_worker.archives.entries import collision

CHUNK_BYTES = 64 * 1024


class StagedFile(NamedTuple):
    path: str
    start: int
    size: int
    executable: bool


def chunks_of(content: io.BufferedReader) -> Iterator[bytes]:
    return iter(partial(content.read, CHUNK_BYTES), b"")


class Stage:
    """One spool and an SQLite index: a million images cost neither memory nor a million inodes."""

    def __init__(self, spool: BinaryIO, index: sqlite3.Connection) -> None:
        self._spool, self.index = spool, index
        index.execute(
            "CREATE TABLE files (path TEXT PRIMARY KEY, start INTEGER, size INTEGER, executable INTEGER) "
            "WITHOUT ROWID"
        )

    def add(self, path: str, place: str, chunks: Iterable[bytes], *, executable: bool = False) -> None:
        self.name(StagedFile(path, *self.hold(chunks), executable), place)

    def hold(self, chunks: Iterable[bytes]) -> tuple[int, int]:
        """Keep a file's content, and return its start and size. It is left out unless it gets a name."""
        start = self._spool.tell()
        self._spool.writelines(chunks)
        return start, self._spool.tell() - start

    def name(self, file: StagedFile, place: str) -> None:
        if self._is_taken(file.path):
            raise collision(place)
        self.index.execute("INSERT INTO files VALUES (?, ?, ?, ?)", file)

    def _is_taken(self, path: str) -> bool:
        """Whether there is a file at this path, in the place of one of its folders, or beneath it."""
        parts = path.split("/")
        lineage = ["/".join(parts[: depth + 1]) for depth in range(len(parts))]
        marks = ", ".join("?" * len(lineage))
        query = f"SELECT 1 FROM files WHERE path IN ({marks}) OR (path > ? AND path < ?)"
        # "0" is the character after "/".
        return self.index.execute(query, [*lineage, f"{path}/", f"{path}0"]).fetchone() is not None

    def files(self, folder: str = "") -> Iterator[StagedFile]:
        """In the order of Python's `sorted`. Add nothing once reading has begun."""
        rows = self.index.execute("SELECT * FROM files WHERE path > ? ORDER BY path", [folder])
        return takewhile(lambda file: file.path.startswith(folder), map(StagedFile._make, rows))

    def chunks(self, file: StagedFile) -> Iterator[bytes]:
        self._spool.seek(file.start)
        for done in range(0, file.size, CHUNK_BYTES):
            yield self._spool.read(min(CHUNK_BYTES, file.size - done))

    def lines(self, file: StagedFile) -> Iterator[bytes]:
        """For a file whose last line is complete."""
        self._spool.seek(file.start)
        left = file.size
        while left:
            line = self._spool.readline()
            left -= len(line)
            yield line


@contextmanager
def temporary_index(scratch: Path) -> Iterator[sqlite3.Connection]:
    """For tables that may outgrow memory."""
    with TemporaryDirectory(dir=scratch) as folder, closing(sqlite3.connect(Path(folder, "index"))) as index:
        index.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        yield index


@contextmanager
def temporary_stage(scratch: Path) -> Iterator[Stage]:
    with TemporaryFile(dir=scratch) as spool, temporary_index(scratch) as index:
        yield Stage(spool, index)
