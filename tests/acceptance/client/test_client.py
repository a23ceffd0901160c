"""`trainshed.client` against the real service, over a connection that the tests can spoil."""

import hashlib
import math
import random
import subprocess
import sys
import tarfile
from datetime import UTC, datetime

import numpy as np
import pytest

from tests.support.ports import reserved_address
from tests.support.relay import relayed
from tests.support.user import python, shell
from trainshed.client import (
    ApiError,
    Artifact,
    Client,
    ClientError,
    FieldError,
    Unreachable,
)

NOISE = random.Random(0).randbytes(300_000)
WRITE_NOISE = "import os, random, sys; noise = random.Random(0).randbytes(300_000); "


@pytest.fixture
def relay(service):
    with relayed(service.url) as relay:
        yield relay


@pytest.fixture
def client(user, relay):
    with Client(relay.url, user.token) as client:
        yield client


def stored(user, resource):
    return [each["id"] for each in user.get(f"/v1/{resource}")["items"]]


def job_with_model(user):
    job = user.succeed(
        python(WRITE_NOISE + "open(os.environ['TRAINSHED_MODEL_DIR'] + '/w', 'wb').write(noise)")
    )
    return job["id"], Artifact(path="model/w", size=len(NOISE), sha256=hashlib.sha256(NOISE).hexdigest())


def test_a_lost_answer_is_retried_without_creating_twice(client, relay, user, tmp_path):
    (tmp_path / "größe & co.bin").write_bytes(NOISE)
    relay.lose_the_next_answer()
    datafile = client.datafiles.upload(tmp_path / "größe & co.bin")
    relay.lose_the_next_answer()
    job = client.training_jobs.create({"solver": shell("true")})
    assert relay.cuts == 2
    assert (stored(user, "datafiles"), stored(user, "training-jobs")) == ([datafile.id], [job.id])
    assert (datafile.name, datafile.sha256) == ("größe & co.bin", hashlib.sha256(NOISE).hexdigest())


def test_a_followed_log_has_each_byte_once_across_reconnects(client, relay):
    job = client.training_jobs.create({"solver": python(WRITE_NOISE + "sys.stderr.buffer.write(noise)")})
    relay.cut_each_connection_after(70_000)
    assert b"".join(client.training_jobs.follow_log(job.id, "stderr")) == NOISE
    assert relay.cuts >= 4


def test_the_log_of_a_job_that_never_ran_ends_empty(client):
    job = client.training_jobs.create({"solver": shell("echo never"), "resources": {"cpus": 1000}})
    assert client.training_jobs.cancel(job.id).is_final
    assert list(client.training_jobs.follow_log(job.id)) == []


def test_a_download_resumes_where_it_was_cut(client, relay, user, tmp_path):
    job_id, artifact = job_with_model(user)
    relay.cut_each_connection_after(70_000)
    assert client.training_jobs.download_artifact(job_id, artifact, tmp_path).read_bytes() == NOISE
    assert relay.cuts == 4


def test_a_damaged_download_leaves_the_earlier_file(client, relay, user, tmp_path):
    job_id, artifact = job_with_model(user)
    saved = client.training_jobs.download_artifact(job_id, artifact, tmp_path)
    relay.spoil = lambda piece, offset: piece.replace(b"\xff", b"\xfe")
    with pytest.raises(ClientError) as raised:
        client.training_jobs.download_artifact(job_id, artifact, tmp_path)
    assert raised.value.code == "checksum_mismatch"
    assert list(saved.parent.iterdir()) == [saved]
    assert saved.read_bytes() == NOISE


@pytest.mark.parametrize("path", ["../outside", "model/../../outside", "{root}/outside", "link/outside", ""])
def test_an_artifact_never_lands_outside_its_folder(client, tmp_path, path):
    (folder := tmp_path / "folder").mkdir()
    (folder / "link").symlink_to(tmp_path)
    artifact = Artifact(path=path.format(root=tmp_path), size=0, sha256=hashlib.sha256().hexdigest())
    with pytest.raises(ClientError) as raised:
        client.training_jobs.download_artifact("job_any", artifact, folder)
    assert raised.value.code == "unsafe_path"
    assert list(tmp_path.iterdir()) == [folder]


def test_artifacts_are_listed_past_the_first_page(client, user):
    job = user.succeed(shell("cd $TRAINSHED_OUTPUT_DIR && seq 1001 | xargs touch"))
    paths = [each.path for each in client.training_jobs.artifacts(job["id"])]
    assert sorted(paths) == sorted(f"output/{number}" for number in range(1, 1002))


@pytest.mark.parametrize("size", [3, 4, 9])
def test_content_of_another_size_than_declared_is_not_stored(client, user, size):
    with pytest.raises(ClientError) as raised:
        client.datafiles.upload_chunks([b"1234", b"5678"], name="growing", size=size)
    assert raised.value.code == "content_changed"
    assert stored(user, "datafiles") == []


def test_a_generator_and_an_open_file_upload(client, tmp_path):
    (tmp_path / "noise").write_bytes(NOISE)
    with (tmp_path / "noise").open("rb") as file:
        for chunks in (file, (half for half in (NOISE[:1000], NOISE[1000:]))):
            assert (
                client.datafiles.upload_chunks(chunks, name="x").sha256 == hashlib.sha256(NOISE).hexdigest()
            )


def test_content_that_cannot_be_read_again_is_not_retried_as_empty(client, relay, user):
    relay.lose_the_next_answer()
    with pytest.raises(ClientError) as raised:
        client.datafiles.upload_chunks(iter([b"once"]), name="once")
    assert raised.value.code == "content_spent"
    assert [each["size"] for each in user.get("/v1/datafiles")["items"]] == [4]


def test_jobs_are_listed_newest_first_and_by_filter(client):
    request = {"solver": shell("true"), "resources": {"cpus": 1000}}
    first, second = (client.training_jobs.create(request).id for _ in range(2))
    client.training_jobs.cancel(first)
    assert [job.id for job in client.training_jobs.list()] == [second, first]
    assert [job.id for job in client.training_jobs.list(state="queued")] == [second]


def test_content_of_unknown_size_uploads(client):
    assert client.datafiles.upload_chunks([b"12", b"", b"3"], name="unknown").size == 3


def test_a_refusal_carries_the_problems_code_and_fields(client, user):
    with pytest.raises(ApiError) as raised:
        client.training_jobs.create({"solver": shell("true"), "priority": "high"})
    assert (raised.value.status, raised.value.code) == (422, "invalid_input")
    assert [(type(each), each.field) for each in raised.value.errors] == [(FieldError, "priority")]
    with Client(user.url, "wrong") as stranger, pytest.raises(ApiError) as raised:
        stranger.datafiles.upload_chunks([NOISE] * 100, name="large")
    assert raised.value.code == "unauthenticated"


def test_an_answer_from_something_else_is_an_error_that_names_it(client, relay):
    job = client.training_jobs.create({"solver": shell("true")})
    relay.spoil = lambda piece, offset: piece.replace(b"{", b"<")
    with pytest.raises(ClientError, match="answered 200 OK with no TrainingJob document"):
        client.training_jobs.get(job.id)
    with pytest.raises(ApiError, match="/v1/training-jobs/job_absent answered 404"):
        client.training_jobs.get("job_absent")


def test_a_busy_server_is_tried_again(client, relay):
    job = client.training_jobs.create({"solver": shell("true")})
    statuses = [b"HTTP/1.1 503", b"HTTP/1.1 429"]
    relay.spoil = lambda piece, offset: (
        statuses.pop() + piece[12:] if statuses and piece.startswith(b"HTTP/1.1 200") else piece
    )
    assert client.training_jobs.get(job.id).id == job.id
    assert statuses == []


def test_retries_end_with_an_error_that_names_the_server():
    url = reserved_address().url
    with Client(url, "token", retry_seconds=0.3) as client, pytest.raises(Unreachable, match=url):
        client.training_jobs.get("job_any")


def test_proxy_variables_do_not_capture_loopback_requests(user, monkeypatch):
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, reserved_address().url)
    monkeypatch.setenv("no_proxy", "")
    for url in (user.url, user.url.replace("127.0.0.1", "localhost")):
        with Client(url, user.token, retry_seconds=0) as client:
            assert client.datafiles.upload_chunks([b"x"], name="x").size == 1


@pytest.mark.parametrize(
    ("url", "token", "code"),
    [
        ("127.0.0.1:8000", "secret", "invalid_url"),
        ("http://me:secret@127.0.0.1", "secret", "invalid_url"),
        ("http://127.0.0.1", "secret\nmore", "invalid_token"),
    ],
)
def test_a_malformed_url_or_token_is_refused_without_being_shown(url, token, code):
    with pytest.raises(ClientError) as raised:
        Client(url, token)
    assert raised.value.code == code
    assert "secret" not in str(raised.value)


def test_a_token_whose_answer_was_lost_is_replaced_by_one_that_works(client, relay, user):
    before = stored(user, "tokens")
    relay.lose_the_next_answer()
    created = client.tokens.create({"name": "laptop", "expires_at": datetime(2999, 1, 1, tzinfo=UTC)})
    assert stored(user, "tokens") == [created.id, *before]
    assert created.token not in repr(created)
    with Client(user.url, created.token) as again:
        assert again.users.me() == client.users.me()


def test_a_key_of_the_callers_own_creates_once(client, user):
    created = [client.solvers.create(shell("true"), idempotency_key="größe 1").id for _ in range(2)]
    assert stored(user, "solvers") * 2 == created


def test_transfers_report_their_progress_and_a_cut_download_goes_on_counting(client, relay, tmp_path):
    up, down, size = [], [], len(NOISE)
    halves = [NOISE[:1000], NOISE[1000:]]
    datafile = client.datafiles.upload_chunks(
        halves, name="größe", size=size, progress=lambda *at: up.append(at)
    )
    assert up == [(0, size), (1000, size), (size, size)]
    relay.cut_each_connection_after(70_000)
    saved = client.datafiles.download(datafile.id, f"{tmp_path}/new/", progress=lambda *at: down.append(at))
    assert (saved, saved.read_bytes()) == (tmp_path / "new/größe", NOISE)
    assert relay.cuts >= 4
    assert down == sorted(set(down))
    assert {total for _, total in down} == {size} == {down[-1][0]}


def test_an_archive_that_is_made_on_the_fly_starts_again_when_it_is_cut(client, relay, user, tmp_path):
    job_id, _ = job_with_model(user)
    relay.spoil = lambda piece, offset: piece if relay.cuts else piece[: max(0, 70_000 - offset)]
    saved = client.training_jobs.download_model(job_id, tmp_path)
    assert (relay.cuts, saved) == (1, tmp_path / "model.tar.gz")
    with tarfile.open(saved) as archive:
        assert archive.extractfile("w").read() == NOISE


def test_logs_are_followed_through_attempts_and_their_tails_resume(client, relay):
    script = 'seq -f "$TRAINSHED_ATTEMPT %g" 30000; test $TRAINSHED_ATTEMPT = 2'
    first, second = ([f"{attempt} {line}\n".encode() for line in range(1, 30_001)] for attempt in (1, 2))
    jobs = client.training_jobs
    job = jobs.create({"solver": shell(script), "max_retries": 1})
    relay.cut_each_connection_after(70_000)
    assert b"".join(jobs.follow_log(job.id)) == b"".join(first + second)
    assert b"".join(jobs.follow_log(job.id, tail=20_000)) == b"".join(second[-20_000:])
    assert b"".join(jobs.read_log(job.id, attempt=1, tail=20_000)) == b"".join(first[-20_000:])
    assert b"".join(jobs.read_log(job.id)) == b"".join(second)


def test_a_newer_servers_fields_and_states_are_read_and_kept(client, relay):
    job = client.training_jobs.create(
        {"solver": shell("true"), "resources": {"cpus": 1000}, "name": "padding"}
    )
    relay.spoil = lambda piece, offset: piece.replace(b'"queued"', b'"dozing"').replace(
        b'"name":"padding"', b'"name":"p","z":7'
    )
    newer = client.training_jobs.get(job.id)
    assert (newer.state, newer.is_final, newer.model_dump()["z"]) == ("dozing", False, 7)


def test_a_wait_may_be_longer_than_the_server_holds_a_request(client):
    job = client.training_jobs.create({"solver": shell("true")})
    assert client.training_jobs.get(job.id, wait=3600).state == "succeeded"


def test_requests_take_numpy_values_and_name_what_json_cannot_hold(client):
    params = {"rate": np.float32(0.5), "layers": np.arange(2), "deep": np.True_}
    assert client.solvers.create(shell("true") | {"params": params}).params == {
        "rate": 0.5,
        "layers": [0, 1],
        "deep": True,
    }
    with pytest.raises(ClientError, match="it holds a set"):
        client.solvers.create(shell("true") | {"params": {"layers": {1}}})
    with pytest.raises(ApiError, match="params: contains NaN"):
        client.solvers.create(shell("true") | {"params": {"rate": math.nan}})


@pytest.mark.parametrize("name", ["", ".", ".."])
def test_an_id_never_leads_to_another_route(client, relay, name):
    with pytest.raises(ClientError, match="is no id"):
        client.training_jobs.delete(name)
    assert relay.requests == []


def test_the_environment_must_name_both_server_and_token(user, monkeypatch):
    monkeypatch.setenv("TRAINSHED_URL", user.url)
    monkeypatch.delenv("TRAINSHED_TOKEN", raising=False)
    with pytest.raises(ClientError, match="Set TRAINSHED_URL and TRAINSHED_TOKEN"):
        Client.from_environment()


def test_importing_the_client_loads_neither_the_server_nor_an_optimizer():
    script = "import sys, trainshed.client; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "trainshed.client" in loaded
    assert not loaded & {"trainshed.schemas", "trainshed.settings", "sqlalchemy", "fastapi", "boto3", "yaml"}
    assert not loaded & {"hyperopt", "optuna", "gest_api", "libensemble", "cloudpickle", "numpy"}
