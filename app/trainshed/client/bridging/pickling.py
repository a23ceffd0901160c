"""How a function reaches a job: copied into a pickle, or imported there from the user's own files."""

import ast
import importlib.util
import io
import os
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from trainshed.client.errors import ClientError

Folder = str | os.PathLike[str]

_MODULE_FILES = ("*.py", "*.so", "*.so.*")
_REMEDY = (
    "Have the function itself make that object. Or move the function and that object to the top level of a "
    "module other than the script that you run, and import it: each job then imports that module too."
)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the modules that opening the pickle would import."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()

    def reducer_override(self, value: object) -> Any:
        by_value = super().reducer_override(value)
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, FunctionType | type) and by_value is NotImplemented and value.__module__:
            self.modules.add(value.__module__)
        return by_value


def dump(value: object, what: str, uploaded: Collection[str] = ()) -> bytes:
    """No requirement installs the user's own modules, so all but the `uploaded` ones are pickled by value."""
    file = io.BytesIO()
    with _by_value_except(uploaded), _refusing(what):
        cloudpickle.dump(value, file)
    return file.getvalue()


def pack(function: object, code: Folder | None, target: Path) -> tuple[bytes, set[str]]:
    """Put in `target` the user's files that the job needs. Return the pickle, and the modules among them."""
    uploaded = _copy_folder(Path(code), target) if code is not None else set()
    with suppress(ClientError):
        return dump(function, "objective", uploaded), uploaded
    # What cannot be pickled, such as a C library's handle, is made again when the job imports its module.
    pickler = _Pickler(io.BytesIO())
    with _refusing("objective"):
        pickler.dump(function)
    _copy_modules(pickler.modules, target, uploaded)
    return dump(function, "objective", uploaded), uploaded


def _copy_folder(folder: Path, target: Path) -> set[str]:
    def left_out(parent: str, names: list[str]) -> list[str]:
        return [name for name in names if _is_clutter(Path(parent, name))]

    if not folder.is_dir():
        raise ClientError(f"`code` should be a folder, and {folder} is none.", code="invalid_input")
    shutil.copytree(folder, target, ignore=left_out, dirs_exist_ok=True)
    names = {path.name.partition(".")[0] for path in target.iterdir()}
    return {name for name in names if any(path.parent.samefile(folder) for path in _own_paths(name))}


def _copy_modules(names: Iterable[str], target: Path, copied: set[str]) -> None:
    """Copy those that are the user's own, with their packages, and so on for all that they import."""
    waiting = list(names)
    while waiting:
        name = waiting.pop().partition(".")[0]
        for path in () if name in copied else _own_paths(name):
            copied.add(name)
            for file in _files_of(path):
                copy = target / file.relative_to(path.parent)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
                waiting += _imports_in(file) if file.suffix == ".py" else ()


def _files_of(module: Path) -> list[Path]:
    """With the C libraries that it may load from its own folder."""
    if module.is_file():
        return [module, *module.parent.glob("*.so"), *module.parent.glob("*.so.*")]
    files = []
    for parent, folders, names in os.walk(module):
        folders[:] = [name for name in folders if not _is_clutter(Path(parent, name))]
        files += [Path(parent, name) for name in names if any(map(Path(name).match, _MODULE_FILES))]
    return files


def _imports_in(file: Path) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):  # then nothing can import it either
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module


def _own_paths(name: str) -> list[Path]:
    """The file or the folders of a top-level module, if it is the user's own and a job could import it."""
    try:
        spec = importlib.util.find_spec(name) if name.isidentifier() and name != "__main__" else None
    except ValueError:  # it was made in memory
        return []
    if spec is None:
        return []
    places = spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else [])
    return [path for path in map(Path, places) if _is_own(name, path)]


def _is_own(name: str, path: Path) -> bool:
    is_installed = {"site-packages", "dist-packages"}.intersection(path.parts)
    is_in_the_job = name.partition(".")[0] in {*sys.stdlib_module_names, "cloudpickle"}
    return not is_installed and not is_in_the_job


def _is_clutter(path: Path) -> bool:
    """Hidden files, which may hold tokens, and what belongs to this machine's Python."""
    is_environment = any((path / mark).exists() for mark in ("pyvenv.cfg", "conda-meta"))
    return path.name.startswith(".") or path.name == "__pycache__" or is_environment


@contextmanager
def _by_value_except(uploaded: Collection[str]) -> Iterator[None]:
    registered = cloudpickle.list_registry_pickle_by_value()
    own = [
        module
        for name, module in sys.modules.copy().items()
        if name not in registered and name.partition(".")[0] not in uploaded and _is_own_source(name, module)
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


def _is_own_source(name: str, module: object) -> bool:
    if type(module) is not ModuleType or module.__name__ != name:
        return False
    file = Path(vars(module).get("__file__") or "")
    return file.suffix == ".py" and _is_own(name, file)


@contextmanager
def _refusing(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each class refuses in its own way: ctypes with a ValueError
        message = f"The {what} cannot be pickled: {str(error).rstrip('.')}. {_REMEDY}"
        raise ClientError(message, code="not_picklable") from error
