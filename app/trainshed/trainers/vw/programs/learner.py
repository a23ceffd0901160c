"""Vowpal Wabbit inside this process, an example at a time, with what it says about each."""

import json
import os
import re
import sys
import tempfile
from itertools import dropwhile
from typing import Any

import vowpalwabbit

from . import lines
from .forms import Form, form_of, multi_line_reduction
from .labels import label_words
from .options import Options, to_arguments
from .task import Failure

_STDOUT = 1
_LABELS_EACH_LINE = ("csoaa_ldf", "wap_ldf", "cbify_ldf")
_NO_BAR = "no `|`, so no features; write LABEL | FEATURE:VALUE ..."
_SKIPPED = "Vowpal Wabbit skips this event, as it does if `a` lists no actions or `_skipLearn` is set"
_COMPLAINT = re.compile(r"^\[(?:warning|error)\] (?:Error: )?(.*)", re.MULTILINE)
# Examples are numbered as this learner met them, and not as in the user's file.
_EXAMPLE_NUMBER = re.compile(r"in Example #\d+: .*| in example \d+, forcing 0")


class BadExample(Exception):
    def __init__(self, cause: str) -> None:
        super().__init__(_EXAMPLE_NUMBER.sub("", cause)[:300])


class Learner:
    """Has this process's stdout until it is closed, since the library only logs that a line is malformed."""

    def __init__(self, options: Options, *, reads_like: Options) -> None:
        """`reads_like` also has the options that come from a loaded model."""
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        sys.stdout.flush()
        self._stdout = os.dup(_STDOUT)
        os.dup2(self._log.fileno(), _STDOUT)
        logging = ["--driver_output_off", "--log_output=stdout", "--log_level=warn"]
        self._options, self._form = reads_like, form_of(reads_like)
        # Python's view of a multi-line prediction is partial, and under `--search` there is none.
        self._printed = None
        if multi_line_reduction(reads_like):
            self._printed = tempfile.NamedTemporaryFile(buffering=0)  # noqa: SIM115
            logging.append(f"--predictions={self._printed.name}")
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
        if self._printed:
            self._printed.close()

    def predict(self, example: str) -> Any:
        """Of a multi-line reduction, it is the text that `--predictions` gets.

        A label that does not suit the model is let pass: files to predict on often have a dummy one.
        """
        prediction, complaints = self._feed(example, learn=False)
        if any("NAN" in each for each in complaints):
            raise BadExample("the prediction is not a number; is a feature's value infinite?")
        return prediction

    def learn(self, example: str) -> None:
        if "dsjson" in self._options:
            event = _json_object(example)
            if event.get("_skipLearn"):
                return
            if any(name.startswith("_label") for name in dropwhile(lambda name: name != "c", event)):
                raise BadExample("Vowpal Wabbit misses a label after `c`; put the `_label` fields first")
        _, complaints = self._feed(example, learn=True)
        # One line can make a weight NaN, and every later line is then complained of.
        if complaint := next((each for each in complaints if "NAN" not in each), None):
            raise BadExample(complaint)

    def _feed(self, example: str, *, learn: bool) -> tuple[Any, list[str]]:
        self._check_form(example)
        try:
            parsed = self._workspace.parse(example)
            malformed = self._take_complaints()
            # For an event that it skips, the parser gives one blank, on which the learner would crash.
            if "dsjson" in self._options and self._printed and len(parsed) == 1:
                raise BadExample(malformed[0] if malformed else _SKIPPED)
            tag = parsed[0].get_tag() if self._printed else ""
            # Finishing a multi-line example that has no prediction would crash too.
            prediction = self._step(parsed, learn=learn) if self._printed or not malformed else None
            self._workspace.finish_example(parsed)
            if malformed:
                raise BadExample(malformed[0])
        except (RuntimeError, TypeError) as error:
            raise BadExample(str(error)) from None
        finally:
            complaints = self._take_complaints()
            printed = self._printed.read().decode(errors="replace") if self._printed else None
        return prediction if printed is None else printed.rstrip("\n").removesuffix(f" {tag}"), complaints

    def _check_form(self, example: str) -> None:
        if self._form is Form.JSON:
            _json_object(example)
        elif self._form is Form.GROUP:
            _check_group(example, multi_line_reduction(self._options))
        elif "|" not in example:
            raise BadExample(f"there is {_NO_BAR}")

    def _step(self, parsed: Any, *, learn: bool) -> Any:
        if learn:
            return self._workspace.learn(parsed)
        return self._workspace.predict(parsed, vowpalwabbit.PredictionType.NOPRED if self._printed else None)

    def _take_complaints(self) -> list[str]:
        if not self._log.tell():
            return []
        self._log.seek(0)
        logged = self._log.read().decode(errors="replace")
        self._log.seek(0)
        self._log.truncate()
        return _COMPLAINT.findall(logged)


def _check_group(example: str, reduction: str | None) -> None:
    """The library crashes on most of these, and misreads the rest."""
    texts = example.encode().split(b"\n")
    has_shared = [lines.shares_features(reduction) and bool(lines.SHARED.match(text)) for text in texts]
    for number, (text, is_shared) in enumerate(zip(texts, has_shared, strict=True), 1):
        if b"|" not in text:
            raise BadExample(f"its line {number} has {_NO_BAR}")
        if is_shared and number > 1:
            raise BadExample(
                f"its line {number} is `shared`, which opens an example; put a blank line before it"
            )
        if reduction in _LABELS_EACH_LINE and not label_words(text):
            raise BadExample(
                f"its line {number} has no class; write CLASS:COST before the bar, or CLASS to predict"
            )
    if all(has_shared):
        raise BadExample("it has no actions; is there a blank line too many?")
    if reduction == "ccb_explore_adf" and not has_shared[0]:
        raise BadExample("it does not open with `ccb shared |`")


def _json_object(example: str) -> dict[str, object]:
    """The library crashes on some JSON that is no object."""
    advice = "write each example as one JSON object, on one line"
    try:
        value = json.loads(example)
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg}, at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise BadExample(f"it is not JSON ({cause}); {advice}") from None
    if not isinstance(value, dict):
        raise BadExample(f"it is no object; {advice}")
    return value
