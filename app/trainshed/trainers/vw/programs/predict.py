"""Writes a result for each line of each input file that is not blank."""

import heapq
import json
import math
import re
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from . import models
from .learner import BadLine, Learner
from .options import Options
from .task import Prediction, carry_out

MAX_LINE_CHARACTERS = 10_000_000

# NUL is all that gives away UTF-16 without a BOM. The surrogates stand for bytes that are not UTF-8.
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def main(task: Prediction) -> None:
    model, inputs = Path(task.model), Path(task.inputs)
    classes = _Classes(task.options | models.stored_options(model), task.top_k)
    learner = Learner(models.for_testing(model, task.options))
    with closing(learner), Path(task.results).open("w", encoding="utf-8") as results:
        for file in sorted(path for path in inputs.rglob("*") if path.is_file()):
            for number, line in _lines(file):
                try:
                    result = classes.describe(learner.predict(_as_text(line)))
                except BadLine as cause:
                    result = {"error": str(cause)}
                print(json.dumps({"input": f"{file.relative_to(inputs)}:{number}", **result}), file=results)


def _lines(file: Path) -> Iterator[tuple[int, str]]:
    """Of a line that is too long, only enough to tell."""
    with file.open(encoding="utf-8-sig", errors="surrogateescape") as text:
        pieces = iter(partial(text.readline, MAX_LINE_CHARACTERS + 1), "")
        for number, line in enumerate(pieces, 1):
            rest = line
            while not rest.endswith("\n"):
                rest = next(pieces, "\n")
            example = line.removesuffix("\n")
            # Files joined with `cat` have a BOM each.
            if len(example) > MAX_LINE_CHARACTERS or (example := example.removeprefix("\ufeff")).strip():
                yield number, example


def _as_text(line: str) -> str:
    if len(line) > MAX_LINE_CHARACTERS:
        raise BadLine(f"the line is over {MAX_LINE_CHARACTERS:,} characters long")
    if found := _NOT_TEXT.search(line):
        raise BadLine(f"column {found.start() + 1} is not UTF-8 text; save the file as UTF-8")
    return line


class _Classes:
    """Names what a classifier predicts as its training data did."""

    def __init__(self, options: Options, top_k: int) -> None:
        self._names = options["named_labels"][0].split(",") if "named_labels" in options else []
        self._first = int(options.get("indexing", ["1"])[0])
        self._scores_each_class = "oaa" in options
        self._top_k = top_k

    def describe(self, prediction: Any) -> dict[str, object]:
        if isinstance(prediction, int):
            return {"value": prediction, "label": self._name(prediction)}
        value = _rounded(prediction)
        if not self._scores_each_class or not isinstance(value, list):
            return {"value": value}
        best = heapq.nlargest(self._top_k, enumerate(value, self._first), key=lambda each: each[1])
        scores = {self._name(number): score for number, score in best}
        return {"value": best[0][0], "label": next(iter(scores)), "scores": scores}

    def _name(self, number: int) -> str:
        return self._names[number - 1] if self._names else str(number)


def _rounded(prediction: Any) -> Any:
    """To the digits that single precision has."""
    if isinstance(prediction, list | tuple):
        return list(map(_rounded, prediction))
    if not isinstance(prediction, float):
        return prediction
    if not math.isfinite(prediction):
        raise BadLine("the prediction is not a finite number")
    return float(f"{prediction:.7g}")


if __name__ == "__main__":
    carry_out(Prediction, main)
