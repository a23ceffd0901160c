"""Turns a Python function into a solver, and its arguments into params."""

import base64
import json
import math
import pickle
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from trainshed.client.bridging import program
from trainshed.client.connection import Client
from trainshed.client.errors import ApiError, ClientError
from trainshed.client.resources.base import Body

_PROGRAM_FILE = "run_objective.py"


@contextmanager
def as_solver(
    client: Client, function: Callable[..., object], outputs: Sequence[str], spec: Body
) -> Iterator[str]:
    """Yield a solver's id, and delete the solver again if the server refuses what the block does with it.

    `outputs` name what the function returns, unless that is a dictionary.
    """
    code_id, solver_id = _upload(client, function, outputs), None
    ours = {
        "trainer": "command",
        "command": ["python", _PROGRAM_FILE],
        "code_datafile_id": code_id,
        "python": program.python_version(),
    }
    try:
        name = getattr(function, "__name__", type(function).__name__)
        solver_id = client.solvers.create({"name": name, "spec": {**spec, **ours}}).id
        yield solver_id
    except ApiError:
        if solver_id:
            client.solvers.delete(solver_id)
        client.datafiles.delete(code_id)
        raise


def _upload(client: Client, function: Callable[..., object], outputs: Sequence[str]) -> str:
    with tempfile.TemporaryDirectory() as temporary:
        code = Path(temporary, "objective")
        # A pickle refers to cloudpickle's own functions, so only the same version is sure to open it.
        package = Path(cloudpickle.__file__).parent
        shutil.copytree(package, code / package.name, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copyfile(program.__file__, code / _PROGRAM_FILE)
        facts = {"python": program.python_version(), "outputs": list(outputs)}
        (code / program.FACTS_FILE).write_text(json.dumps(facts))
        with _pickling("objective"), (code / program.FUNCTION_FILE).open("wb") as file:
            cloudpickle.dump(function, file)
        return client.datafiles.upload(shutil.make_archive(str(code), "tar", code)).id


def as_params(point: object) -> Body:
    """The point itself where JSON keeps it as it is. Otherwise a likeness, for people, beside its pickle."""
    point = _without_numpy_scalars(point)
    if isinstance(point, dict) and program.PICKLED_POINT not in point and _survives_json(point):
        return point
    with _pickling("point"):
        pickled = base64.b64encode(cloudpickle.dumps(point)).decode()
    likeness = program.as_json(point if isinstance(point, Mapping) else {"point": point}, lost=[])
    return {**likeness, program.PICKLED_POINT: pickled}


def _without_numpy_scalars(value: Any) -> Any:
    """Optimizers draw NumPy's numbers, for which a job would need NumPy."""
    if type(value) is dict:
        return {name: _without_numpy_scalars(item) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_without_numpy_scalars, value))
    return value.item() if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0 else value


def _survives_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(name) is str for name in value) and _survives_json([*value, *value.values()])
    if type(value) is list:
        return all(map(_survives_json, value))
    if type(value) is str:
        return not program.UNSTORABLE.search(value)
    return math.isfinite(value) if type(value) is float else type(value) in (int, bool, type(None))


@contextmanager
def _pickling(what: str) -> Iterator[None]:
    """No requirement installs the user's own modules, so what comes from them is pickled by value."""
    registered = cloudpickle.list_registry_pickle_by_value()
    own = [
        each for name, each in sys.modules.copy().items() if name not in registered and _is_own(name, each)
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    except (pickle.PicklingError, TypeError) as error:
        message = f"The {what} cannot be pickled: {error}. Have the function itself make that object."
        raise ClientError(message, code="not_picklable") from error
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


def _is_own(name: str, module: object) -> bool:
    if type(module) is not ModuleType or module.__name__ != name:
        return False
    file = Path(vars(module).get("__file__") or "")
    is_installed = {"site-packages", "dist-packages"}.intersection(file.parts)
    is_in_the_job = name.partition(".")[0] in {*sys.stdlib_module_names, "cloudpickle"}
    return file.suffix == ".py" and not is_installed and not is_in_the_job
