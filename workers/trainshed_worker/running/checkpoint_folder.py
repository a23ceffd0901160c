"""The checkpoint folder on disk: reading how it stands, and putting a stored one back."""

import os
import stat
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trainshed.domain.blobs import Blob
from trainshed.domain.checkpoints import Checkpoint, Stamp
from trainshed_worker.machine import job_files
from trainshed_worker.machine.job_files import JobFile

Select = Callable[[Sequence[str]], Sequence[str]]
_PERMISSIONS = 0o777


@dataclass(frozen=True)
class Snapshot:
    """What is worth saving of the folder. Two are equal if their files and links are."""

    files: Mapping[str, JobFile] = field(default_factory=dict)
    links: Mapping[str, str] = field(default_factory=dict)
    others: Mapping[str, os.stat_result] = field(default_factory=dict, compare=False)
    """Of links and folders. A folder's time changes with every unfinished file in it."""
    warnings: Sequence[str] = field(default=(), compare=False)

    def differences(self, other: "Snapshot") -> set[str]:
        files = {
            name for name in {*self.files, *other.files} if self.files.get(name) != other.files.get(name)
        }
        return files | {name for name, _ in self.links.items() ^ other.links.items()}

    def stored_as(self, blobs: Mapping[str, Blob], logs: Iterable[str]) -> Checkpoint:
        stamps = {
            **{name: Stamp(file.mode, file.fingerprint.modified_ns) for name, file in self.files.items()},
            **{name: Stamp(each.st_mode, each.st_mtime_ns) for name, each in self.others.items()},
        }
        return Checkpoint(blobs, self.links, stamps, frozenset(logs))


def look(boundary: Path, folder: Path, select: Select) -> Snapshot:
    listing = job_files.list_folder(boundary, folder, keep_links=True)
    files = {name: listing.files[name] for name in select(sorted(filter(_is_finished, listing.files)))}
    # An empty folder is left out: a framework would take `checkpoint-20/` for its newest checkpoint.
    folders = _folders_above(files)
    links = {
        name: target
        for name, target in listing.links.items()
        if _is_finished(name) and (target in folders or (name in files and target in files))
    }
    others = {name: listing.others[name] for name in (*links, *folders, *_folders_above(links))}
    return Snapshot(files, links, others, listing.warnings)


def restore(folder: Path, checkpoint: Checkpoint, download: Callable[[Blob, Path], object]) -> None:
    # Links come last, so that nothing is written through one.
    for name in _folders_above([*checkpoint.files, *checkpoint.links]):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, blob in checkpoint.files.items():
        if name not in checkpoint.links:
            download(blob, folder / name)
    for name, target in checkpoint.links.items():
        (folder / name).symlink_to(os.path.relpath(folder / target, (folder / name).parent))
    for name, stamp in checkpoint.stamps.items():
        path = folder / name
        if not path.is_symlink():
            path.chmod(stamp.mode & _PERMISSIONS | (stat.S_IRWXU if path.is_dir() else stat.S_IRUSR))
        os.utime(path, ns=(stamp.modified_ns, stamp.modified_ns), follow_symlinks=False)


def _is_finished(name: str) -> bool:
    return ".tmp/" not in f"{name}/"


def _folders_above(names: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for name in names:
        while (name := name.rpartition("/")[0]) and name not in folders:
            folders.add(name)
    return folders
