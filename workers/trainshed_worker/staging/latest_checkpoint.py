"""Picks the entry of a restored checkpoint folder that `{{checkpoint.latest}}` stands for.

The newest entry alone would often be a log, or the model that a trainer exports beside its checkpoints.
So entries are ranked by how much they look like a checkpoint, and then by age.
"""

import re
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

WEIGHTS_SUFFIXES = (
    *(".bin", ".ckpt", ".gguf", ".h5", ".hdf5", ".joblib", ".keras", ".model", ".msgpack", ".npy", ".npz"),
    *(".onnx", ".pb", ".pickle", ".pkl", ".pt", ".pth", ".safetensors", ".tar"),
)
_TEXT_SUFFIXES = (".json", ".jsonl", ".txt", ".csv", ".tsv", ".yaml", ".yml", ".md")

_WORD = r"(?<![a-z])(?:checkpoint|ckpt|chkpt|snapshot|step|epoch|iter|iteration|last|latest)"
_SAYS_CHECKPOINT = re.compile(rf"{_WORD}s?(?![a-z])|^\d+(?:\.\w+)?$")
_NAMES_ONE_CHECKPOINT = re.compile(rf"{_WORD}[-_=.]?\d|^(?:\d+|last|latest)$")
_PLURALS = ("checkpoints", "ckpts", "snapshots")
_NEVER = re.compile(r"^(?:\.|tmp[-_])|^(?:logs?|wandb|tensorboard|mlruns)$|\.tfevents\.|\.(?:log|lock|tmp)$")
_MAX_POINTER_BYTES = 255
_MAX_DEPTH = 8


class _Likeness(IntEnum):
    TEXT = 0
    UNKNOWN = 1
    NAMED_TEXT = 2
    WEIGHTS = 3
    NAMED = 4


class _Candidate(NamedTuple):
    likeness: _Likeness
    modified_ns: int
    numbers: list[int]
    """Those in its name, which order entries of the same age."""
    path: Path


def find(folder: Path) -> Path | None:
    best = max(_candidates(folder, 0), default=None)
    return best.path if best else None


def _candidates(folder: Path, depth: int) -> Iterator[_Candidate]:
    for path in folder.iterdir():
        name = path.name.lower()
        # A link, such as `latest`, leads to an entry that is a candidate itself.
        if _NEVER.search(name) or path.is_symlink():
            continue
        numbers = [int(digits) for digits in re.findall(r"\d+", name)]
        if path.is_dir() and depth < _MAX_DEPTH:
            yield from _in_folder(path, numbers, depth + 1)
        elif not _names_a_sibling(path):
            yield _Candidate(_likeness_of_file(name), path.stat().st_mtime_ns, numbers, path)


def _in_folder(folder: Path, numbers: list[int], depth: int) -> Iterator[_Candidate]:
    """A folder either is a checkpoint, as `checkpoint-500` is, or holds some, as `lightning_logs` does."""
    name, inside = folder.name.lower(), list(_candidates(folder, depth))
    if not inside:
        return
    likeness = max(each.likeness for each in inside)
    if name in _PLURALS or (likeness is _Likeness.NAMED and not _NAMES_ONE_CHECKPOINT.search(name)):
        yield from inside
        return
    if _is_named_as_checkpoint(name):
        likeness = _Likeness.NAMED
    yield _Candidate(likeness, max(each.modified_ns for each in inside), numbers, folder)


def _likeness_of_file(name: str) -> _Likeness:
    suffix = Path(name).suffix
    if _is_named_as_checkpoint(name):
        return _Likeness.NAMED_TEXT if suffix in _TEXT_SUFFIXES else _Likeness.NAMED
    if suffix in WEIGHTS_SUFFIXES:
        return _Likeness.WEIGHTS
    return _Likeness.TEXT if suffix in _TEXT_SUFFIXES else _Likeness.UNKNOWN


def _is_named_as_checkpoint(name: str) -> bool:
    """The best one is often saved without the optimizer's state."""
    return _SAYS_CHECKPOINT.search(name) is not None and "best" not in name


def _names_a_sibling(file: Path) -> bool:
    """Whether it only points to a checkpoint, as DeepSpeed's `latest` does."""
    if not (file.name.startswith("latest") and file.is_file()) or file.stat().st_size > _MAX_POINTER_BYTES:
        return False
    text = file.read_text(errors="replace").strip()
    return any(sibling.name == text for sibling in file.parent.iterdir())
