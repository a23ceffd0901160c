"""The worker's own stdout and stderr, written by one thread, so that a slow reader stalls no job."""

import logging
import os
import queue
import threading
from contextlib import suppress
from typing import Self

STDOUT, STDERR = 1, 2
MAX_BACKLOG_BYTES = 8 * 1024 * 1024
_ENTRY_BYTES = 100


class Console:
    """Past the backlog it drops output, and says how much. Stored logs never lose any."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[tuple[int, bytes, bytes] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._backlog = 0
        self._dropped = 0
        self._open_line: tuple[int, bytes] | None = None
        self._thread = threading.Thread(target=self._drain, name="console", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._queue.put(None)
        self._thread.join(timeout=2)

    def write(self, descriptor: int, prefix: bytes, data: bytes) -> None:
        with self._lock:
            if self._backlog > MAX_BACKLOG_BYTES:
                self._dropped += len(data)
                return
            self._backlog += len(data) + _ENTRY_BYTES
        self._queue.put((descriptor, prefix, data))

    def _drain(self) -> None:
        while (entry := self._queue.get()) is not None:
            self._show(*entry)
            with self._lock:
                self._backlog -= len(entry[2]) + _ENTRY_BYTES
                dropped = 0 if self._backlog else self._dropped
                self._dropped -= dropped
            if dropped:
                self._show(STDERR, b"", b"This console fell behind and skipped %d bytes.\n" % dropped)

    def _show(self, descriptor: int, prefix: bytes, data: bytes) -> None:
        writer = (descriptor, prefix)
        if self._open_line not in (None, writer):
            _write_all(self._open_line[0], b"\n")
        start = b"" if self._open_line == writer else prefix
        _write_all(descriptor, start + data[:-1].replace(b"\n", b"\n" + prefix) + data[-1:])
        self._open_line = None if data.endswith(b"\n") else writer


def _write_all(descriptor: int, data: bytes) -> None:
    with suppress(OSError), os.fdopen(descriptor, "wb", closefd=False) as stream:
        stream.write(data)


class ConsoleHandler(logging.Handler):
    """The worker's log goes the same way, or a job's thread would block on it."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        self._console.write(STDERR, b"", f"{self.format(record)}\n".encode(errors="backslashreplace"))
