"""Predictions through the real API, worker and sandbox, with a `predict_command`."""

import pytest

from tests.support import predictions
from tests.support.archives import tar_of
from tests.support.user import shell
from tests.support.waiting import until
from trainshed.services.common.pages import write_cursor

TRAIN = 'printf trained > "$TRAINSHED_MODEL_DIR/prefix"'
PREDICT = """
import json, os, pathlib, sys, time
inputs = pathlib.Path(os.environ["TRAINSHED_DATA_DIR"], "input")
prefix = pathlib.Path(os.environ["TRAINSHED_INIT_DIR"], "prefix").read_text()
print("predicting", flush=True)
if (inputs / "sleep").exists():
    time.sleep(600)
if (inputs / "write-nothing").exists():
    sys.exit()
with open(os.path.join(os.environ["TRAINSHED_OUTPUT_DIR"], "results.jsonl"), "w") as results:
    if (inputs / "verbatim").exists():
        results.write((inputs / "verbatim").read_text())
        sys.exit()
    for path in sorted(path for path in inputs.rglob("*") if path.is_file()):
        answer = {"label": f"{prefix} {path.read_text()}", "value": int(os.environ["TRAINSHED_TOP_K"])}
        print(json.dumps({"input": str(path.relative_to(inputs)), **answer}), file=results)
"""


def solver(train=TRAIN, **spec):
    return shell(train, predict_command=["python", "-c", PREDICT], **spec)


@pytest.fixture(scope="module")
def trained(service):
    """A teammate's job, whose code is private."""
    owner = service.admin.new_user(admin=service.workers[0].record["isolation"] == "none")
    return owner.succeed(solver(code_datafile_id=owner.upload(b"pass", "private.py")), visibility="team")


def test_every_file_gets_its_result_and_a_broken_archive_spoils_none(user, trained):
    first = user.upload(tar_of({"a.txt": b"1", "deep/é 猫.txt": b"2", ".DS_Store": b"x"}, "gz"), "first.tgz")
    cut_short = user.upload(tar_of({"whole.txt": b"0", "big.txt": bytes(9000)})[:3000], "cut.tar")
    same_name, lone = user.upload(b"3", "a.txt"), user.upload(b"4", "lone.txt")
    prediction = predictions.start(user, trained, first, cut_short, same_name, lone, lone, top_k=2)

    *answered, refused = predictions.results(user, prediction, limit=2)
    assert [(each["input"], each["label"], each["value"]) for each in answered] == [
        ("a.txt", "trained 1", 2),
        ("deep/é 猫.txt", "trained 2", 2),
        (f"{same_name}/a.txt", "trained 3", 2),
        ("lone.txt", "trained 4", 2),
    ]
    assert (refused["input"], refused["label"]) == ("cut.tar", None)
    assert "truncated or corrupt" in refused["error"]
    prediction = predictions.wait(user, prediction)
    assert prediction["counts"] == {"results": 5, "errors": 1}
    litter, renamed = prediction["warnings"]
    assert ".DS_Store" in litter
    assert same_name in renamed
    assert user.log(prediction) == b"predicting\n"

    path = f"/v1/predictions/{prediction['id']}"
    for offset in (3, 10**9):
        user.expect(422, "GET", f"{path}/results", params={"cursor": write_cursor(offset)})
    assert user.get("/v1/predictions", training_job_id=trained["id"])["items"] == [prediction]
    shared = user.expect(200, "PATCH", path, json={"visibility": "team"}).json()
    assert shared == prediction | {"visibility": "team", "version": prediction["version"] + 1}
    user.expect(409, "DELETE", f"/v1/datafiles/{lone}")
    user.expect(204, "DELETE", path)
    user.expect(404, "GET", f"{path}/results")
    user.expect(204, "DELETE", f"/v1/datafiles/{lone}")


def test_no_program_runs_when_no_datafile_is_usable(user, trained):
    prediction = predictions.start(user, trained, user.upload(b"<html>", "photos.zip"))
    [result] = predictions.results(user, prediction)
    assert "is named like an archive" in result["error"]
    assert user.log(prediction) == b""


def test_a_page_of_large_results_ends_early_and_loses_none(user, trained):
    lines = "".join(f'{{"input": {number}, "value": "{"x" * 900_000}"}}\n' for number in range(7))
    prediction = predictions.start(user, trained, user.upload(lines.encode(), "verbatim"))
    assert [each["input"] for each in predictions.results(user, prediction)] == list("0123456")
    assert len(user.get(f"/v1/predictions/{prediction['id']}/results")["items"]) == 5


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("write-nothing", "wrote no $TRAINSHED_OUTPUT_DIR/results.jsonl"),
        ("verbatim", "Line 2 of results.jsonl"),
    ],
)
def test_results_that_will_not_do_fail_it_with_the_cause(user, trained, name, cause):
    datafile = user.upload(b'{"input": "a", "label": "b"}\nb,cat\n', name)
    prediction = predictions.wait(user, predictions.start(user, trained, datafile))
    assert (prediction["state"], prediction["reason"]["code"]) == ("failed", "bad_results")
    assert cause in prediction["reason"]["message"]
    assert (
        user.expect(404, "GET", f"/v1/predictions/{prediction['id']}/results").json()["code"] == "no_results"
    )


def test_a_running_prediction_has_no_results_and_can_be_cancelled(user, trained):
    prediction = predictions.start(user, trained, user.upload(b"z", "sleep"))
    path = f"/v1/predictions/{prediction['id']}"
    user.wait_for_log(prediction, b"predicting")
    assert user.expect(409, "GET", f"{path}/results").json()["code"] == "not_finished"
    user.expect(409, "DELETE", path)
    user.expect(200, "POST", f"{path}/cancel")
    assert predictions.wait(user, prediction)["state"] == "cancelled"


def test_it_waits_for_its_training_job_and_shares_its_fate(user):
    datafile = user.upload(b"1", "a.txt")
    blocker = user.submit(shell("sleep 600"), resources={"cpus": 4})
    until(lambda: user.job(blocker)["state"] == "running", 300)
    good, bad = user.submit(solver()), user.submit(solver("exit 3"))
    waiting = [predictions.start(user, job, datafile) for job in (good, bad)]
    assert [each["reason"]["code"] for each in waiting] == ["waiting_for_input"] * 2
    user.cancel(blocker)

    assert predictions.results(user, waiting[0])[0]["label"] == "trained 1"
    assert predictions.wait(user, waiting[1])["reason"]["code"] == "input_failed"
    request = {"training_job_id": bad["id"], "datafile_ids": [datafile]}
    assert "left no model" in user.expect(422, "POST", "/v1/predictions", json=request).text


def test_a_model_that_cannot_predict_or_is_private_is_refused(service, user):
    job = user.submit(shell(TRAIN))
    request = {"training_job_id": job["id"], "datafile_ids": [user.upload(b"1", visibility="team")]}
    assert "no `predict_command`" in user.expect(422, "POST", "/v1/predictions", json=request).text
    service.admin.new_user().expect(404, "POST", "/v1/predictions", json=request)


def test_only_your_own_model_gets_your_secrets_and_its_results_mask_them(service, user):
    teammate = service.admin.new_user(admin=user.get("/v1/users/me")["admin"])
    for each in (user, teammate):
        each.expect(201, "PUT", "/v1/secrets/KEY", json={"value": "open sesame"})
    tell = """echo '{"input": "a", "label": "key: '$KEY'"}' > "$TRAINSHED_OUTPUT_DIR/results.jsonl" """
    spec = shell(TRAIN, secrets=["KEY"], predict_command=["sh", "-c", tell])
    solver_id = user.create("solvers", **spec, visibility="team")["id"]
    own = user.submit(solver_id=solver_id)
    theirs = teammate.submit(solver_id=solver_id, allow_secrets=["KEY"], visibility="team")
    datafile = user.upload(b"1")
    labels = [predictions.predict(user, job, datafile)[0]["label"] for job in (own, theirs)]
    assert labels == ["key: ***", "key: "]
