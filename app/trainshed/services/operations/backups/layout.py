"""What a backup directory holds. Every later release must be able to restore it.

backup.json                     the manifest; replacing it is what completes a backup
snapshots/NAME/TABLE.copy.gz    a table, in the text format of COPY, which every Postgres reads
snapshots/NAME/blobs.sqlite     the key, size and SHA-256 of each blob that those tables refer to
blobs/KEY                       shared by one backup and the next, since a key's content never changes
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from trainshed.domain.errors import TrainshedError
from trainshed.runtimes.cache import try_lock

FORMAT = 1
COPY_SETTINGS = (
    "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 3"
)
PATIENT_SETTINGS = "; ".join(
    f"SET LOCAL {name}_timeout = 0" for name in ("lock", "statement", "idle_in_transaction_session")
)
BLOB_INDEX = "blobs.sqlite"
_LOCK = "backup.lock"

Name = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class TableCopy(BaseModel):
    name: Name
    columns: list[str]


class Manifest(BaseModel):
    format: Literal[1] = 1
    trainshed_version: str
    revision: str
    """The schema's, as Alembic names it."""
    created_at: datetime
    service_created_at: datetime | None
    """Tells one service from another, and survives a restore."""
    secret_key_ids: list[str]
    """Of the keys that sealed something in the tables. The keys themselves are not in a backup."""
    snapshot: Name
    tables: list[TableCopy]
    """Each comes after those that it refers to."""
    checksums: dict[Name, str] = {}
    """The SHA-256 of each file of the snapshot."""
    blobs: int = 0
    blob_bytes: int = 0


@dataclass(frozen=True)
class BackupDirectory:
    root: Path

    @property
    def blobs(self) -> Path:
        return self.root / "blobs"

    @property
    def snapshots(self) -> Path:
        return self.root / "snapshots"

    @property
    def _manifest(self) -> Path:
        return self.root / "backup.json"

    def manifest(self) -> Manifest | None:
        if not self._manifest.exists():
            return None
        try:
            fields = json.loads(self._manifest.read_bytes())
            if fields["format"] > FORMAT:
                raise TrainshedError(f"{self.root} holds a backup from a newer Trainshed. Upgrade this one.")
            return Manifest.model_validate(fields)
        except (ValueError, KeyError, TypeError):
            raise damaged(self._manifest) from None

    def complete(self, manifest: Manifest) -> None:
        snapshot, draft = self.snapshots / manifest.snapshot, self._manifest.with_suffix(".new")
        draft.write_text(manifest.model_dump_json(indent=2))
        for path in (*snapshot.iterdir(), snapshot, self.snapshots, draft):
            _flush(path)
        draft.replace(self._manifest)
        _flush(self.root)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A backup removes what it no longer needs, so it takes no directory that holds anything else."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(self.root.iterdir()) and not (self.root / _LOCK).exists():
            raise TrainshedError(f"{self.root} holds other files. Choose a new or empty directory.")
        self.root.chmod(0o700)
        with (self.root / _LOCK).open("a") as lock:
            if not try_lock(lock.fileno()):
                raise TrainshedError(f"Another backup is writing to {self.root}. Wait for it.")
            yield


def table_file(name: str) -> str:
    return f"{name}.copy.gz"


def checksum(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def damaged(path: Path) -> TrainshedError:
    return TrainshedError(f"The backup's {path} is missing or damaged. Use another copy of the backup.")


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
