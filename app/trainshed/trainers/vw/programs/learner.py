"""Vowpal Wabbit inside this process, a line at a time, with what it says about each."""

import os
import re
import sys
import tempfile
from typing import Any

import vowpalwabbit

from .options import Options, to_arguments
from .task import Failure

_STDOUT = 1
_COMPLAINT = re.compile(r"^\[(?:warning|error)\] (?:Error: )?(.*)", re.MULTILINE)
# Examples are numbered as this learner met them, and not as in the user's file.
_EXAMPLE_NUMBER = re.compile(r"in Example #\d+: .*| in example \d+, forcing 0")


class BadLine(Exception):
    def __init__(self, cause: str) -> None:
        super().__init__(_EXAMPLE_NUMBER.sub("", cause)[:300])


class Learner:
    """Has this process's stdout until it is closed, since the library only logs that a line is malformed."""

    def __init__(self, options: Options) -> None:
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        sys.stdout.flush()
        self._stdout = os.dup(_STDOUT)
        os.dup2(self._log.fileno(), _STDOUT)
        logging = ["--driver_output_off", "--log_output=stdout", "--log_level=warn"]
        try:
            self._workspace = vowpalwabbit.Workspace(arg_list=to_arguments(options) + logging)
        except RuntimeError as error:
            raise Failure("vw_error", f"Vowpal Wabbit stopped: {error}") from None
        self._take_complaints()

    def close(self) -> None:
        self._workspace.finish()
        os.dup2(self._stdout, _STDOUT)
        os.close(self._stdout)
        self._log.close()

    def predict(self, line: str) -> Any:
        """A label that does not suit the model is let pass: files to predict on often have a dummy one."""
        prediction, complaints = self._feed(line, learn=False)
        if any("NAN" in each for each in complaints):
            raise BadLine("the prediction is not a number; is a feature's value infinite?")
        return prediction

    def learn(self, line: str) -> None:
        _, complaints = self._feed(line, learn=True)
        # One line can make a weight NaN, and every later line is then complained of.
        if complaint := next((each for each in complaints if "NAN" not in each), None):
            raise BadLine(complaint)

    def _feed(self, line: str, *, learn: bool) -> tuple[Any, list[str]]:
        if "|" not in line:
            raise BadLine("there is no `|`, so no features; write LABEL | FEATURE:VALUE ...")
        try:
            example = self._workspace.parse(line)
            if malformed := self._take_complaints():
                self._workspace.finish_example(example)
                raise BadLine(malformed[0])
            if learn:
                self._workspace.learn(example)
            prediction = None if learn else self._workspace.predict(example)
            self._workspace.finish_example(example)
        except RuntimeError as error:
            raise BadLine(str(error)) from None
        finally:
            complaints = self._take_complaints()
        return prediction, complaints

    def _take_complaints(self) -> list[str]:
        if not self._log.tell():
            return []
        self._log.seek(0)
        logged = self._log.read().decode(errors="replace")
        self._log.seek(0)
        self._log.truncate()
        return _COMPLAINT.findall(logged)
