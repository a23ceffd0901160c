"""A program for the release's `trainshed.client`, which calls every route that the client has a method for.

It takes a URL to import, and writes each exchange with the server to `exchanges.json`.
"""

import json
import os
import sys
import tarfile
from pathlib import Path

import httpx

from trainshed.client import ApiError, Client

TRAIN = """
test {{rate}} != 0 || exit
cat "$TRAINSHED_DATA_DIR/train/data.txt"; echo "metrics: step=1 loss={{rate}}"
echo "$API_KEY {{rate}}" > "$TRAINSHED_MODEL_DIR/weights"; echo notes > "$TRAINSHED_MODEL_DIR/notes"
"""
PREDICT = """echo '{"input": "a", "label": "yes"}' > "$TRAINSHED_OUTPUT_DIR/results.jsonl" """

responses = []
send = httpx.Client.send


def send_and_note(*arguments, **options):
    response = send(*arguments, **options)
    if "json" in response.headers.get("Content-Type", ""):
        response.read()
    responses.append(response)
    return response


def sign_up(admin):
    created = admin.users.create({"username": "released"})
    assert admin.users.edit(created.id, {"limits": {"cpus": 4}}).limits["cpus"] == 4
    assert admin.users.get(created.id) in list(admin.users.list())
    return created.token


def use_the_account(client):
    assert client.users.me().username == "released"
    token = client.tokens.create({"name": "spare"})
    assert client.tokens.get(token.id) in list(client.tokens.list())
    client.tokens.delete(token.id)
    client.secrets.set("API_KEY", "hidden-value")
    assert [client.secrets.get("API_KEY")] == list(client.secrets.list())


def prepare_data(client, url):
    Path("lines.txt").write_text("uploaded\n")
    uploaded, imported = client.datafiles.upload("lines.txt"), client.datafiles.import_url({"url": url})
    assert client.datafiles.wait(imported.id).state == "ready"
    assert client.datafiles.download(imported.id, "downloads/").read_text() == "imported\n"
    splits = {"train": {"datafile_ids": [uploaded.id, imported.id]}}
    dataset = client.datasets.wait(client.datasets.create({"format": "lines", "splits": splits}).id)
    assert dataset.counts == {"train": 2}
    for resource, id in ((client.datafiles, imported.id), (client.datasets, dataset.id)):
        assert b"".join(resource.read_log(id, "stderr")) == b"".join(resource.follow_log(id, "stderr"))
    return uploaded, dataset


def train(client, dataset):
    jobs = client.training_jobs
    spec = {"trainer": "command", "command": ["sh", "-c", TRAIN], "predict_command": ["sh", "-c", PREDICT]}
    solver = client.solvers.create({"spec": spec | {"secrets": ["API_KEY"]}, "dataset_id": dataset.id})
    assert client.solvers.get(solver.id) == solver
    request = {"solver_id": solver.id, "params": {"rate": 0.5}}
    assert jobs.dry_run(request).reason is None
    job = jobs.create(request)
    assert b"".join(jobs.follow_log(job.id)).startswith(b"uploaded\nimported\n")
    assert jobs.wait(job.id).metrics == {"loss": 0.5}
    assert [point.value for point in jobs.metrics(job.id)] == [0.5]
    assert [point.value for point in jobs.thinned_metric(job.id, "loss")] == [0.5]
    assert {entry.state for entry in jobs.history(job.id)} == {"queued", "running", "succeeded"}
    assert jobs.manifest(job.id).trainer == "command"
    files = [jobs.download_artifact(job.id, each, "artifacts") for each in jobs.artifacts(job.id)]
    assert [file.read_text() for file in files] == ["notes\n", "hidden-value 0.5\n"]
    with tarfile.open(jobs.download_model(job.id, "downloads/")) as model:
        assert model.getnames() == ["notes", "weights"]
    return solver, job


def predict(client, job, datafile):
    prediction = client.predictions.create({"training_job_id": job.id, "datafile_ids": [datafile.id]})
    assert client.predictions.wait(prediction.id).state == "succeeded"
    assert [result.label for result in client.predictions.results(prediction.id)] == ["yes"]
    assert b"".join(client.predictions.read_log(prediction.id)) == b""


def search(client, solver):
    objective = {"metric": "loss", "goal": "minimize"}
    sweep = client.sweeps.create({"solver_id": solver.id, "algorithm": "external", "objective": objective})
    client.sweeps.add_trials(sweep.id, [{"params": {"rate": rate}} for rate in (2, 0)])
    client.sweeps.close(sweep.id)
    assert sorted(trial.state for trial in client.sweeps.follow_trials(sweep.id)) == ["failed", "succeeded"]
    assert client.sweeps.wait(sweep.id).best.params == {"rate": 2}
    assert len(client.sweeps.download_trials(sweep.id, "downloads/").read_text().splitlines()) == 3
    return sweep


def drain(admin):
    [worker] = admin.workers.list()
    assert admin.workers.get(worker.id).state == "active"
    assert admin.workers.drain(worker.id).state != "active"


def steer(client, url, job, sweep):
    """No worker takes this work, so each step finds it as the last one left it."""
    imported = client.datafiles.import_url({"url": url})
    dataset = client.datasets.create(
        {"format": "files", "splits": {"train": {"datafile_ids": [imported.id]}}}
    )
    prediction = client.predictions.create({"training_job_id": job.id, "datafile_ids": [imported.id]})
    assert client.predictions.cancel(prediction.id).state == "cancelled"
    assert client.datasets.cancel(dataset.id).state == client.datafiles.cancel(imported.id).state == "failed"

    for resource, ended in ((client.training_jobs, job), (client.sweeps, sweep)):
        again = resource.retry(ended.id)
        assert again.retry_of == ended.id
        resource.pause(again.id)
        assert not resource.resume(again.id).is_final
        resource.cancel(again.id)
        assert resource.wait(again.id).state == "cancelled"


def be_refused(client, job):
    try:
        client.training_jobs.edit(job.id, {"name": "late"}, version=job.version)
    except ApiError as error:
        return error.status, error.code


def share_and_delete_everything(client):
    for name in ("predictions", "sweeps", "training_jobs", "solvers", "datasets", "datafiles"):
        resource = getattr(client, name)
        for each in list(resource.list(limit=1)):
            assert resource.edit(each.id, {"visibility": "team"}).visibility == "team"
            resource.delete(each.id)
    client.secrets.delete("API_KEY")
    assert client.users.storage().total_bytes == 0


def main(url):
    httpx.Client.send = send_and_note
    admin = Client.from_environment()
    client = Client(os.environ["TRAINSHED_URL"], sign_up(admin))
    use_the_account(client)
    datafile, dataset = prepare_data(client, url)
    solver, job = train(client, dataset)
    predict(client, job, datafile)
    sweep = search(client, solver)
    drain(admin)
    steer(client, url, job, sweep)
    assert be_refused(client, job) == (412, "stale_version")
    share_and_delete_everything(client)
    admin.users.delete(client.users.me().id)

    exchanges = [
        {
            "method": each.request.method.lower(),
            "path": each.request.url.path,
            "status": each.status_code,
            "type": (type := each.headers.get("Content-Type", "")),
            "body": each.json() if "json" in type and each.content else None,
        }
        for each in responses
    ]
    Path("exchanges.json").write_text(json.dumps(exchanges))


if __name__ == "__main__":
    main(sys.argv[1])
