"""An image as a sandbox's root: its layers, and a fresh one on top that takes what the command writes."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from trainshed_worker.drivers.command import Root

_MADE_FIRST = ("proc", "dev")
_SETSID = ("usr/bin/setsid", "bin/setsid")


def prepare(root: Root, mounts: Sequence[tuple[str, ...]]) -> tuple[list[str], list[str]]:
    """Bubblewrap's options for a root that can take these mounts, and what comes before the program."""
    scratch = Path(tempfile.mkdtemp(dir=root.scratch))
    points, work, changes = scratch / "points", scratch / "work", root.changes or scratch / "changes"
    for folder in (points, work, changes):
        folder.mkdir()
    _make_mount_points(points, mounts)
    # Images are made to be run as root. It is still the worker's user, with no capabilities.
    options = ["--uid", "0", "--gid", "0"]
    options += (part for layer in (*root.layers, points) for part in ("--overlay-src", str(layer)))
    options += ["--overlay", str(changes), str(work), "/"]
    for setsid in _SETSID:
        if os.path.lexists(root.layers[0] / setsid):
            return options, [f"/{setsid}", "--"]
    return [*options, "--new-session"], []


def _make_mount_points(layer: Path, mounts: Sequence[tuple[str, ...]]) -> None:
    """A layer of ours holds them all, and so hides whatever the image has at those paths.

    Otherwise a link in the image could lead a mount, or the making of its folder, somewhere else.
    """
    made = list(_MADE_FIRST)
    for name in made:
        (layer / name).mkdir()
    for option, *source, place in mounts:
        name = place.lstrip("/")
        if any(name == each or name.startswith(f"{each}/") for each in made):
            continue  # it lies in another mount
        made.append(name)
        point = layer / name
        point.parent.mkdir(parents=True, exist_ok=True)
        if option == "--symlink":
            point.symlink_to(source[0])
        elif option == "--tmpfs" or Path(source[0]).is_dir():
            point.mkdir()
        else:
            point.touch()
