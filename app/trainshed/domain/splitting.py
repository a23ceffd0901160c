"""How `test_fraction` carves a test split out of the training examples."""

import random
import re
from collections.abc import Iterable, Iterator, Mapping

CARVED_SPLIT = "test"

_SPLIT_NAME = re.compile(
    r"(?:(train)(?:ing)?|(test)(?:ing)?|(val)(?:id|idation)?|(dev)|(eval))[-_ ]?(?:set|data|images|\d+)?"
)


def splits_after_carving(uploaded: Iterable[str], fraction: float | None) -> list[str]:
    return [*uploaded, CARVED_SPLIT] if fraction else [*uploaded]


def held_out_count(total: int, fraction: float) -> int:
    """The nearest whole share that leaves neither side empty. A lone example stays in training."""
    return min(max(round(total * fraction), 1), total - 1) if total else 0


def held_out(group_sizes: Mapping[str, int], fraction: float, seed: int) -> Iterator[bool]:
    """For each example of each group in turn, whether it goes to the test split.

    This is selection sampling: every subset of the right size is as likely as any other, in constant memory.
    A group's draw depends on no other group, and uses only `random()`, whose sequence Python keeps stable.
    """
    for group, total in group_sizes.items():
        draw = random.Random(f"{seed}/{group}").random
        wanted = held_out_count(total, fraction)
        for remaining in range(total, 0, -1):
            chosen = draw() * remaining < wanted
            wanted -= chosen
            yield chosen


def split_suggested_by(name: str) -> str | None:
    """The split that a folder or file of this name probably holds: `val` for `Validation_set`."""
    match = _SPLIT_NAME.fullmatch(name.lower())
    return next(filter(None, match.groups())) if match else None
