"""What the three formats have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import compress
from pathlib import PurePosixPath
from typing import ClassVar, NamedTuple

from trainshed.domain.errors import JobFailure
from trainshed.domain.splitting import split_suggested_by
from trainshed_worker.archives import Entry
from trainshed_worker.archives.messages import Warnings, quoted
from trainshed_worker.programs.preparation.packing import Member
from trainshed_worker.programs.preparation.staging import Stage


def is_hidden(path: str) -> bool:
    """Such as what is in `.git` or `.ipynb_checkpoints`."""
    return "/." in f"/{path}"


class SplitSpotter:
    """Keeps files such as `train.txt` and `test.txt` from being mixed into one split."""

    def __init__(self) -> None:
        self._first: tuple[str, str] | None = None

    def refuse_a_second(self, path: PurePosixPath, place: str) -> None:
        # The innermost name decides: `eval/train.txt` is training data.
        names = [path.stem, *reversed(path.parent.parts)]
        if suggested := next(filter(None, map(split_suggested_by, names)), None):
            first_split, first_place = self._first = self._first or (suggested, place)
            if suggested != first_split:
                raise JobFailure(
                    "several_splits",
                    f"{first_place} and {place} look like different splits. "
                    "Upload one datafile a split, and name each under `splits`.",
                )


class Part(NamedTuple):
    """What a split's datafiles hold of one split: all of it, unless an image archive's folders give more."""

    name: str
    group_sizes: Mapping[str, int]
    """The runs of examples that are each carved in proportion, in the order that `members` takes them."""
    members: Callable[[Iterator[bool]], Iterator[Member]]
    """Its argument says of each example in turn whether to include it."""


class Split(ABC):
    """One split of one format: it takes in datafiles, is checked, and gives out the members of a tar."""

    unit: ClassVar[str]
    """What an example is, in the plural."""
    keeps_packed_files: ClassVar[bool] = False

    def __init__(self, name: str, stage: Stage, warnings: Warnings) -> None:
        self.name, self.place = name, f"split {quoted(name)}"
        self.stage = stage
        self.warnings = warnings
        self.count = 0

    @abstractmethod
    def take(self, entries: Iterable[Entry]) -> None:
        """Stage one datafile's entries and count its examples."""

    def check(self) -> None:
        """Refuse what shows only once every datafile is in."""
        if not self.count:
            ignored = " ".join(self.warnings.as_list())
            message = f"The {self.place} holds no {self.unit}. Check its datafiles and the format. {ignored}"
            raise JobFailure("empty_split", message.strip())

    def check_carving(self, part: Part) -> None:
        """Refuse a `test_fraction` that would leave nothing to test on, or nothing usable."""
        if self.count == 1:
            raise JobFailure(
                "cannot_split",
                f"test_fraction needs at least two {self.unit}, and the {self.place} "
                "has just one. Add more, or upload a test split of its own.",
            )

    def parts(self) -> Iterator[Part]:
        yield Part(self.name, {"": self.count}, self.members)

    def members(self, wanted: Iterator[bool], folder: str = "") -> Iterator[Member]:
        for file in compress(self.stage.files(folder), wanted):
            yield Member(file.path.removeprefix(folder), self.stage.chunks(file), file.executable)
