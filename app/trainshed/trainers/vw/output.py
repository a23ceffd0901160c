"""Reads Vowpal Wabbit's log for metrics, progress and failures."""

import math
import re
from collections.abc import Iterator, Sequence

from trainshed.domain.errors import JobFailure
from trainshed.trainers.protocol import OutputReader, Point, Progress
from trainshed.trainers.vw.programs.task import FAILURE, TESTING, WARNING

_NUMBER = r"-?(?:nan|inf|\d+\.\d+)"
_ROW = re.compile(r"(\S+) +(\S+) +(\d+) +(?:\d\S* |\[).*")
"""The two losses and the count of examples. A weight follows, or under `--search` the true sequence."""
_BFGS_ROW = re.compile(rf" *(\d+) h?({_NUMBER}) *\t")
_SUMMARY = re.compile(rf"average (multiclass log )?loss = (?:({_NUMBER})( h)?|n\.a\.|undefined.*)")
_FAILURE = re.compile(rf"{FAILURE}(\w+): (.*)")
_ROWS_BEFORE_THINNING = 1000
"""Then every second row is kept for as long again, then every third: a billion rows leave 15,000."""


class VwReader(OutputReader):
    """A step is an example that this rank has learnt from. It expects `passes` times `per_pass` of them."""

    def __init__(self, per_pass: int = 0, passes: int = 0, nodes: int = 1) -> None:
        self._per_pass, self._total, self._nodes = per_pass, per_pass * passes, nodes
        self._step = self._rows = self._next_kept_row = 0
        self._is_testing = False
        self.warnings: list[str] = []

    def read(self, lines: str) -> Sequence[Point]:
        return [point for line in lines.split("\n") for point in self._read_line(line)]

    def _read_line(self, line: str) -> Iterator[Point]:
        if found := _FAILURE.fullmatch(line):
            self._fail(found[1], found[2])
        elif line.startswith(WARNING):
            self.warnings.append(line.removeprefix(WARNING))
        elif line == TESTING:
            self._is_testing = True
        elif found := _SUMMARY.fullmatch(line):
            yield from self._read_summary(*found.groups())
        elif self._is_testing:
            return
        elif found := _BFGS_ROW.match(line):
            yield from self._advance(int(found[1]) * self._per_pass, recent_loss=found[2])
        elif found := _ROW.fullmatch(line):
            yield from self._advance(int(found[3]), average_loss=found[1], recent_loss=found[2])

    def _advance(self, step: int, **losses: str) -> Iterator[Point]:
        self._step = step
        self.progress = Progress(min(step, self._total), self._total)
        self._rows += 1
        if self._rows < self._next_kept_row:
            return
        self._next_kept_row = self._rows + 1 + self._rows // _ROWS_BEFORE_THINNING
        for name, printed in losses.items():
            # A column is cut to eight characters, so one with no decimal point has lost digits.
            if re.fullmatch(_NUMBER, printed):
                yield Point(name, float(printed), step)

    def _read_summary(
        self, log_loss: str | None, printed: str | None, held_out: str | None
    ) -> Iterator[Point]:
        if self._is_testing:
            if printed:
                yield Point("test_log_loss" if log_loss else "test_loss", float(printed), self._step)
            elif not log_loss:
                self.warnings.append("No line of the test split has a label, so there is no test_loss.")
        elif log_loss:
            return
        elif printed is None:
            self.warnings.append(
                "Vowpal Wabbit gave no final loss. If no line with a label was held out, add --holdout_off."
            )
        else:
            # The program adds up the nodes' holdout losses.
            loss = float(printed) / (self._nodes if held_out else 1)
            self.progress = Progress(self._total, self._total)
            yield Point("average_loss", loss, self._step)
            if not math.isfinite(loss):
                self._fail("diverged", f"The average loss is {loss}. Lower learning_rate, or scale the data.")

    def _fail(self, code: str, message: str) -> None:
        self.failure = self.failure or JobFailure(code, message)
