"""Writes a result for each example of each input file."""

import json
import re
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from . import models
from .forms import Numbered, examples_in, form_of
from .labels import Labels
from .learner import BadExample, Learner
from .results import Results
from .task import Prediction, carry_out

MAX_LINE_CHARACTERS = 10_000_000

# NUL is all that gives away UTF-16 without a BOM. The surrogates stand for bytes that are not UTF-8.
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def main(task: Prediction) -> None:
    model, inputs = Path(task.model), Path(task.inputs)
    options = task.options | models.stored_options(model)
    labels, results = Labels(options), Results(options, task.top_k)
    learner = Learner(models.for_testing(model, task.options), reads_like=options)
    with closing(learner), Path(task.results).open("w", encoding="utf-8") as written:
        for file in sorted(path for path in inputs.rglob("*") if path.is_file()):
            for number, example in examples_in(_lines(file), form_of(options)):
                try:
                    _check(example, labels)
                    result = results.describe(learner.predict(example))
                except BadExample as cause:
                    result = {"error": str(cause)}
                print(json.dumps({"input": f"{file.relative_to(inputs)}:{number}", **result}), file=written)


def _lines(file: Path) -> Iterator[Numbered]:
    """Of a line that is too long, only enough to tell."""
    with file.open(encoding="utf-8-sig", errors="surrogateescape") as text:
        pieces = iter(partial(text.readline, MAX_LINE_CHARACTERS + 1), "")
        for number, line in enumerate(pieces, 1):
            rest = line
            while not rest.endswith("\n"):
                rest = next(pieces, "\n")
            example = line.removesuffix("\n")
            # Files joined with `cat` have a BOM each.
            is_long = len(example) > MAX_LINE_CHARACTERS
            yield number, example if is_long or (example := example.removeprefix("\ufeff")).strip() else ""


def _check(example: str, labels: Labels) -> None:
    for line in example.split("\n"):
        if len(line) > MAX_LINE_CHARACTERS:
            raise BadExample(f"the line is over {MAX_LINE_CHARACTERS:,} characters long")
        if found := _NOT_TEXT.search(line):
            raise BadExample(f"column {found.start() + 1} is not UTF-8 text; save the file as UTF-8")
    if fault := labels.fault_for_predicting(example):
        raise BadExample(fault)


if __name__ == "__main__":
    carry_out(Prediction, main)
