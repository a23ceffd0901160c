"""What the three formats have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress
from pathlib import PurePosixPath
from typing import ClassVar

from trainshed.domain.errors import JobFailure
from trainshed.domain.splitting import split_suggested_by
from trainshed_worker.archives import Entry
from trainshed_worker.archives.messages import Warnings, quoted
from trainshed_worker.preparation.packing import Member
from trainshed_worker.preparation.staging import Stage

ONE_DATAFILE_A_SPLIT = "Upload one datafile a split, and name each under `splits`."


def several_splits(place: str, other_place: str) -> JobFailure:
    return JobFailure(
        "several_splits", f"{place} and {other_place} look like different splits. {ONE_DATAFILE_A_SPLIT}"
    )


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
                raise several_splits(first_place, place)


class Split(ABC):
    """One split of one format: it takes in datafiles, is checked, and gives out the members of a tar."""

    unit: ClassVar[str]
    """What an example is, in the plural."""
    keeps_packed_files: ClassVar[bool] = False

    def __init__(self, name: str, stage: Stage, warnings: Warnings) -> None:
        self.place = f"split {quoted(name)}"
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

    def check_carving(self) -> None:
        """Refuse a `test_fraction` that would leave nothing to test on, or nothing usable."""
        if self.count == 1:
            raise JobFailure(
                "cannot_split",
                f"test_fraction needs at least two {self.unit}, and the {self.place} "
                "has just one. Add more, or upload a test split of its own.",
            )

    def group_sizes(self) -> Mapping[str, int]:
        """The runs of examples that are each carved in proportion, in the order that `members` takes them."""
        return {"": self.count}

    def members(self, wanted: Iterator[bool]) -> Iterator[Member]:
        """`wanted` says of each example in turn whether to include it."""
        for file in compress(self.stage.files(), wanted):
            yield Member(file.path, self.stage.chunks(file), file.executable)
