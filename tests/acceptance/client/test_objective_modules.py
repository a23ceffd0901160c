"""Objectives that cannot be pickled, searched by hyperopt on the real service."""

import importlib
import sys
import tarfile

import pytest
from hyperopt import fmin, hp, rand

from trainshed.client import Client, ClientError
from trainshed.client.hyperopt import TrainshedTrials

FILES = {
    "physics/__init__.py": "",
    "physics/notes.txt": "Nothing imports this.",
    "physics/native.py": "import ctypes\nlibm = ctypes.CDLL('libm.so.6')\n"
    "libm.cos.argtypes, libm.cos.restype = [ctypes.c_double], ctypes.c_double\n",
    "offsets.py": "import ctypes\nclass Scale: pass\nOFFSET = ctypes.pointer(ctypes.c_double(10))\n",
    "energy.py": """import pathlib
from physics.native import libm
import offsets

def objective(point):
    assert point["kind"] is offsets.Scale
    return libm.cos(point["x"]) + offsets.OFFSET.contents.value

def from_table(x):
    return float(pathlib.Path(__file__).with_name("table.txt").read_text()) + x
""",
    "table.txt": "40",
    "unrelated.py": "PASSWORD = 'hunter2'",
    ".env": "TOKEN=hunter2",
}


@pytest.fixture
def client(user):
    with Client(user.url, user.token) as client:
        yield client


@pytest.fixture
def energy(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "libfast.so").write_bytes(b"\x7fELF")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("unrelated")
    yield importlib.import_module("energy")
    for name in ("energy", "offsets", "physics", "physics.native", "unrelated"):
        del sys.modules[name]


def search(client, objective, space, **options):
    trials = TrainshedTrials(client=client, **options)
    fmin(objective, space, rand.suggest, max_evals=1, trials=trials, verbose=False)
    return trials.losses()


def uploaded(client, folder):
    [code] = client.datafiles.list()
    with tarfile.open(client.datafiles.download(code.id, folder / "code.tar")) as archive:
        names = {member.name.removeprefix("./") for member in archive if member.isfile()}
    return {name for name in names if "objective" not in name and "cloudpickle" not in name}


def test_an_objective_that_calls_c_is_imported_by_the_job_with_only_the_files_it_needs(
    client, energy, tmp_path
):
    def wrapper(point):
        return energy.objective(point) * 2

    assert search(client, wrapper, {"x": hp.choice("x", [0.0]), "kind": energy.offsets.Scale}) == [22]
    needed = {"energy.py", "offsets.py", "physics/__init__.py", "physics/native.py", "libfast.so"}
    assert uploaded(client, tmp_path) == needed


def test_a_folder_of_code_brings_its_other_files(client, energy, tmp_path):
    assert search(client, energy.from_table, hp.choice("x", [2]), code=tmp_path) == [42]
    assert uploaded(client, tmp_path) == {*FILES, "libfast.so"} - {".env"}


def test_an_objective_that_no_job_could_import_is_refused_with_the_remedy(client, energy):
    pointer = energy.offsets.OFFSET
    with pytest.raises(ClientError, match=r"containing pointers.*top level of a module") as refused:
        search(client, lambda x: x - pointer.contents.value, hp.uniform("x", 0, 1))
    assert refused.value.code == "not_picklable"
    assert not list(client.datafiles.list())
