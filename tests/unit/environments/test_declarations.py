"""What the worker learns from an environment file, and which edits make it build again."""

import platform
import sys
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from tests.support import projects
from trainshed.domain.errors import JobFailure
from trainshed.runtimes import environment_files, python
from trainshed.trainers.command.environment import EnvironmentSpec
from trainshed.trainers.protocol import PythonRuntime, Step
from trainshed_worker.environments import declarations
from trainshed_worker.environments.building import Order
from trainshed_worker.environments.declarations import Kind

LINTER = {"pyproject.toml": "[tool.ruff]\nline-length = 100\n"}
LISTING = {"requirements.txt": "six\n"}
TRAIN = ["python", "./train.py", "--plugin", "other.py"]


@pytest.mark.parametrize(
    ("files", "likeliest"),
    [
        (projects.UV, "pyproject.toml"),
        (projects.POETRY, "pyproject.toml"),
        (projects.CONDA | LISTING, "environment.yml"),
        (projects.UV | projects.SCRIPT, "train.py"),
        (projects.UV | LISTING, "requirements.txt"),
        (projects.UV | LISTING | {"uv.lock": ""}, "pyproject.toml"),
        (LINTER | {"train.py": "", "other.py": projects.SCRIPT["train.py"]}, None),
    ],
)
def test_the_likeliest_file_comes_first(tmp_path, files, likeliest):
    assert next(iter(environment_files.find(projects.write(tmp_path, files), TRAIN)), None) == likeliest


@pytest.mark.parametrize(
    ("files", "named", "unread"),
    [
        (projects.UV, None, "pyproject.toml"),
        (projects.CONDA, None, "environment.yml"),
        (projects.SCRIPT, None, "train.py"),
        (projects.UV | LISTING, "requirements.txt", None),
        (LINTER | LISTING, None, None),
    ],
)
def test_a_file_that_is_not_read_gives_a_warning_that_names_the_field(tmp_path, files, named, unread):
    plan = SimpleNamespace(runtime=PythonRuntime(file=named), steps=[Step(TRAIN)])
    warnings = declarations.unread_file_warning(projects.write(tmp_path, files), plan)
    assert [f"`environment_file: {unread}`" in each for each in warnings] == [True] * bool(unread)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_conda_file_is_read_as_typed_in_the_encodings_that_windows_writes(tmp_path, encoding):
    content = projects.CONDA["environment.yml"].replace("\n", "\r\n").encode(encoding)
    found = declarations.read(projects.write(tmp_path, {"env/a.yaml": content}), "env/a.yaml")
    assert (found.conda, found.channels, found.pip) == (
        ["python=3.10", "pip"],
        ["conda-forge"],
        ["-r more.txt"],
    )
    assert found.variables == {"SCALE": "1.10"}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("absent.txt", None, "not a file of the code"),
        ("environment.yml", "dependencies: [a", "cannot be read"),
        ("environment.yml", "name: only", "`dependencies`"),
        ("environment.yml", "", "`dependencies`"),
        ("environment.yml", "dependencies: [a]\nchannels: conda-forge", "`channels`"),
        ("environment.yml", "dependencies: [{sel(linux): a}]", "`dependencies`"),
        ("environment.yml", "#" * 300_000, "larger than"),
        ("pyproject.toml", "[project", "line 1|end of document"),
        ("pyproject.toml", LINTER["pyproject.toml"], "lists nothing to install"),
        ("train.py", "# /// script\nimport six", "no `# /// script`"),
    ],
    ids=range(10),
)
def test_a_file_that_cannot_be_used_is_named_with_the_cause(tmp_path, name, content, cause):
    projects.write(tmp_path, {} if content is None else {name: content})
    with pytest.raises(JobFailure, match=f"{name}.*({cause})"):
        declarations.read(tmp_path, name)


@pytest.mark.parametrize("name", ["/etc/x.txt", "../x.txt", ".", "env\\a.txt", "uv.lock", "Pipfile"])
def test_a_name_that_could_never_work_is_refused_at_submission(name):
    with pytest.raises(ValidationError):
        EnvironmentSpec(environment_file=name)


@pytest.mark.parametrize(
    ("constraint", "specifier"),
    [
        ("^3.10", ">=3.10"),
        ("~3.10", "==3.10.*"),
        ("3.10.*", "==3.10.*"),
        ("~3.10.4", "~=3.10.4"),
        ("3.10.4", "==3.10.4"),
        (">=3.9 <3.12", ">=3.9,<3.12"),
    ],
)
def test_poetrys_range_of_pythons_is_understood(tmp_path, constraint, specifier):
    text = projects.POETRY["pyproject.toml"].replace("^3.10", constraint)
    found = declarations.read(projects.write(tmp_path, {"pyproject.toml": text}), "pyproject.toml")
    assert (found.kind, found.requires_python) == (Kind.POETRY_PROJECT, specifier)


def test_the_python_nearest_to_the_workers_is_chosen():
    own = sys.version_info.minor
    chosen = {
        "": None,
        "nonsense": None,
        f"=={platform.python_version()}": None,
        f">=3.{own + 2}": f"3.{own + 2}",
        f">=3.8,<3.{own}": f"3.{own - 1}",
        "==3.9.7": "3.9.7",
    }
    assert {each: python.version_within(each) for each in chosen} == chosen


CODE = projects.UV | {
    "gpu.txt": "# for train.py\r\n-r 'my base.txt'\r\n-e .\r\n".encode("utf-16"),
    "my base.txt": "-cpins/all.in\n--index-url ${INDEX}\n",
    "pins/all.in": "six<2",
    "wheels/a-1-py3-none-any.whl": "",
    "setup.sh": "make",
    "notes.txt": "",
}


@pytest.fixture
def fingerprint(tmp_path_factory):
    def of(edited=None, **runtime):
        code = projects.write(tmp_path_factory.mktemp("code"), CODE | ({edited: "edited"} if edited else {}))
        runtime = PythonRuntime(**{"file": "gpu.txt", "setup": ["sh ./setup.sh"]} | runtime)
        return Order(runtime, declarations.read(code, runtime.file or "gpu.txt")).fingerprint(code)

    return of


@pytest.mark.parametrize("name", CODE)
def test_only_an_edit_to_what_is_installed_needs_a_new_environment(fingerprint, name):
    assert (fingerprint(name) == fingerprint()) == (
        name in ("train.py", "src/churn/__init__.py", "notes.txt")
    )


def test_an_unnamed_file_that_installs_the_code_is_built_for_each_version_of_it(fingerprint):
    assert fingerprint("train.py", file=None, setup=[]) != fingerprint(file=None, setup=[])


@pytest.mark.parametrize(("name", "matters"), [("INDEX", True), ("UV_NO_DEV", True), ("RUN_NAME", False)])
def test_only_a_variable_that_a_build_reads_needs_a_new_environment(fingerprint, name, matters):
    assert (fingerprint(env={name: "1"}) != fingerprint(env={name: "2"})) == matters
