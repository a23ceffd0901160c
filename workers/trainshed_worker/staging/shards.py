"""Deals the examples of a `lines` dataset out to the ranks."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

from trainshed.domain.datasets import LINES_FILE, TEST_SPLITS
from trainshed.trainers.protocol import Gang

_LINES_BETWEEN_CHECKS = 10_000


def deal(data: Path, shard: Path, gang: Gang, check: Callable[[], None], multiline: bool) -> None:
    """Rank R gets examples R, R + N, R + 2N and so on. Every rank can test on all of a test split."""
    shard.mkdir()
    for split in data.iterdir():
        if split.name in TEST_SPLITS:
            (shard / split.name).symlink_to(split)
            continue
        (shard / split.name).mkdir()
        with (split / LINES_FILE).open("rb") as lines, (shard / split.name / LINES_FILE).open("wb") as own:
            share = _whole_examples(lines, gang) if multiline else islice(lines, gang.rank, None, gang.nodes)
            for count, line in enumerate(share):
                own.write(line)
                if count % _LINES_BETWEEN_CHECKS == 0:
                    check()


def _whole_examples(lines: Iterable[bytes], gang: Gang) -> Iterator[bytes]:
    """Preparation has left one blank line after each."""
    example = 0
    for line in lines:
        if example % gang.nodes == gang.rank:
            yield line
        example += line == b"\n"
