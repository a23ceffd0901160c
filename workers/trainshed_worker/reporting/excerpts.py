"""Picks the lines of a failed program's output that say why it failed."""

import re
from collections.abc import Sequence
from itertools import groupby

from trainshed_worker.reporting.spool import as_text

SEARCHED_BYTES = 256 * 1024
_LINES = 12
_LINES_AFTER_A_TRACEBACK = 4
_LINE_CHARACTERS = 400
_SKIPPED = "[...]"

# tqdm's bar, with a total or without. It is cut out of its line, since an error may follow it there.
_TQDM = re.compile(r"^.{0,200}?\[[\d:]+(<[\d:?]+)?, +[\d.?]+\w*/\w+[^\]]{0,300}\]")
# The bars of Keras, pip and rich, and lines of metrics.
_CHATTER = re.compile(r"\[[=>.#]{10,100}\]|[━█]{5}|^metrics:")
_RANK = re.compile(r"^\[rank\d+\]: ")
# torchrun ends with a traceback of its own, which only says that the one before it happened.
_RELAYED = "torch.distributed.elastic.multiprocessing.errors.ChildFailedError"


def excerpt(*streams: bytes) -> str:
    """The end of the last traceback, and the last lines. Each comes from the first stream that has any."""
    outputs = [lines for lines in map(_readable_lines, streams) if lines]
    if not outputs:
        return ""
    last = outputs[0]
    for lines in outputs:
        if end := _end_of_traceback(lines):
            after = last[end:] if lines is last else last
            if len(after) > _LINES_AFTER_A_TRACEBACK:
                # An error's message may have several lines, of which the first say most.
                half = _LINES_AFTER_A_TRACEBACK // 2
                after = [*after[:half], _SKIPPED, *after[-half:]]
            return "\n".join([*lines[:end], *after][-_LINES:])
    return "\n".join(last[-_LINES:])


def _readable_lines(data: bytes) -> list[str]:
    lines = (_TQDM.sub("", line).rstrip() for line in as_text(data).split("\n"))
    kept = (_shortened(line) for line in lines if line and not _CHATTER.search(line))
    return [line for line, _ in groupby(kept)]


def _shortened(line: str) -> str:
    half = _LINE_CHARACTERS // 2
    return line if len(line) <= _LINE_CHARACTERS else f"{line[:half]} {_SKIPPED} {line[-half:]}"


def _end_of_traceback(lines: Sequence[str]) -> int:
    """The number of lines up to the last one that names a Python exception, or 0."""
    end, inside = 0, False
    for count, line in enumerate((_RANK.sub("", line) for line in lines), 1):
        if line.startswith('  File "'):
            inside = True
        elif inside and not line.startswith(" "):
            end, inside = (end if end and line.startswith(_RELAYED) else count), False
    return end
