"""Holds a stream on the worker's disk until it has been stored."""

import os
import threading
from collections.abc import Iterator
from pathlib import Path


class Spool:
    """A file that one thread appends to while another reads it.

    It never grows past `limit`: the first half keeps the head, and the second is a ring for the tail.
    """

    def __init__(self, path: Path, limit: int) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        self._lock = threading.Lock()
        self.head_bytes = limit // 2
        self.tail_bytes = limit - self.head_bytes
        self.size = 0
        """Of all that was appended."""

    @property
    def has_gap(self) -> bool:
        return self.size > self.head_bytes + self.tail_bytes

    def append(self, data: bytes) -> None:
        with self._lock:
            rest = memoryview(data)
            while rest:
                position, length = next(self._places(self.size, self.size + len(rest)))
                written = os.pwrite(self._descriptor, rest[:length], position)
                self.size += written
                rest = rest[written:]

    def read(self, start: int, most: int) -> tuple[int, bytes]:
        """Bytes of either the head or the tail, and their offset, which is later if `start` is in the gap."""
        with self._lock:
            in_head = start < self.head_bytes
            start = start if in_head else max(start, self.size - self.tail_bytes)
            stop = min(start + most, self.size, self.head_bytes if in_head else self.size)
            return start, self._read(start, stop)

    def last(self, most: int) -> bytes:
        with self._lock:
            return self._read(max(0, self.size - min(most, self.tail_bytes)), self.size)

    def close(self) -> None:
        os.close(self._descriptor)

    def _read(self, start: int, stop: int) -> bytes:
        return b"".join(os.pread(self._descriptor, length, at) for at, length in self._places(start, stop))

    def _places(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """The position and length of each stretch of the file that these bytes take."""
        head, tail = self.head_bytes, self.tail_bytes
        while start < stop:
            position = start if start < head else head + (start - head) % tail
            length = min(stop - start, head + tail - position)
            yield position, length
            start += length
