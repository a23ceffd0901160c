"""Finds images that are in more than one split, which makes a test look better than it is."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator

from trainshed_worker.archives.messages import Warnings, quoted
from trainshed_worker.programs.preparation.packing import Member


class Duplicates:
    def __init__(self, index: sqlite3.Connection, warnings: Warnings) -> None:
        self._index, self._warnings = index, warnings
        index.execute("CREATE TABLE seen (digest BLOB PRIMARY KEY, split TEXT, path TEXT) WITHOUT ROWID")

    def watch(self, split: str, members: Iterable[Member]) -> Iterator[Member]:
        for member in members:
            data = b"".join(member.chunks)
            digest = hashlib.sha256(data).digest()[:16]
            first = self._index.execute("SELECT split, path FROM seen WHERE digest = ?", [digest]).fetchone()
            if first is None:
                self._index.execute("INSERT INTO seen VALUES (?, ?, ?)", [digest, split, member.path])
            elif first[0] != split:
                self._warnings.add(
                    "The same image is in two splits",
                    f"{quoted('/'.join(first))} is {quoted(f'{split}/{member.path}')}",
                )
            yield member._replace(chunks=[data])
