"""The release's backup and data directory open whole, and the work that they hold goes on.

A new migration needs nothing added here: every answer that the release gave is asked for again.
"""

import base64
import gzip
import hmac
import json
import re
import subprocess
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import psycopg
import pytest

from tests.contract import released
from tests.released import answers, opening, resources, unpack
from tests.support import predictions
from tests.support.service import Service
from tests.support.sweeps import Sweep
from tests.support.user import User
from tests.support.waiting import until
from tests.support.web import WebServer, answer, web_server
from trainshed.api.openapi.tree import operations
from trainshed.schemas.datafiles import Datafile
from trainshed.schemas.datasets import Dataset
from trainshed.schemas.jobs import TrainingJob
from trainshed.schemas.predictions import Prediction
from trainshed.schemas.solvers import Solver
from trainshed.schemas.sweeps import Sweep as SweepDocument
from trainshed.schemas.tokens import NewToken
from trainshed.schemas.users import NewUser

# The API forgets workers and idempotency keys after a day, and the archives grow older.
SEEN_TODAY = (
    "UPDATE public.workers SET seen_at = now(); UPDATE public.idempotency_keys SET created_at = now()"
)


@dataclass
class Opened:
    differences: list[str]
    """From the release's answers, as they were before a worker could change anything."""
    owner: User
    web: WebServer

    def find(self, name, kind="training-jobs"):
        """The oldest of that name, since a retry has its original's."""
        return [each for each in self.owner.get(f"/v1/{kind}")["items"] if each["name"] == name][-1]


def stored(folder):
    return json.loads((folder / "answers.json").read_bytes())


def compare(folder, admin):
    then, found = stored(folder), []
    for name, by_path in then["answers"].items():
        with closing(User(admin.url, (then["tokens"] | {"admin": admin.token})[name])) as user:
            for path, expected in by_path.items():
                found += answers.differences(expected, answers.read(user, path), f"{name} reads {path}: ")
    return found


@contextmanager
def data_directory(request, folder):
    with (folder / opening.DUMP).open("a") as dump:
        print(SEEN_TODAY, file=dump)
    opening.load_dump(folder)
    with opening.up(folder, "--workers", "0") as admin:
        differences = compare(folder, admin)
    settings = {"TRAINSHED_ALLOW_UNSANDBOXED": "true", "TRAINSHED_RETRY_BACKOFF_SECONDS": "0"}
    with opening.up(folder, "--cpus", "4", **settings) as admin:
        yield admin.url, differences


@contextmanager
def backup(request, folder):
    """It goes into a cluster with S3, though it came from a data directory."""
    stores = [request.getfixturevalue(name) for name in ("postgres", "redis", "s3")]
    key = (folder / "secret-key").read_text().strip()
    service = Service(folder, *stores, secret_key=key, allow_unsandboxed=True, retry_backoff_seconds=0)
    try:
        subprocess.run([*opening.TRAINSHED, "restore", folder / "backup"], env=service.env, check=True)
        with psycopg.connect(service.settings["database_url"]) as database:
            database.execute(SEEN_TODAY)
        service.start_api()
        differences = compare(folder, service.admin)
        service.add_worker()
        yield service.url, differences
    finally:
        service.stop()


@pytest.fixture(scope="module")
def web():
    def listen():
        try:
            return stack.enter_context(web_server(port=resources.WEB_PORT))
        except OSError:  # another run of these tests has the port
            return None

    with ExitStack() as stack:
        server = until(listen, 300)
        server.serve("/late.txt", answer(resources.LATE_FILE))
        server.serve("/late", answer())
        yield server


@pytest.fixture(scope="module", params=["data-directory", "backup"])
def opened(request, tmp_path_factory, web):
    folder = unpack(request.param, tmp_path_factory.mktemp("released") / request.param)
    web.visits.clear()
    with (
        {"data-directory": data_directory, "backup": backup}[request.param](request, folder) as (url, found),
        closing(User(url, stored(folder)["tokens"]["owner"])) as owner,
    ):
        yield Opened(found, owner, web)


def succeeded(owner, job):
    job = owner.wait(job)
    assert job["state"] == "succeeded", job["reason"]
    return job


def signature_of(visit):
    key = base64.b64decode(resources.WEBHOOK_SECRET.removeprefix("whsec_"))
    signed = "{webhook-id}.{webhook-timestamp}.".format_map(visit.headers).encode() + visit.body
    return "v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode()


def test_every_document_and_file_reads_as_the_release_gave_it(opened):
    count = len(opened.differences)
    assert count == 0, "\n".join(opened.differences[:50])


def test_a_request_that_is_repeated_after_the_upgrade_creates_nothing(opened):
    job, key = opened.find("queued"), {"Idempotency-Key": "once"}
    request = {"solver_id": job["solver_id"], "name": "queued", "resources": {"cpus": 4}}
    assert (
        opened.owner.expect(201, "POST", "/v1/training-jobs", json=request, headers=key).json()["id"]
        == job["id"]
    )
    opened.owner.expect(422, "POST", "/v1/tokens", json={"name": "other"}, headers=key)


@pytest.mark.parametrize(
    "kind", [Datafile, Dataset, Solver, TrainingJob, SweepDocument, Prediction, NewUser, NewToken]
)
def test_a_field_that_is_new_has_a_default_for_the_answers_that_idempotency_keys_hold(kind):
    known = released()["components"]["schemas"][kind.__name__]["properties"]
    assert [
        name for name, field in kind.model_fields.items() if field.is_required() and name not in known
    ] == []


@pytest.mark.parametrize("name", ["paused", "running"])
def test_a_job_goes_on_from_its_checkpoint_with_its_data_and_its_secret(opened, name):
    owner, job = opened.owner, opened.find(name)
    if name == "paused":
        owner.expect(200, "POST", f"/v1/training-jobs/{job['id']}/resume")
    assert succeeded(owner, job)["attempt"] == 2
    assert owner.artifact(job, "model/seen") == b"step 7\n%s%s\n" % (
        resources.LINES,
        resources.SECRET.encode(),
    )
    assert owner.log(job, attempt=1).startswith(b"started with ***\n")
    assert owner.log(job) == b"resumed\n"

    if name == "paused":
        [visit] = until(
            lambda: [each for each in opened.web.visits if each.target == "/late?token=sealed"][:1]
        )
        assert visit.headers["webhook-signature"] == signature_of(visit)
        announced = json.loads(visit.body)
        assert (announced["type"], announced["data"]["id"]) == ("training_job.succeeded", job["id"])


def test_a_queued_job_runs(opened):
    job = succeeded(opened.owner, opened.find("queued"))
    assert opened.owner.artifact(job, "model/weights") == b"weights for 1\n"


def test_an_unfinished_import_releases_the_dataset_and_the_job_that_wait_for_it(opened):
    job = succeeded(opened.owner, opened.find("waiting"))
    assert opened.owner.log(job).startswith(resources.LATE_FILE)
    assert "/late.txt?token=sealed" in [visit.target for visit in opened.web.visits]


@pytest.mark.parametrize("name", ["lists files", "lists images"])
def test_a_prepared_dataset_gives_a_job_the_same_files(opened, name):
    owner, then = opened.owner, opened.find(name)
    now = owner.succeed(solver={"spec": then["solver"]["spec"]}, dataset_id=then["dataset_id"])
    assert b"./train/" in owner.log(then)
    assert owner.log(now) == owner.log(then)


def test_a_failed_job_can_be_retried(opened):
    again = opened.owner.wait(opened.owner.create(f"training-jobs/{opened.find('failed')['id']}/retry"))
    assert (again["exit_code"], opened.owner.log(again, "stderr")) == (3, b"broken\n")


def test_a_model_predicts(opened):
    results = predictions.predict(opened.owner, opened.find("trained"), opened.owner.upload(b"x", "x.txt"))
    assert [each["label"] for each in results] == ["weights for 1", None]


def test_an_open_sweep_takes_more_trials(opened):
    sweep = Sweep(opened.owner, opened.find("open", "sweeps"))
    sweep.add({"rate": 3})
    sweep.post("close")
    ended = sweep.wait()
    assert (ended["counts"]["succeeded"], ended["best"]["params"]) == (2, {"rate": 3})


def test_the_archives_fill_every_table_and_answer_every_read_of_the_release(tmp_path):
    tables = list(unpack("backup", tmp_path).glob("backup/snapshots/*/*.copy.gz"))
    assert tables
    assert [table.name for table in tables if not gzip.decompress(table.read_bytes())] == []

    recorded = (pair for by_path in stored(tmp_path)["answers"].values() for pair in by_path.items())
    read = [path.partition("?")[0] for path, each in recorded if each["status"] == 200]
    for method, route, _ in operations(released()):
        if method == "get" and route.startswith("/v1/"):
            pattern = re.sub(r"{\w+}", "[^/]+", route.replace("{path}", ".+"))
            assert any(re.fullmatch(pattern, path) for path in read), route


@pytest.mark.parametrize(
    ("now", "complaints"),
    [
        ({"a": [{"b": 1, "new": 2}], "at": "noon", "new": None}, []),
        ({"a": [{"b": 2}], "at": None}, [".a.0.b was 1, and is 2"]),
        ({"a": [{"b": True}], "at": None}, [".a.0.b was 1, and is True"]),
        ({"a": [], "at": None}, [".a had 1 items, and has 0"]),
        ({"a": None}, [".a was [{'b': 1}], and is None", ".at is gone"]),
    ],
)
def test_only_a_new_field_is_no_difference(now, complaints):
    assert list(answers.differences({"a": [{"b": 1}], "at": answers.ANY}, now)) == complaints
