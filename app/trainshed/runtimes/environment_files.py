"""Recognises the files in which a project says what to install.

The command line uses this to choose one, and a worker to warn about one that a job does not name.
"""

import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

REQUIREMENTS = "requirements.txt"
MAX_BYTES = 8 * 1024 * 1024
_CONDA_FILES = ("environment.yml", "environment.yaml")
_METADATA_START = re.compile(r"^# /// script *\n", re.MULTILINE)
_METADATA_REST = re.compile(r"((?:#(?: .*)?\n)*?)# /// *$", re.MULTILINE)


def find(folder: Path, command: Sequence[str]) -> list[str]:
    """The environment files that `command` might want in `folder`, the likeliest first."""
    project = ["pyproject.toml"] if _lists_dependencies(folder / "pyproject.toml") else []
    is_locked = (folder / "uv.lock").is_file() or (folder / "poetry.lock").is_file()
    conda = [name for name in _CONDA_FILES if (folder / name).is_file()]
    listing = [REQUIREMENTS] if (folder / REQUIREMENTS).is_file() else []
    # A conda or requirements file usually installs the project too, with `-e .`, and more besides.
    others = [*project, *conda, *listing] if is_locked else [*conda, *listing, *project]
    return [*_scripts_with_metadata(folder, command), *others]


def inline_metadata(script: Path) -> str | None:
    """The TOML in a script's `# /// script` comment."""
    with script.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MAX_BYTES)
    start = _METADATA_START.search(text)
    if not start or not (rest := _METADATA_REST.match(text, start.end())):
        return None
    return re.sub(r"(?m)^# ?", "", rest[1])


def table(document: Any, *keys: str) -> dict[str, Any]:
    """The table at these keys of a TOML document, or an empty one."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def _scripts_with_metadata(folder: Path, command: Sequence[str]) -> Iterator[str]:
    for argument in command:
        name = PurePosixPath(argument)
        if name.suffix == ".py" and not name.is_absolute() and ".." not in name.parts:
            try:
                if inline_metadata(folder / name) is not None:
                    yield str(name)
            except OSError:
                continue
            return


def _lists_dependencies(path: Path) -> bool:
    """Many a pyproject.toml holds only the settings of a linter."""
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        return False
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError):
        return True  # so that its fault is reported, and not a missing module
    return bool(table(document, "project") or table(document, "tool", "poetry"))
