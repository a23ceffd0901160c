"""Sends each byte of a stream to its spool file and the console, and each line to whoever reads metrics."""

import re
from collections.abc import Callable

from trainshed_worker.spool import Spool

MAX_LINE_BYTES = 64 * 1024
"""Metrics are not read from a longer line. The log keeps it whole."""

_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def as_text(data: bytes) -> str:
    """Output as a person reads it, in a form that Postgres can store."""
    text = data.decode(errors="replace").replace("\0", "\ufffd")
    if "\r" in text:  # far quicker than a search for two characters
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return _COLOURS.sub("", text) if "\x1b" in text else text


class Tee:
    def __init__(
        self, spool: Spool, show: Callable[[bytes], None], read_lines: Callable[[str], None]
    ) -> None:
        self._spool, self._show, self._read_lines = spool, show, read_lines
        self._line: bytes | None = b""
        """The unfinished last line, or None once it has grown too long."""

    def write(self, data: bytes) -> None:
        self._spool.append(data)
        self._show(data)
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if end:
            lines = as_text((self._line or b"") + data[:end])
            self._read_lines(lines.partition("\n")[2] if self._line is None else lines)
            self._line = b""
        if self._line is not None:
            self._line += data[end:]
            if len(self._line) > MAX_LINE_BYTES:
                self._line = None

    def end_line(self) -> None:
        """A program's last line counts even without its newline."""
        if self._line:
            self._read_lines(as_text(self._line) + "\n")
        self._line = b""
