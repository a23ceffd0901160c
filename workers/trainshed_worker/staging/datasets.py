"""Gives a job its dataset."""

import hashlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trainshed.services.blobs import NamedBlob
from trainshed.services.datasets import Contents
from trainshed_worker import archives, caching
from trainshed_worker.context import RankContext
from trainshed_worker.staging import inputs

# A dataset that is ready stays usable when the operator lowers the limits.
_ALREADY_ADMITTED = archives.Limits(sys.maxsize, sys.maxsize)


@dataclass(frozen=True)
class Data:
    directory: Path
    """Holds a folder for each split."""
    readable: Sequence[Path]
    """What the sandbox must show."""


def provide(context: RankContext, contents: Contents) -> Data:
    """Unpacked once, and shared by every job on this machine that reads the same content."""

    def unpack_splits(directory: Path) -> None:
        for name, blob in contents.tars.items():
            inputs.unpack(context, NamedBlob("split.tar", blob), directory / name, _ALREADY_ADMITTED)

    content = repr(sorted((name, blob.sha256) for name, blob in contents.tars.items()))
    directory = (
        context.backend.settings.cache_dir / "datasets" / hashlib.sha256(content.encode()).hexdigest()[:32]
    )
    return Data(caching.use(context, directory, unpack_splits), [directory])
