"""The three forms in which Vowpal Wabbit reads examples, and how a split's text divides into them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import groupby, islice
from pathlib import Path

from .catalog import JSON
from .options import Options

Numbered = tuple[int, str]
"""A line or a whole example, with no final line end, after the number of its first line."""

# Each comes before those that it is built on, since a model stores them all.
_MULTI_LINE = (
    *("search_task", "slates", "ccb_explore_adf", "cbify_ldf", "explore_eval"),
    *("cb_explore_adf", "cb_adf", "csoaa_ldf", "wap_ldf"),
)
_SPREAD_ONE_LINE = frozenset({"cb", "cb_explore", "cbify", "warm_cb"})
"""These make the examples of a multi-line reduction out of single lines."""


class Form(Enum):
    LINE = auto()
    GROUP = auto()
    """Several lines of text, which a blank line ends."""
    JSON = auto()
    """One line, even for a multi-line reduction."""


def multi_line_reduction(options: Options) -> str | None:
    if options.keys() & _SPREAD_ONE_LINE:
        return None
    return next((name for name in _MULTI_LINE if name in options), None)


def form_of(options: Options) -> Form:
    if options.keys() & JSON:
        return Form.JSON
    return Form.GROUP if multi_line_reduction(options) else Form.LINE


def misfit(options: Options, dataset_is_multiline: bool) -> str | None:
    """Why these options would misread the dataset, if they would."""
    form = form_of(options)
    if (form is Form.GROUP) == dataset_is_multiline:
        return None
    if form is Form.GROUP:
        return (
            f"--{multi_line_reduction(options)} reads examples of several lines, and this dataset has "
            "dropped the blank lines between them; create it with `lines: {multiline: true}`"
        )
    if form is Form.JSON:
        return "an example in JSON is one line, so create the dataset without `lines: {multiline: true}`"
    return (
        "the dataset has `lines: {multiline: true}`, and these options read an example a line; "
        "add a multi-line reduction, such as --cb_explore_adf, --csoaa_ldf or --search"
    )


def examples_in(lines: Iterable[Numbered], form: Form) -> Iterator[Numbered]:
    """A blank line must come as the empty string."""
    for has_text, run in groupby(lines, key=lambda each: bool(each[1])):
        if has_text and form is Form.GROUP:
            numbers, texts = zip(*run, strict=True)
            yield numbers[0], "\n".join(texts)
        elif has_text:
            yield from run


@dataclass(frozen=True)
class Share:
    """The examples of a split that one rank reads: every `nodes`th, which `file` holds."""

    split: str
    form: Form
    file: Path
    whole: Path
    rank: int = 0
    nodes: int = 1

    def examples(self) -> Iterator[Numbered]:
        """Numbered as in the whole split."""
        with self.whole.open(encoding="utf-8") as text:
            lines = enumerate((line.removesuffix("\n") for line in text), 1)
            yield from islice(examples_in(lines, self.form), self.rank, None, self.nodes)

    def line(self, index: int) -> Numbered | None:
        """The line at this index of `file`, numbered as in the whole split."""
        ending = "\n" if self.form is Form.GROUP else ""
        lines = (
            line for first, text in self.examples() for line in enumerate((text + ending).split("\n"), first)
        )
        return next(islice(lines, index, None), None)

    def place(self, number: int) -> str:
        return f"line {number:,} of the {self.split} split"
