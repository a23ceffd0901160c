"""Reads what a job's environment file asks for, as far as the worker must know to hand it on."""

import enum
import hashlib
import json
import os
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from trainshed.domain.errors import JobFailure
from trainshed.domain.fields import Text
from trainshed.runtimes import environment_files
from trainshed.runtimes.environment_files import MAX_BYTES, table
from trainshed.trainers.command.environment import first_local_requirement
from trainshed.trainers.protocol import Plan, PythonRuntime

_MAX_CONDA_FILE_BYTES = 256 * 1024
_PACKAGING_FILES = re.compile(r"pyproject\.toml|setup\.(py|cfg)|uv\.toml|.*\.(lock|whl|tar\.gz)")
_LISTING_SUFFIXES = ("", ".txt", ".in", ".pip", ".zip")
_WORD = re.compile(r"(?:-[rc])?([\w.+-]+)")


class Kind(enum.Enum):
    REQUIREMENTS = enum.auto()
    UV_PROJECT = enum.auto()
    POETRY_PROJECT = enum.auto()
    PACKAGE = enum.auto()
    """One whose dependencies only its build can tell, as with a setup.py."""
    SCRIPT = enum.auto()
    CONDA = enum.auto()


@dataclass(frozen=True)
class Declaration:
    kind: Kind
    path: Path
    """Within the code."""
    text: str
    """Of a script, only its metadata."""
    pinned_python: str | None = None
    requires_python: str = ""
    is_package: bool = False
    """Of a Poetry project: whether it has modules of its own to install."""
    conda: Sequence[str] = ()
    channels: Sequence[str] = ()
    pip: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def stands_alone(self) -> bool:
        """Whether it can be installed without the rest of the code."""
        return self.kind is Kind.REQUIREMENTS and not first_local_requirement(self.text)


class _PipPart(BaseModel):
    model_config = ConfigDict(extra="forbid")
    pip: list[Text] | None


class _CondaFile(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    channels: list[Text] | None = None
    dependencies: list[Text | _PipPart] = Field(max_length=5000)
    variables: dict[Text, Text] | None = None


def read(code: Path, name: str) -> Declaration:
    path, file = Path(name), code / name
    if not _is_file_of(code, file):
        raise _failure(f"`environment_file` names {name}, which is not a file of the code.")
    is_conda = path.suffix.lower() in (".yml", ".yaml")
    if file.stat().st_size > (limit := _MAX_CONDA_FILE_BYTES if is_conda else MAX_BYTES):
        raise _failure(f"{name} is larger than {limit} bytes.")
    try:
        if is_conda:
            return _conda(path, _text(file))
        if path.name == "pyproject.toml":
            return _project(code, path)
        if path.name == "setup.py":
            return Declaration(Kind.PACKAGE, path, _text(file))
        if path.suffix == ".py":
            return _script(path, environment_files.inline_metadata(file))
    except (tomllib.TOMLDecodeError, yaml.YAMLError, RecursionError) as error:
        raise _failure(f"{name} cannot be read: {error}") from None
    return Declaration(Kind.REQUIREMENTS, path, _text(file))


def unread_file_warning(code: Path, plan: Plan) -> list[str]:
    if not isinstance(plan.runtime, PythonRuntime) or plan.runtime.file:
        return []
    found = environment_files.find(code, [argument for step in plan.steps for argument in step.argv])
    return [
        f"What {name} lists was not installed. To install it, add `environment_file: {name}` to the solver."
        for name in found
        if name != environment_files.REQUIREMENTS
    ][:1]


def _conda(path: Path, text: str) -> Declaration:
    try:
        # Every scalar stays the text that was typed, so a variable's 1.10 or `on` does too.
        content = _CondaFile.model_validate(_without_blanks(yaml.load(text, yaml.BaseLoader)))
    except ValidationError as error:
        place = error.errors()[0]["loc"][:1] or ["dependencies"]
        raise _failure(
            f"{path} is not a conda environment file: see its `{place[0]}`. `channels` and `dependencies` "
            "are lists of text, and the second may hold a `pip:` list. `variables` maps names to text."
        ) from None
    parts = [each for each in content.dependencies if isinstance(each, _PipPart)]
    return Declaration(
        Kind.CONDA,
        path,
        text,
        conda=[each for each in content.dependencies if isinstance(each, str)],
        channels=content.channels or [],
        pip=list(dict.fromkeys(line for part in parts for line in part.pip or [])),
        variables=content.variables or {},
    )


def _without_blanks(document: Any) -> Any:
    """A key with nothing after it is as good as absent."""
    return (
        {key: value for key, value in document.items() if value} if isinstance(document, dict) else document
    )


def _script(path: Path, metadata: str | None) -> Declaration:
    if metadata is None:
        raise _failure(f"{path} has no `# /// script` comment that lists its dependencies.")
    required = tomllib.loads(metadata).get("requires-python", "")
    return Declaration(Kind.SCRIPT, path, metadata, requires_python=str(required))


def _project(code: Path, path: Path) -> Declaration:
    folder, text = (code / path).parent, _text(code / path)
    document = tomllib.loads(text)
    project, poetry = table(document, "project"), table(document, "tool", "poetry")
    backend = str(table(document, "build-system").get("build-backend", ""))
    is_poetrys = bool(poetry) or backend.startswith("poetry") or (folder / "poetry.lock").exists()
    if is_poetrys and not (folder / "uv.lock").exists():
        kind = Kind.POETRY_PROJECT
    elif project or table(document, "tool", "uv", "workspace"):
        kind = Kind.UV_PROJECT
    elif backend or (folder / "setup.py").exists() or (folder / "setup.cfg").exists():
        kind = Kind.PACKAGE
    else:
        raise _failure(f"{path} lists nothing to install: it has no [project] or [tool.poetry] table.")
    module = re.sub(r"[-.]", "_", str(project.get("name") or poetry.get("name"))).lower()[:60]
    places = (module, f"{module}.py", f"src/{module}")
    has_modules = "packages" in poetry or any((folder / place).exists() for place in places)
    pin = folder / ".python-version"
    pinned = (
        re.search(r"(?m)^(?:cpython[-@])?(3\.\d+(\.\d+)?)\s*$", _text(pin))
        if _is_file_of(code, pin)
        else None
    )
    required = project.get("requires-python") or _as_specifier(
        table(poetry, "dependencies").get("python", "")
    )
    return Declaration(
        kind,
        path,
        text,
        pinned_python=pinned[1] if pinned else None,
        requires_python=str(required),
        is_package=bool(backend) and has_modules and poetry.get("package-mode") is not False,
    )


def _as_specifier(constraint: object) -> str:
    """Poetry's own ways to write a range of Pythons, in the standard form."""
    text = str(constraint).partition("|")[0].strip()
    text = re.sub(r"^\^", ">=", text)
    text = re.sub(r"^~?(3\.\d+)(\.\*)?$", r"==\1.*", text)
    text = re.sub(r"^~(?=\d)", "~=", text)
    return re.sub(r"(?<=\d)\s+(?=[<>!])", ",", re.sub(r"^(?=\d)", "==", text))


def files_of(code: Path) -> Iterator[Path]:
    """Without links, which lead to data and checkpoints."""
    for folder, _, names in os.walk(code):
        yield from (path for name in names if not (path := Path(folder, name)).is_symlink())


def files_that_matter(code: Path, declaration: Declaration | None, setup: Sequence[str]) -> dict[Path, str]:
    """The files that can change what is installed, each with the text in which it may name others.

    They are the packaging files, those that `setup` mentions, and the lists that any of these mention.
    Going by mention takes in every way to include a file, with no need to understand any.
    """
    by_last_word = defaultdict(list)
    pending = []
    for path in files_of(code):
        by_last_word["".join(_WORD.findall(path.name)[-1:])].append(path)
        if _PACKAGING_FILES.fullmatch(path.name):
            pending.append(path)

    def listings_in(text: str) -> Iterator[Path]:
        words = (word for word in set(_WORD.findall(text)) if Path(word).suffix in _LISTING_SUFFIXES)
        return (path for word in words for path in by_last_word.pop(word, []))

    pending += (path for word in _WORD.findall("\n".join(setup)) for path in by_last_word.pop(word, []))
    pending += listings_in(declaration.text if declaration else "")
    found: dict[Path, str] = {}
    while pending:
        if (path := pending.pop()) not in found:
            found[path] = "" if path.suffix in (".lock", ".whl", ".gz", ".zip") else _text(path)
            pending += listings_in(found[path])
    return found


def digest(code: Path, files: Sequence[Path]) -> str:
    total = hashlib.sha256()
    for path in sorted(files):
        with path.open("rb") as file:
            total.update(bytes(path.relative_to(code)) + hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def _is_file_of(code: Path, path: Path) -> bool:
    return os.path.isfile(path) and path.resolve().is_relative_to(code.resolve())  # noqa: PTH113


def _text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES)
    return data.decode(json.detect_encoding(data), "replace")


def _failure(message: str) -> JobFailure:
    return JobFailure("requirements_failed", message)
