"""What is installed in a runtime, for a model's manifest.

Every job asks, and a user's build may have written the runtime, so only the names of files are read.
"""

import os
import platform
import re
import site
import sys
from collections.abc import Iterable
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
    return {
        "trainshed": __version__,
        "platform": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version() if is_our_python else packages.get("python"),
        "packages": dict(sorted(packages.items())),
    }


def _found(folders: Iterable[Path], record: re.Pattern[str]) -> dict[str, str]:
    versions: dict[str, str] = {}
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as entries:
            matches = (record.fullmatch(entry.name) for entry in islice(entries, _MAX_ENTRIES))
            versions |= {found[1].lower().replace("_", "-"): found[2] for found in matches if found}
    return versions
