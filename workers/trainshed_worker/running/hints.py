"""Picks the hints of a plan that apply to a program's failure."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from trainshed.trainers.protocol import Hint
from trainshed_worker.drivers.command import Command
from trainshed_worker.staging.working_directory import own_files

_MAX_FILES_SEARCHED = 2000
_MAX_SOURCE_BYTES = 256 * 1024


def that_apply(hints: Sequence[Hint], command: Command, excerpt: str) -> Iterator[str]:
    for hint in hints:
        if (hint.in_output and hint.in_output.search(excerpt)) or (
            hint.in_code and _is_in_code(hint.in_code, command)
        ):
            yield hint.text


def _is_in_code(pattern: re.Pattern[str], command: Command) -> bool:
    files = () if command.cwd.is_symlink() else islice(own_files(command.cwd), _MAX_FILES_SEARCHED)
    for path, fingerprint in files:
        if path.suffix == ".py" and fingerprint.size <= _MAX_SOURCE_BYTES:
            with suppress(OSError):
                if pattern.search(path.read_text(errors="replace")):
                    return True
    return any(map(pattern.search, command.argv))
