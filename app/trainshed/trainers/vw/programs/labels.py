"""Finds labels that are words, which Vowpal Wabbit understands only through `--named_labels`.

It meets any other by stopping, by crashing, or by learning a class that is not there.
"""

import re
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path

from .forms import Form, Share, form_of, multi_line_reduction
from .options import Options
from .task import Failure

_NUMBER = re.compile(rb"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_JSON_LABEL = re.compile(rb'"_label"\s*:\s*"([^"\\]*)"')
_MOST_SUGGESTED = 50
_MOST_REMEMBERED = 10_000
_TASKS_WITH_OWN_LABELS = (["dep_parser"], ["graph"])


class _Kind(Enum):
    CLASS = auto()
    COSTS = auto()
    """CLASS:COST ..."""
    ACTION = auto()
    """ACTION:COST:PROBABILITY"""
    CLASSES = auto()
    """CLASS,CLASS..."""


# Each comes before those that it is built on, since a model stores them all.
_KINDS = {
    "cbify_reg": None,
    **dict.fromkeys(["cbify_cs", "warm_cb_cs"], _Kind.COSTS),
    **dict.fromkeys(["cbify", "warm_cb"], _Kind.CLASS),
    **dict.fromkeys(["cb", "cb_explore"], _Kind.ACTION),
    **dict.fromkeys(["csoaa", "cs_active"], _Kind.COSTS),
    **dict.fromkeys(["oaa", "ect", "log_multi", "recall_tree", "emt"], _Kind.CLASS),
    **dict.fromkeys(["multilabel_oaa", "plt"], _Kind.CLASSES),
}


def names_in(options: Options) -> list[str]:
    return options["named_labels"][0].split(",") if "named_labels" in options else []


def advice_on(example: str, complaint: str) -> str:
    """To add to a complaint, if it is of a word where regression expects a label."""
    label = b"".join(label_words(example.encode())[:1]).decode()
    if label[:1].isalpha() and complaint.startswith(f"'{label}' is not a good float"):
        return ". If the labels are words, add --oaa with their number, and --named_labels with their list."
    return ""


class Labels:
    """Those that a learner with these options takes."""

    def __init__(self, options: Options) -> None:
        reduction = multi_line_reduction(options)
        self._kind = _kind_of(options, reduction)
        self._is_json = form_of(options) is Form.JSON
        self._can_be_named = self._kind in (_Kind.CLASS, _Kind.COSTS)
        self._names = {name.encode() for name in names_in(options)} if self._can_be_named else set()
        self.have_costs = self._kind in (_Kind.COSTS, _Kind.ACTION) or reduction not in (None, "search_task")

    def check(self, share: Share) -> None:
        if self._kind is None or (found := next(self._strays_in(share.file), None)) is None:
            return
        index, label = found
        number, _ = share.line(index) or (0, "")
        # There the program would stop reading.
        code = "truncated_read" if self._kind is _Kind.CLASS and not self._names else "bad_dataset"
        raise Failure(
            code,
            f"{self._fault(label, f' on {share.place(number)}')}. {self._remedy(share.whole)}",
        )

    def fault_for_predicting(self, example: str) -> str | None:
        """A label of any other kind is not looked at in a prediction."""
        if not self._can_be_named:
            return None
        strays = (label for line in example.encode().split(b"\n") for label in self._strays_on(line))
        return next(map(self._fault, strays), None)

    def _fault(self, label: bytes, where: str = "") -> str:
        fault = "is not among the --named_labels" if self._names else "is a word, and not a number"
        return f"The label {label.decode()!r:.100}{where} {fault}"

    def _remedy(self, split: Path) -> str:
        if not self._can_be_named:
            return "Number the labels, since --named_labels works only for classes that exclude each other."
        words: dict[bytes, None] = {}
        for _, label in self._strays_in(split):
            words[label] = None
            if len(words) > _MOST_SUGGESTED:
                break
        listed = b",".join(words).decode()[:1000] + (",..." if len(words) > _MOST_SUGGESTED else "")
        if self._names:
            return f"Add {listed} to that list, and raise the number of classes to match."
        costs = ". Each also needs a cost, as in `cat:0 dog:1`; without costs, use --oaa."
        return f"To train on words, add --named_labels {listed}{costs if self.have_costs else ''}"

    def _strays_in(self, file: Path) -> Iterator[tuple[int, bytes]]:
        """Each label that the learner does not take, with the index of its line."""
        sound: set[bytes] = set()
        with file.open("rb") as lines:
            for index, line in enumerate(lines):
                head = line[: line.find(b"|") + 1]
                if head in sound:
                    continue
                strays = self._strays_on(line)
                yield from ((index, label) for label in strays)
                if not strays and not self._is_json and len(sound) < _MOST_REMEMBERED:
                    sound.add(head)

    def _strays_on(self, line: bytes) -> list[bytes]:
        if self._is_json:
            labels = [self._classes(text.split()) for text in _JSON_LABEL.findall(line)]
        else:
            labels = [self._classes(label_words(line))]
        return [each for classes in labels for each in classes if not self._takes(each)]

    def _classes(self, words: list[bytes]) -> list[bytes]:
        if self._kind is _Kind.CLASS:
            return words[:1]  # a weight may follow
        if self._kind is _Kind.CLASSES:
            return [each for word in words[:1] for each in word.split(b",") if each]
        return [word.partition(b":")[0] for word in words]

    def _takes(self, label: bytes) -> bool:
        return label in self._names if self._names else bool(_NUMBER.fullmatch(label))


def _kind_of(options: Options, reduction: str | None) -> _Kind | None:
    if reduction is None:
        return next((kind for name, kind in _KINDS.items() if name in options), None)
    is_tagging = reduction == "search_task" and options[reduction] not in _TASKS_WITH_OWN_LABELS
    return _Kind.CLASS if is_tagging else None


def label_words(line: bytes) -> list[bytes]:
    """What stands before the bar, less what the program skips: all up to a tab, and a tag."""
    head = line[: max(line.find(b"|"), 0)].split(b"\t", 1)[-1]
    words = [word for word in head.split(b" ") if word]
    has_tag = words and (not head.endswith(b" ") or words[-1].startswith(b"'"))
    return words[:-1] if has_tag else words
