"""Environments that real installers build from real packages."""

import base64
import platform
import subprocess

import pytest
import uv

from tests.support import projects
from tests.support.archives import tar_of
from tests.support.cli import Cli
from tests.support.user import command, python, shell
from tests.support.web import answer

needs_conda = pytest.mark.skipif(platform.machine() != "x86_64", reason="conda-forge may lack these builds")


def code(user, files):
    content = {name: each if isinstance(each, bytes) else each.encode() for name, each in files.items()}
    return user.upload(tar_of(content), "code.tar")


def printed(user, solver, files=None):
    if files:
        solver["spec"]["code_datafile_id"] = code(user, files)
    return user.log(user.succeed(solver)).decode().split()


def locked_at_an_old_version(folder, files, loose, lock_command, lock_file):
    """The lock holds tomli-w 1.0.0, though pyproject.toml allows newer ones."""
    pinned = {'"tomli-w"': '"tomli-w==1.0.0"', '"^1.0"': '"1.0.0"'}[loose]
    for text in (files["pyproject.toml"].replace(loose, pinned), files["pyproject.toml"]):
        projects.write(folder, files | {"pyproject.toml": text})
        subprocess.run([uv.find_uv_bin(), "--no-python-downloads", *lock_command], cwd=folder, check=True)
    return files | {lock_file: (folder / lock_file).read_bytes()}


@pytest.mark.parametrize(
    "files",
    [projects.UV, projects.POETRY, pytest.param(projects.CONDA, marks=needs_conda), projects.SCRIPT],
    ids=["uv", "poetry", "conda", "script"],
)
def test_a_project_trains_from_its_folder_with_one_command(user, monkeypatch, capfd, tmp_path, files):
    saves = {
        "train.py": files["train.py"] + "open('model.toml', 'w').write(tomli_w.dumps({'lr': sys.argv[2]}))"
    }
    cli = Cli(monkeypatch, capfd, projects.write(tmp_path, files | saves))
    cli.act_as(user)
    assert "Final metrics: ok=1" in cli("run", "--", "python", "train.py", "--lr", "0.1").err
    saved = {path.name: path.read_text() for path in tmp_path.glob("output/*/output/**/*")}
    assert saved == {"model.toml": 'lr = "0.1"\n'}


def test_a_uv_project_keeps_its_lock_and_its_environment_while_its_own_package_follows_the_code(
    user, tmp_path
):
    files = locked_at_an_old_version(tmp_path, projects.UV, '"tomli-w"', ["lock"], "uv.lock")
    script = "churn; echo $PWD; python -c 'import sys, tomli_w; print(tomli_w.__version__, sys.prefix)'"
    runs = []
    for word in ("first", "second"):
        edited = files | {"src/churn/__init__.py": files["src/churn/__init__.py"].replace("first", word)}
        said, module, folder, *rest = printed(user, shell(script, environment_file="pyproject.toml"), edited)
        assert (said, module) == (word, f"{folder}/src/churn/__init__.py")
        runs.append(rest)
    assert runs[0] == runs[1]
    assert runs[0][0] == "1.0.0"


def test_a_poetry_project_keeps_its_lock(user, tmp_path):
    lock = ["tool", "run", "poetry", "lock"]
    files = locked_at_an_old_version(tmp_path, projects.POETRY, '"^1.0"', lock, "poetry.lock")
    solver = python("import churn, tomli_w; print(tomli_w.__version__)", environment_file="pyproject.toml")
    assert printed(user, solver, files) == ["1.0.0"]


@needs_conda
def test_a_conda_file_gives_its_python_its_pip_part_and_its_variables(user):
    script = """
python -c 'import os, sys, six, tomli_w; print(sys.version_info[1], sys.prefix == os.environ["CONDA_PREFIX"])'
echo $SCALE; python -m pip --version >&2; touch $TRAINSHED_MODEL_DIR/model"""
    solver = shell(script, environment_file="environment.yml", requirements=["six"])
    solver["spec"]["code_datafile_id"] = code(user, projects.CONDA)
    job = user.succeed(solver)
    assert user.log(job).split() == [b"10", b"True", b"1.10"]
    runtime = user.get(f"/v1/training-jobs/{job['id']}/manifest")["runtime"]
    assert runtime["python"].startswith("3.10.")
    assert {"tomli-w", "openssl"} <= runtime["packages"].keys()


@needs_conda
def test_conda_adds_a_program_beside_the_workers_python_and_names_one_that_does_not_exist(user):
    script = "command -v zstd; python -c 'import platform, six; print(platform.python_version())'"
    program, version = printed(user, shell(script, conda=["zstd"], requirements=["six"]))
    assert (program.endswith("/conda/bin/zstd"), version) == (True, platform.python_version())

    reason = user.run(command("true", conda=["zstd=0.0.0.1"]))["reason"]
    assert reason["code"] == "requirements_failed"
    assert "zstd" in reason["message"]
    assert "Traceback" not in reason["message"]


@needs_conda
def test_a_scripts_metadata_chooses_its_python_also_as_notepad_saves_it(user):
    other = 12 if platform.python_version().startswith("3.10") else 10
    metadata = (
        f'\ufeff# /// script \r\n# requires-python = "==3.{other}.*"\r\n# dependencies = ["six"]\r\n# ///\r\n'
    )
    files = {"train.py": f"{metadata}import pip, six, sys; print(sys.version_info[1])"}
    assert printed(user, command("python", "train.py", environment_file="train.py"), files) == [str(other)]


def test_a_requirements_file_in_utf_16_includes_another_and_installs_the_code(user):
    files = {
        "env/gpu.txt": "-r base.txt\r\n-e .\r\n".encode("utf-16"),
        "env/base.txt": "six==1.16.0\r\n".encode("utf-16"),
        "setup.py": "import setuptools; setuptools.setup(name='own', package_dir={'': 'src'})",
    }

    def run(number):
        script = "import own, six, sys; print(own.NUMBER, six.__version__, sys.prefix)"
        solver = python(script, environment_file="env/gpu.txt")
        return printed(user, solver, files | {"src/own/__init__.py": f"NUMBER = {number}"})

    first, second = run(1), run(2)
    assert (first[:2], second) == (["1", "1.16.0"], ["2", *first[1:]])


def test_an_unnamed_requirements_txt_in_utf_16_includes_another(user):
    lines = {"requirements.txt": "-r base.txt\r\n", "base.txt": "six==1.16.0\r\n"}
    files = {name: text.encode("utf-16") for name, text in lines.items()}
    assert printed(user, python("import six; print(six.__version__)"), files) == ["1.16.0"]


def test_setup_runs_once_with_pip_and_again_when_its_script_changes(user):
    setup = ["pip install six", "sh ./stamp.sh > $VIRTUAL_ENV/stamp"]
    stamp = "cat /proc/sys/kernel/random/uuid"

    def run(files):
        return printed(user, shell("python -c 'import six' && cat $VIRTUAL_ENV/stamp", setup=setup), files)

    first = run({"stamp.sh": stamp, "train.py": "1"})
    assert run({"stamp.sh": stamp, "train.py": "2"}) == first
    assert run({"stamp.sh": "echo changed", "train.py": "2"}) == ["changed"]


def test_a_private_index_takes_a_secret_that_the_log_does_not_show(user, web):
    token, name = "made-up-token", "inhouse-1-py3-none-any.whl"
    known = "Basic " + base64.b64encode(f"team:{token}".encode()).decode()

    def guarded(body, **headers):
        return lambda visit: [
            answer(body, **headers) if visit.headers["Authorization"] == known else answer(status=401)
        ]

    web.serve("/simple/inhouse/", guarded(f'<a href="/{name}">{name}</a>'.encode(), Content_Type="text/html"))
    web.serve(f"/{name}", guarded(projects.wheel("inhouse")))
    index = web.origin.replace("//", "//${INDEX_USER}:${INDEX_TOKEN}@")
    user.expect(201, "PUT", "/v1/secrets/INDEX_TOKEN", json={"value": token})
    spec = {
        "code_datafile_id": code(user, {"requirements.txt": f"--index-url {index}/simple\ninhouse\n"}),
        "env": {"INDEX_USER": "team"},
        "secrets": ["INDEX_TOKEN"],
    }
    job = user.succeed(python("import inhouse, pip", **spec))
    assert (user.log(job), b"+ inhouse==1" in user.log(job, "stderr")) == (b"", True)

    job = user.run(command("true", setup=["echo no entry for $INDEX_TOKEN; exit 3"], **spec))
    assert job["reason"]["message"].endswith("failed:\nno entry for ***")
    assert user.log(job, "stderr").endswith(b"no entry for ***\n")


def test_a_builds_output_is_in_the_log_while_it_runs_and_a_cancel_ends_it(user):
    job = user.submit(command("true", setup=["echo compiling; sleep 600"]))
    user.wait_for_log(job, b"compiling", stream="stderr")
    assert user.job(job)["phase"] == "installing"
    assert user.wait(user.cancel(job))["state"] == "cancelled"


@pytest.mark.parametrize("requirements", [[], ["six"]])
def test_pip_belongs_to_the_jobs_python_and_a_build_is_not_blamed_for_the_programs_failure(
    user, requirements
):
    script = "python -m pip freeze >/dev/null && pip --version && echo $VIRTUAL_ENV; exit 1"
    job = user.run(shell(script, requirements=requirements, env={"PIP_DISABLE_PIP_VERSION_CHECK": "1"}))
    *_, version, prefix = job["reason"]["message"].splitlines()
    assert f"from {prefix}/" in version
