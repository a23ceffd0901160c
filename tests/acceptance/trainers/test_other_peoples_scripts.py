"""Scripts that were written for other places run as they are."""

import io
import json
import platform
import tarfile

import pytest

from tests.support.projects import wheel
from tests.support.user import command, python, shell

SAGEMAKER_SCRIPT = b"""
import argparse, json, os, pathlib
parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int)
parser.add_argument("--batch-size", type=int)
parser.add_argument("--model-dir", default=os.environ["SM_MODEL_DIR"])
parser.add_argument("--output-data-dir", default=os.environ["SM_OUTPUT_DATA_DIR"])
parser.add_argument("--train", default=os.environ["SM_CHANNEL_TRAIN"])
parser.add_argument("--validation", default=os.environ["SM_CHANNEL_VALIDATION"])
parser.add_argument("--hosts", type=list, default=json.loads(os.environ["SM_HOSTS"]))
parser.add_argument("--num-gpus", type=int, default=os.environ["SM_NUM_GPUS"])
args = parser.parse_args()
whole = json.loads(os.environ["SM_TRAINING_ENV"])
assert whole["channel_input_dirs"]["train"] == args.train and whole["current_host"] == args.hosts[0]
assert whole["hyperparameters"]["epochs"] == args.epochs
assert os.environ["SM_HP_BATCH-SIZE"] == os.environ["SM_HP_BATCH_SIZE"] == str(args.batch_size)
rows = [pathlib.Path(folder, "rows.csv").read_text() for folder in (args.train, args.validation)]
pathlib.Path(args.model_dir, "model.json").write_text(json.dumps([args.epochs, args.batch_size, *rows]))
"""


def code(user, files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return user.upload(content.getvalue(), "code.tar")


def test_a_sagemaker_script_runs_unedited(user):
    channels = {"train": [user.upload(b"1,2", "rows.csv")], "validation": [user.upload(b"3,4", "rows.csv")]}
    script = user.upload(SAGEMAKER_SCRIPT, "train.py")
    job = user.succeed(
        command("python", "train.py", code_datafile_id=script, params_as_flags=True),
        dataset_id=user.dataset("files", channels)["id"],
        params={"epochs": 3, "batch-size": 64},
    )
    assert json.loads(user.artifact(job, "model/model.json")) == [3, 64, "1,2", "3,4"]


def test_sagemakers_own_folders_are_there_in_the_sandbox(user, service):
    if service.workers[0].record["isolation"] == "none":
        pytest.skip("bubblewrap does not work on this machine")
    dataset = user.dataset("files", {"train": [user.upload(b"rows", "f")]})
    script = "cd /opt/ml; cp input/data/train/f input/config/* model/; echo why > output/failure"
    job = user.succeed(shell(script), dataset_id=dataset["id"], params={"epochs": 3, "optimizer": "adam"})

    def config(name):
        return json.loads(user.artifact(job, f"model/{name}.json"))

    assert user.artifact(job, "model/f") == b"rows"
    assert user.artifact(job, "output/failure") == b"why\n"
    assert config("hyperparameters") == {"epochs": "3", "optimizer": "adam"}
    assert config("resourceconfig")["hosts"] == [config("resourceconfig")["current_host"]]
    assert config("inputdataconfig")["train"]["TrainingInputMode"] == "File"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_requirements_txt_in_the_code_is_installed_once_however_the_code_changes(user, encoding):
    listing = "# pinned\r\nsix==1.16.0\r\n".encode(encoding)
    solver = "import six, sys; print(six.__version__, sys.prefix)"
    logs = {
        user.log(
            user.succeed(
                python(solver, code_datafile_id=code(user, {"requirements.txt": listing, "f": edit}))
            )
        )
        for edit in (b"before", b"after")
    }
    assert [log.split()[0] for log in logs] == [b"1.16.0"]


def test_a_requirements_txt_may_name_files_of_the_code_and_adds_to_the_solvers(user):
    def run(name):
        files = {
            "requirements.txt": b"-r more/base.txt\n",
            "more/base.txt": f"./wheels/{name}-1-py3-none-any.whl\n".encode(),
            f"wheels/{name}-1-py3-none-any.whl": wheel(name),
        }
        user.succeed(python(f"import six, {name}", code_datafile_id=code(user, files), requirements=["six"]))

    run("first")
    run("second")


def test_a_failed_install_gives_the_resolvers_explanation(user):
    listing = code(user, {"requirements.txt": b"six==1.16.0\n"})
    reason = user.run(command("true", code_datafile_id=listing, requirements=["six==1.15.0"]))["reason"]
    assert reason["code"] == "requirements_failed"
    assert "six==1.16.0 and six==1.15.0" in " ".join(reason["message"].split())


def test_python_picks_the_interpreter(user):
    if platform.machine() != "x86_64":
        pytest.skip("conda-forge may have no Python for this processor")
    other = "3.12" if platform.python_version().startswith("3.10") else "3.10"
    job = user.succeed(python("import six, sys; print(sys.version)", python=other, requirements=["six"]))
    assert user.log(job).startswith(f"{other}.".encode())


def test_downloads_stay_in_a_cache_that_only_the_users_own_code_sees(user, service):
    visit = shell("cd $XDG_CACHE_HOME; ls; touch $TRAINSHED_JOB_ID")
    first = user.succeed(visit)
    assert user.log(user.succeed(visit)) == f"{first['id']}\n".encode()

    other = service.admin.new_user(admin=True)
    assert other.log(other.succeed(visit)) == b""
    shared = other.create("solvers", **visit, visibility="team")
    assert user.log(user.succeed(solver_id=shared["id"])) == b""
