"""Reads Caffe's log for metrics, progress and failures."""

import math
import re
from collections.abc import Iterator, Sequence

from trainshed.domain.errors import JobFailure
from trainshed.trainers.caffe.label_check import LabelCheck
from trainshed.trainers.caffe.programs.task import LABELS_FOUND, WARNING, Failure
from trainshed.trainers.protocol import OutputReader, Point, Progress

_LOG_LINE = re.compile(r"([IWEF])\d{4} [\d:.]+ +\d+ [\w.-]+:\d+\] +(.*)")
_NUMBER = r"(-?(?:nan|inf|\d+(?:\.\d+)?(?:e[+-]\d+)?))"
_LOSS = re.compile(rf"Iteration (\d+)(?: \(.*\))?, loss = {_NUMBER}")
_RATE = re.compile(rf"Iteration (\d+), lr = {_NUMBER}")
_TESTING = re.compile(r"Iteration (\d+), Testing net \(#(\d+)\)")
_OUTPUT = re.compile(rf"(Train|Test) net output #\d+: (.+?) = {_NUMBER}( \(\* \S+ = \S+ loss\))?")
_LABELS = re.compile(rf"{LABELS_FOUND}(\S+), (.*):((?: -?\d+)+)")
_DONE = "Optimization Done."
_STOPPED = "Optimization stopped early."


class ProgramReader(OutputReader):
    """Knows how Caffe and the trainer's own programs report trouble."""

    def read_trouble(self, line: str) -> None:
        if (logged := _LOG_LINE.fullmatch(line)) and logged[1] == "F":
            self._fail("caffe_error", f"Caffe stopped: {logged[2].strip():.1000}")
        elif line.startswith(WARNING):
            self.warnings = [*self.warnings, line.removeprefix(WARNING)]
        elif kind := next((each for each in Failure.__subclasses__() if line.startswith(each.opening)), None):
            self._fail(kind.code, line)

    def _fail(self, code: str, message: str) -> None:
        self.failure = self.failure or JobFailure(code, message)


class CaffeReader(ProgramReader):
    """`main_test` is the test net whose outputs keep their plain names.

    With `retests`, a second run of Caffe tests the final model, and replaces the first one's last test.
    """

    def __init__(
        self, *, start: int, max_iter: int, main_test: int, retests: bool, label_check: LabelCheck
    ) -> None:
        self._label_check = label_check
        self._iteration, self._max_iter = start, max_iter
        self._main_test, self._awaits_retest = main_test, retests
        self._test_net = 0
        # Caffe prints a line for each element of an output, and only single values are metrics. So an
        # output waits here until the next line shows whether it has more.
        self._output: Point | None = None
        self._is_single = False
        self._has_diverged = False
        self.sound_until: float = start
        """Snapshots up to this iteration hold no NaN, as far as the log can tell."""
        self.progress = Progress(start, max_iter)

    def read(self, lines: str) -> Sequence[Point]:
        points: list[Point] = []
        for line in lines.split("\n"):
            if (logged := _LOG_LINE.fullmatch(line)) and logged[1] != "F":
                points += self._read_message(logged[2])
            elif found := _LABELS.fullmatch(line):
                labels = list(map(int, found[3].split()))
                self._object(self._label_check.read_labels(found[1], found[2], labels))
            else:
                self.read_trouble(line)
        self.progress = Progress(self._iteration, self._max_iter)
        return points

    def _read_message(self, message: str) -> Iterator[Point]:
        if found := _OUTPUT.fullmatch(message):
            yield from self._read_output(found[1], found[2], float(found[3]), is_loss=bool(found[4]))
        elif found := _LOSS.fullmatch(message):
            yield from self._advance(int(found[1]))
            self._require_finite("loss", float(found[2]))
            self._vouch_until(self._iteration)
            yield Point("loss", float(found[2]), self._iteration)
        elif found := _RATE.fullmatch(message):
            yield from self._advance(int(found[1]))
            yield Point("learning_rate", float(found[2]), self._iteration)
        elif found := _TESTING.fullmatch(message):
            yield from self._advance(int(found[1]))
            self._test_net = int(found[2])
        elif message == _STOPPED:
            # No loss follows the snapshot of a stop, and without it a pause would lose work.
            self._vouch_until(math.inf)
        elif message == _DONE:
            # Caffe also says this when it was stopped early, so it tells nothing about progress.
            yield from self._finish_output()
            self._awaits_retest = False
        else:
            self._object(self._label_check.read_message(message))

    def _read_output(self, net: str, blob: str, value: float, *, is_loss: bool) -> Iterator[Point]:
        is_final = self._iteration == self._max_iter
        if net == "Train":
            if blob == "loss":
                return
            name = f"train_{blob}"
        elif is_final and self._awaits_retest:
            return
        elif self._test_net != self._main_test:
            name = f"test{self._test_net}_{blob}"
        else:
            name = f"test_{blob}" if is_loss or blob in {"loss", "learning_rate"} else blob
        # Earlier tests may be NaN without harm, as before BatchNorm has gathered its statistics.
        if is_final and is_loss:
            self._require_finite("test loss", value)

        if self._output and self._output.name == name:
            self._is_single = False
        else:
            yield from self._finish_output()
            self._output, self._is_single = Point(name, value, self._iteration), True

    def _finish_output(self) -> Iterator[Point]:
        if self._output and self._is_single:
            yield self._output
        self._output = None

    def _advance(self, iteration: int) -> Iterator[Point]:
        yield from self._finish_output()
        self._iteration = iteration

    def _vouch_until(self, iteration: float) -> None:
        if not self._has_diverged:
            self.sound_until = max(self.sound_until, iteration)

    def _require_finite(self, name: str, value: float) -> None:
        if not math.isfinite(value):
            self._has_diverged = True
            self._fail(
                "diverged",
                f"The {name} is {'NaN' if math.isnan(value) else 'infinite'} at iteration {self._iteration}. "
                "Lower base_lr, scale the input (transform_param) or set clip_gradients.",
            )

    def _object(self, objection: str | None) -> None:
        if objection:
            self._fail("bad_dataset", f"The {objection:.1000}.")
