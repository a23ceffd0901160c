"""Checks labels against what only the log tells: the labels in files, and the size of each blob."""

import re
from collections import deque
from collections.abc import Mapping, Sequence

from trainshed.trainers.caffe.classifiers import Classifier

_NET = re.compile(r"Creating (?:training|test) net .*file: (.+)")
_LAYER = "Creating Layer "
_TOP_SHAPE = re.compile(r"Top shape: [\d ]*\((\d+)\)")
_NET_IS_SET_UP = "Network initialization done."


class LabelCheck:
    """`classifiers` are by net file, and `labels` is empty for files. Methods return an objection."""

    def __init__(self, classifiers: Mapping[str, Sequence[Classifier]], labels: Sequence[int]) -> None:
        self._classifiers = classifiers
        self._labels = labels
        self._labels_found: dict[tuple[str, str], Sequence[int]] = {}
        self._net_file = self._top_prefix = ""
        self._unsized_tops: deque[str] = deque()
        self._sizes: dict[str, int] = {}

    def read_labels(self, net_file: str, top: str, labels: Sequence[int]) -> str | None:
        self._labels_found[net_file, top] = labels
        return self._objection(net_file, {})

    def read_message(self, message: str) -> str | None:
        """For each layer, Caffe logs `LAYER -> TOP` for all its tops, and then their shapes in that order."""
        if found := _NET.fullmatch(message):
            self._net_file, self._sizes = found[1], {}
        elif message.startswith(_LAYER):
            self._top_prefix = f"{message.removeprefix(_LAYER)} -> ".lstrip()
            self._unsized_tops.clear()
        elif self._top_prefix and message.startswith(self._top_prefix):
            self._unsized_tops.append(message.removeprefix(self._top_prefix).removesuffix(" (in-place)"))
        elif self._unsized_tops and (found := _TOP_SHAPE.fullmatch(message)):
            self._sizes[self._unsized_tops.popleft()] = int(found[1])
        elif message == _NET_IS_SET_UP:
            self._top_prefix = ""
            return self._objection(self._net_file, self._sizes)
        return None

    def _objection(self, net_file: str, sizes: Mapping[str, int]) -> str | None:
        for classifier in self._classifiers.get(net_file, ()):
            # Whichever axis holds the scores, there are equally many for each label.
            scores, labels = sizes.get(classifier.scores_blob), sizes.get(classifier.labels_blob)
            measured = scores // labels if scores and labels else None
            known = self._labels_found.get((net_file, classifier.labels_top), self._labels)
            if objection := classifier.objection(known, measured):
                return objection
        return None
