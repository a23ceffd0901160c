"""What has to be seen in the data before Vowpal Wabbit reads it."""

import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from .options import Options

_LABEL = re.compile(rb" *[^ |'][^ |]* ")
_SAMPLE = 10_000
_OTHER_LABELS = frozenset({"logistic_min", "oaa", "multilabel_oaa", "plt"})


@dataclass(frozen=True)
class Screened:
    file: Path
    has_labels: bool
    has_featureless_lines: bool
    """The program takes such a line for a label and a tag, often in silence."""


def screen(data: Path, copy: Path) -> Screened:
    """The data is copied only if it has a tag to defuse."""
    has_labels = has_featureless_lines = has_commands = False
    with data.open("rb") as lines:
        for line in lines:
            has_labels = has_labels or bool(_LABEL.match(line))
            has_featureless_lines |= b"|" not in line
            has_commands |= b"save" in line and defused(line) != line
    if has_commands:
        with data.open("rb") as lines, copy.open("wb") as harmless:
            harmless.writelines(map(defused, lines))
    return Screened(copy if has_commands else data, has_labels, has_featureless_lines)


def defused(line: bytes) -> bytes:
    """The tag `save_PATH` is a command to write the model to PATH. Tags do not affect what is learnt."""
    head = line.partition(b"|")[0].rstrip(b"\r\n")
    words = head.rstrip(b" ")
    before, space, last = words.rpartition(b" ")
    if words != head and b"'" not in last:
        return line  # a tag touches the bar, or starts with a quote
    return before + space + last.replace(b"save", b"Save") + line[len(words) :]


def indexing(options: Options, train: Path) -> Options:
    """Say so if classes count from 0.

    The program finds that out only when it meets class 0, on each node by itself, and does not store it: the
    model would then predict each class as the next one.
    """
    classes = options.get("oaa") or options.get("csoaa")
    if not classes or options.keys() & {"indexing", "named_labels"}:
        return {}
    earlier_classes = b"" if "oaa" in options else rb"(?:[^|]* )?"
    first_or_last = re.compile(rb" *%b(0|%d)[ :]" % (earlier_classes, int(classes[0])))
    with train.open("rb") as lines:
        found = next(filter(None, map(first_or_last.match, lines)), None)
    return {"indexing": ["0"]} if found and found[1] == b"0" else {}


def mistakes_zero_for_a_class(options: Options, train: Path) -> bool:
    """To logistic loss the classes are -1 and 1, and 0 means even odds. It says nothing of labels 0 and 1."""
    if options.get("loss_function") != ["logistic"] or options.keys() & _OTHER_LABELS:
        return False
    with train.open("rb") as lines:
        labels = {found[0].strip() for found in map(_LABEL.match, islice(lines, _SAMPLE)) if found}
    return labels in ({b"0", b"1"}, {b"0.0", b"1.0"})
