"""Gathers a prediction's datafiles in one folder. One that cannot be unpacked spoils no other."""

from collections.abc import Callable, Iterator
from pathlib import Path

from trainshed.domain.errors import JobFailure
from trainshed.runtimes.cache import remove_tree
from trainshed.schemas.predictions import PredictionResult
from trainshed_worker import archives
from trainshed_worker.archives.messages import Warnings, quoted

_DATAFILE_AT_FAULT = ("bad_archive", "name_collision")


class Gathering:
    def __init__(self, folder: Path, spare: Path, limits: archives.Limits, check: Callable[[], None]) -> None:
        """Each datafile is unpacked in `spare` first, so that a broken one leaves nothing in `folder`."""
        self._folder, self._spare, self._check = folder, spare, check
        self._total = archives.Intake(limits)
        self._unpacking_warnings: list[str] = []
        self._renamed = Warnings()
        self.refused: list[PredictionResult] = []
        self.files = 0
        folder.mkdir(parents=True)

    @property
    def warnings(self) -> list[str]:
        return [*self._unpacking_warnings[:10], *self._renamed.as_list()]

    def add(self, id: str, name: str, source: Path) -> None:
        try:
            warnings = archives.unpack(source, name, self._spare, self._total.limits, self._check)
            self._adopt(id, name)
            self._unpacking_warnings += warnings
        except JobFailure as failure:
            if failure.code not in _DATAFILE_AT_FAULT:
                raise
            self.refused.append(PredictionResult(input=name, error=failure.message))
        finally:
            remove_tree(self._spare)

    def _adopt(self, id: str, name: str) -> None:
        sizes = [(self._spare / path).stat().st_size for path in self._unpacked()]
        if not sizes:
            raise JobFailure("bad_archive", f"{quoted(name)} holds no files.")
        self._total.charge(quoted(name), entries=len(sizes), size=sum(sizes))
        target = self._folder
        if any(map(self._is_taken, self._unpacked())):
            target = self._folder / id
            self._renamed.add("Put in a folder named by the datafile's id, because a name was taken", id)
            if target.exists():
                raise JobFailure("name_collision", f"Other inputs have both its files' names and {id}.")
        for path in self._unpacked():
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            (self._spare / path).rename(target / path)
        self.files += len(sizes)

    def _unpacked(self) -> Iterator[Path]:
        for path in self._spare.rglob("*"):
            self._check()
            if path.is_file():
                yield path.relative_to(self._spare)

    def _is_taken(self, path: Path) -> bool:
        return (self._folder / path).exists() or any((self._folder / each).is_file() for each in path.parents)
