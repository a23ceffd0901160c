"""The `files` format: everything as it was uploaded, with archives unpacked."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from trainshed.domain.errors import JobFailure
from trainshed_worker.archives import Entry
from trainshed_worker.archives.messages import quoted
from trainshed_worker.programs.preparation.split import Part, Split, SplitSpotter
from trainshed_worker.programs.preparation.staging import chunks_of

# Files that are of no use without their neighbours.
_PART_OF = {
    "an LMDB database": re.compile(r"(data|lock)\.mdb|.*\.lmdb-lock"),
    "a LevelDB database": re.compile(r"MANIFEST-\d+|\d+\.(ldb|sst)"),
    "a Zarr array": re.compile(r"\.zarray|\.zgroup|zarr\.json"),
    "a saved Hugging Face or TensorFlow dataset": re.compile(r"dataset_(info|dict)\.json"),
}


class FilesSplit(Split):
    unit = "files"
    keeps_packed_files = True

    def take(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if entry.content is not None:
                self.stage.add(entry.path, entry.place, chunks_of(entry.content), executable=entry.executable)
                self.count += 1

    def check_carving(self, part: Part) -> None:
        by_extension: dict[str, str] = {}
        splits = SplitSpotter()
        for file in self.stage.files():
            path = PurePosixPath(file.path)
            _require_standalone(path)
            if len(by_extension) < 2:
                by_extension.setdefault(path.suffix.lower(), quoted(file.path))
            splits.refuse_a_second(path, quoted(file.path))
        if self.count == 1:
            raise JobFailure(
                "cannot_split",
                f"test_fraction deals out whole files, and the {self.place} has just one. "
                "Use the `lines` format to split it by line, or upload a test split of its own.",
            )
        if len(by_extension) > 1:
            self.warnings.add(
                "test_fraction dealt out files of different kinds one by one, and may have parted "
                "an example from its labels",
                " and ".join(by_extension.values()),
            )


def _require_standalone(path: PurePosixPath) -> None:
    for whole, part in _PART_OF.items():
        if part.fullmatch(path.name):
            raise JobFailure(
                "cannot_split",
                f"test_fraction deals out whole files, but {quoted(str(path))} is part of {whole}, "
                "which that would tear apart. Upload a test split of its own instead.",
            )
