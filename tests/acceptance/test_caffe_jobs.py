"""Caffe jobs through the real API, worker and sandbox."""

import pytest

from tests.support.archives import tar_of
from tests.support.caffe import EXAMPLE, NET, SOLVER, mnist_archive, needs_caffe
from tests.support.caffe_runs import database, stripes
from tests.support.waiting import until

pytestmark = needs_caffe


def caffe(solver=SOLVER, net=NET):
    return {"spec": {"trainer": "caffe", "solver": solver, "net": net}}


def stripes_dataset(user, labels=("a", "b", "c")):
    archive = user.upload(tar_of(stripes(12, labels)))
    return user.dataset("images", {"train": [archive]}, test_fraction=1 / 3)["id"]


def test_the_example_learns_mnist(user):
    solver, net = (user.upload((EXAMPLE / f"{name}.prototxt").read_bytes()) for name in ("solver", "net"))
    dataset = user.dataset(
        "images", {"train": [user.upload(mnist_archive().read_bytes())]}, test_fraction=0.2
    )
    spec = {"trainer": "caffe", "solver_datafile_id": solver, "net_datafile_id": net}
    job = user.succeed({"spec": spec}, dataset_id=dataset["id"])

    assert job["metrics"]["accuracy"] >= 0.95
    assert set(job["metrics"]) == {"loss", "learning_rate", "accuracy", "test_loss"}
    assert job["labels"] == list("0123456789")
    assert job["progress"] == {"step": 1250, "total": 1250}
    assert job["warnings"] == []
    assert b"Optimization Done." in user.log(job, "stderr")
    assert user.model(job) == user.artifact(job, "checkpoint/snapshot_iter_1250.caffemodel")


def test_a_gpu_solver_with_a_mean_trains_and_leaves_what_predicting_needs(user):
    labels = ["big cat", "zèbre", "猫"]
    net = NET.replace("scale: 0.004", "scale: 0.004 mean_file: '/home/author/mean.binaryproto'")
    solver = caffe(SOLVER + "solver_mode: GPU", net)
    job = user.succeed(solver, dataset_id=stripes_dataset(user, labels), params={"max_iter": 47})

    accuracy = user.items(job, "metrics", name="accuracy")
    assert [point["step"] for point in accuracy] == [0, 20, 40, 47]
    assert (job["metrics"]["accuracy"], job["labels"]) == (1, labels)
    assert job["warnings"] == ["The solver asks for a GPU. This job trains on the CPU."]
    assert {file["path"] for file in user.items(job, "artifacts") if file["path"].startswith("model/")} == {
        "model/labels.txt",
        "model/mean.binaryproto",
        "model/model.caffemodel",
        "model/solver.prototxt",
        "model/test.prototxt",
        "model/train.prototxt",
    }


def test_databases_are_read_from_the_read_only_mount(user, tmp_path):
    splits = {}
    for split, kind in [("train", "leveldb"), ("test", "lmdb")]:
        files = {f"export/{kind}/{name}": data for name, data in database(tmp_path / kind, kind, 7).items()}
        splits[split] = [user.upload(tar_of(files, "gz"))]
    job = user.succeed(caffe(), dataset_id=user.dataset("files", splits)["id"])
    assert job["metrics"]["accuracy"] == 1


def test_a_mistake_in_prototxt_is_a_422_with_line_and_column(user):
    solver = caffe(net=NET.replace("batch_size: 8", "batch: 8"))
    [error] = user.expect(422, "POST", "/v1/solvers", json=solver).json()["errors"]
    assert error["field"] == "spec.net"
    assert error["message"].startswith("line 4, column 64: ")


def test_fewer_outputs_than_labels_are_a_422(user):
    solver = caffe(net=NET.replace("num_output: 3", "num_output: 2"))
    request = {"solver": solver, "dataset_id": stripes_dataset(user)}
    assert "Set its num_output to 3" in user.expect(422, "POST", "/v1/training-jobs", json=request).text


@pytest.mark.parametrize(
    ("net", "params", "code", "cause"),
    [
        (NET, {"base_lr": 1e30, "weight_decay": 1, "max_iter": 10**9}, "diverged", "The loss is NaN"),
        (NET.replace('"xavier"', '"glorot"'), {}, "caffe_error", "Unknown filler name: glorot"),
    ],
    ids=["NaN loss", "fatal line"],
)
def test_a_job_fails_with_its_cause_and_leaves_no_model(user, net, params, code, cause):
    job = user.run(caffe(net=net), dataset_id=stripes_dataset(user), params=params)
    assert (job["state"], job["reason"]["code"], job["trained_model_url"]) == ("failed", code, None)
    assert cause in job["reason"]["message"]
    assert b"Initializing solver" in user.log(job, "stderr")


def test_a_job_goes_on_from_its_snapshot_when_its_worker_shuts_down(start_service):
    service = start_service()
    user = service.admin
    params = {"max_iter": 10**9, "display": 500, "test_interval": 10**9, "test_initialization": False}
    job = user.submit(caffe(), dataset_id=stripes_dataset(user), params=params)
    until(lambda: (user.job(job)["progress"] or {}).get("step"), 300)
    service.workers[0].stop()
    [state] = [file["path"] for file in user.items(job, "artifacts") if file["path"].endswith("solverstate")]
    stopped_at = int(state.rpartition("_")[2].partition(".")[0])

    service.add_worker()
    until(lambda: (progress := user.job(job)["progress"]) and progress["step"] > stopped_at)
    user.cancel(job)
    assert user.wait(job)["attempt"] == 2
    second_log = user.log(job, "stderr", attempt=2)
    assert f"Resuming from snapshots/snapshot_iter_{stopped_at}.solverstate".encode() in second_log
    assert b"Iteration 0 " not in second_log
