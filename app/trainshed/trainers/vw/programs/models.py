"""A model file holds options, which Vowpal Wabbit obeys when it loads one. They pass the same checks."""

import io
import re
import struct
from pathlib import Path

from .catalog import BFGS, JSON, OUTPUTS
from .options import BadOption, Options, parse
from .task import Failure

_MAX_HEADER_BYTES = 8 * 1024 * 1024
_OLDEST_VERSION = (8, 1)  # earlier headers are laid out differently
_ONLY_FOR_LEARNING = (
    BFGS | OUTPUTS | {"passes", "holdout_after", "holdout_period", "preserve_performance_counters"}
)


def stored_options(model: Path) -> Options:
    with model.open("rb") as file:
        header = io.BytesIO(file.read(_MAX_HEADER_BYTES))
    try:
        words = [word.decode() for word in _read_command_line(header).split()]
        # The program reads these with a second, simpler parser, which agrees with ours only on this form.
        if odd := next((word for word in words if re.match(r"--.*=|-[^-\d.]", word)), None):
            raise BadOption(f"{odd!r:.100} is nothing that Vowpal Wabbit would have stored")
        stored = parse(words)
        # The program would write to the stored path, or read the data in a form that was not screened.
        if unfit := min(stored.keys() & (OUTPUTS | JSON), default=None):
            raise BadOption(f"--{unfit} is not allowed in a model")
        return stored
    except BadOption as error:
        raise Failure("bad_model", f"The options stored in {model.name} are refused: {error}.") from None
    except (ValueError, struct.error):
        raise Failure("bad_model", f"{model.name} is not a model of Vowpal Wabbit 8.1 or later.") from None


def for_learning(model: Path, options: Options) -> Options:
    """The options that go on training `model`. The program would apply a list that it has stored twice."""
    stored = stored_options(model)
    changed = {name: values for name, values in options.items() if stored.get(name) != values}
    return _loading(model, stored) | changed


def for_testing(model: Path, options: Options) -> Options:
    """A model does not store all that its predictions depend on: not the loss function, for one."""
    stored = stored_options(model)
    unstored = {name: options[name] for name in options.keys() - stored.keys() - _ONLY_FOR_LEARNING}
    return _loading(model, stored) | unstored | {"testonly": []}


def for_a_blank_twin(options: Options) -> Options:
    """The options of a new learner that reads lines alike, but takes them one by one."""
    return {name: values for name, values in options.items() if name not in _ONLY_FOR_LEARNING}


def saving(options: Options) -> Options:
    """BFGS can neither save nor load the state of learning."""
    return {"predict_only_model": []} if options.keys() & {"bfgs", "conjugate_gradient"} else {}


def _loading(model: Path, stored: Options) -> Options:
    return {"initial_regressor": [str(model)], **saving(stored)}


def _read_command_line(header: io.BytesIO) -> bytes:
    def count() -> int:
        return int(struct.unpack("=I", header.read(4))[0])

    def text(size: int) -> bytes:
        content = header.read(size)
        if len(content) < size or not content.endswith(b"\0"):
            raise ValueError
        return content.partition(b"\0")[0]

    major, minor, _ = map(int, text(count()).split(b"."))
    id = text(count())
    mark, _lowest_label, _highest_label, bits, _topics = struct.unpack("=cffII", header.read(17))
    if (major, minor) < _OLDEST_VERSION or mark != b"m":
        raise ValueError
    parts = [b"--id " + id if id else b"", b"--bit_precision %d" % bits]
    for name in (b"--ngram ", b"--skips "):
        parts += [name + struct.unpack("3s", header.read(3))[0].partition(b"\0")[0] for _ in range(count())]
    return b" ".join([*parts, text(count())])
