"""What is installed in a runtime, for a model's manifest.

Every job asks, and a user's build may have written the runtime, so only the names of files are read.
"""

import os
import platform
import re
import site
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from trainshed import __version__
from trainshed.runtimes import python

_MAX_ENTRIES = 20_000
_CONDA_RECORD = re.compile(r"([\w.+-]+)-([\w.!+]+)-[\w.+]+\.json", re.ASCII)
_PYTHON_RECORD = re.compile(r"([\w.]+)-([\w.!+]+)(?:-py[\d.]+)?\.(?:dist|egg)-info", re.ASCII)


def describe(prefix: Path, *, sees_machine_packages: bool = False) -> dict[str, Any]:
    """The fields of a manifest's `runtime`."""
    machine = site.getsitepackages([sys.base_prefix]) if sees_machine_packages else []
    packages = _found([prefix / "conda-meta", prefix / "conda" / "conda-meta"], _CONDA_RECORD)
    packages |= _found([*map(Path, machine), *prefix.glob("lib/python*/site-packages")], _PYTHON_RECORD)
    is_our_python = os.path.realpath(prefix / "bin" / "python") == str(python.interpreter())
    return _fields(packages, platform.python_version() if is_our_python else packages.get("python"))


def describe_records(records: Sequence[Path]) -> dict[str, Any]:
    """Likewise, from the paths of conda's and Python's records in an image. A later one wins."""
    names = [record.name for record in records]
    packages = _named(names, _CONDA_RECORD) | _named(names, _PYTHON_RECORD)
    minors = (found[1] for record in records if (found := re.search(r"/python(3\.\d+)/", f"/{record}")))
    return _fields(packages, packages.get("python") or next(minors, None))


def _fields(packages: dict[str, str], python_version: str | None) -> dict[str, Any]:
    return {
        "trainshed": __version__,
        "platform": f"{platform.system()} {platform.machine()}",
        "python": python_version,
        "packages": dict(sorted(packages.items())),
    }


def _found(folders: Iterable[Path], record: re.Pattern[str]) -> dict[str, str]:
    versions: dict[str, str] = {}
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as entries:
            versions |= _named((entry.name for entry in entries), record)
    return versions


def _named(names: Iterable[str], record: re.Pattern[str]) -> dict[str, str]:
    matches = map(record.fullmatch, islice(names, _MAX_ENTRIES))
    return {found[1].lower().replace("_", "-"): found[2] for found in matches if found}
