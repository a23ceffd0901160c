"""Finds the examples that Vowpal Wabbit misread. Its warnings seldom name a line, so each is tried."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from . import labels
from .forms import Form, Share
from .learner import BadExample, Learner
from .options import Options
from .task import WARNING, Failure, say

_LISTED = 1000
_LISTING = "malformed-lines.txt"


def truncation(share: Share, twin: Options, index: int, cause: str) -> Failure:
    """The parser stopped after `index` examples. In text those are lines, but a line of JSON holds many."""
    where = f"the {share.split} split: {cause:.500}"
    if share.form is Form.JSON:
        if first := next(filter(None, _verdicts(share, twin)), None):
            where = f"at {first}"
    elif line := share.line(index):
        where = f"at {share.place(line[0])}, {line[1].strip()!r:.200}: {cause:.500}"
    return Failure("truncated_read", f"Vowpal Wabbit stopped reading {where}")


def report(share: Share, twin: Options, output: Path) -> str | None:
    """Warn of them and list them, or fail if there is no other. Return the first, if there is one."""
    found: list[str] = []
    count = total = 0
    for verdict in _verdicts(share, twin):
        total += 1
        count += verdict is not None
        if verdict and count <= _LISTED:
            found.append(verdict)
    if not found:
        return None
    with (output / _LISTING).open("a", encoding="utf-8") as listing:
        listing.writelines(f"{each}\n" for each in found)
    scope = "this rank's" if share.nodes > 1 else "the"
    unit = "examples" if share.form is Form.GROUP else "lines"
    summary = f"{count:,} of {scope} {total:,} {share.split} {unit} {'is' if count == 1 else 'are'} malformed"
    if count == total:
        raise Failure("bad_dataset", f"{summary}. The first is {found[0]}")
    say(f"{WARNING}{summary}, and the output {_LISTING} has more on that. The first is {found[0]}")
    return found[0]


def _verdicts(share: Share, twin: Options) -> Iterator[str | None]:
    """For each example in turn, where it is and what is wrong with it, or None."""
    with closing(Learner(twin, reads_like=twin)) as learner:
        for number, example in share.examples():
            try:
                learner.learn(example)
            except BadExample as cause:
                start = "the example at " if share.form is Form.GROUP else ""
                advice = labels.advice_on(example, str(cause))
                yield f"{start}{share.place(number)}, {example.strip()!r:.200}: {cause}{advice}"
            else:
                yield None
