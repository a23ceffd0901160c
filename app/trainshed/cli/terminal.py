"""A command's own lines. They go to stderr, which leaves stdout to the job."""

import re
import sys
from contextlib import suppress

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(line: str) -> None:
    with suppress(OSError):  # the reader or the terminal may be gone
        print(f"trainshed: {printable(line)}", file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Names and reasons come from users and their programs, and must not steer the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


class Status:
    """Says how something stands, whenever that has changed."""

    def __init__(self) -> None:
        self._last: str | None = None

    def show(self, line: str) -> None:
        if line != self._last:
            self._last = line
            say(line)
