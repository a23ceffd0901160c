import hashlib
import json

import pytest

from tests.support.leaks import places_that_hold
from tests.support.user import python, shell
from tests.support.waiting import until

SHOW_DIGEST = shell('printf %s "$TOKEN" | sha256sum | tee "$TRAINSHED_MODEL_DIR/digest"', secrets=["TOKEN"])
CARELESS = """
import hashlib, json, os, sys, time
token = os.environ["TOKEN"]
print(hashlib.sha256(token.encode()).hexdigest())
os.write(1, token[:9].encode())
time.sleep(0.3)
os.write(1, token[9:].encode() + b" " + token[:3].encode())
with open(os.environ["TRAINSHED_OUTPUT_DIR"] + "/result.json", "w") as file:
    json.dump({"config": {"token": token}, "loss": 1}, file)
sys.exit(f"401 for Bearer {token}")
"""


def put(user, value, status=201):
    return user.expect(status, "PUT", "/v1/secrets/TOKEN", json={"value": value})


def digest(value):
    return hashlib.sha256(value.encode()).hexdigest()


def got(user, job, value):
    return user.log(user.wait(job)).decode().startswith(digest(value))


@pytest.fixture
def teammate(service, user):
    return service.admin.new_user(admin=user.get("/v1/users/me")["admin"])


def test_a_job_gets_its_secret_which_is_then_in_no_dump_response_or_log(service, user):
    value, bodies = "hf_Zq81xLm0aPw7Kd3", []
    user.http.event_hooks["response"] = [lambda response: bodies.append(response.read())]
    put(user, value)
    solver = python(CARELESS, secrets=["TOKEN"])

    job = user.run(solver)

    assert user.log(job).decode() == f"{digest(value)}\n*** hf_"
    assert job["reason"]["message"].endswith("401 for Bearer ***")
    assert job["result"] == {"config": {"token": "***"}, "loss": 1}
    assert json.loads(user.artifact(job, "output/result.json")) == job["result"]
    for part in ("history", "metrics", "logs/stderr", "events"):
        user.expect(200, "GET", f"/v1/training-jobs/{job['id']}/{part}")
    for path in ("secrets", "secrets/TOKEN", "solvers", "training-jobs"):
        user.get(f"/v1/{path}")
    user.expect(422, "PUT", "/v1/secrets/TOKEN", json={"value": [value]})
    assert [body for body in bodies if value.encode() in body] == []
    assert any(b"event: log" in body and b"Bearer ***" in body for body in bodies)
    # The search does find what the same job printed beside it.
    until(lambda: places_that_hold(service, "401 for Bearer") == ["database", service.workers[0].log.name])
    assert places_that_hold(service, value) == []


def test_a_secret_is_set_rotated_and_deleted_under_the_same_solver(user):
    request = {"solver_id": user.create("solvers", **SHOW_DIGEST)["id"]}
    created = put(user, "first value")
    assert user.get("/v1/secrets")["items"] == [user.get(created.headers["Location"])] == [created.json()]

    rotated = put(user, " sécond\nvalue\n", 200).json()

    assert rotated["created_at"] == created.json()["created_at"] != rotated["updated_at"]
    job = user.submit(**request)
    assert got(user, job, " sécond\nvalue\n")
    manifest = user.expect(200, "GET", f"/v1/training-jobs/{job['id']}/manifest").text
    assert "TOKEN" in manifest
    assert "cond\\nvalue" not in manifest
    user.expect(204, "DELETE", "/v1/secrets/TOKEN")
    assert "PUT /v1/secrets/TOKEN" in user.expect(422, "POST", "/v1/training-jobs", json=request).text


def test_someone_else_s_solver_gets_a_secret_only_when_it_is_allowed_by_name(service, user, teammate):
    put(user, "the author's")
    request = {"solver_id": user.create("solvers", **SHOW_DIGEST, visibility="team")["id"]}
    allowed = request | {"allow_secrets": ["TOKEN"]}

    def refused_field(kind, body):
        return teammate.expect(422, "POST", f"/v1/{kind}", json=body).json()["errors"][0]["field"]

    assert refused_field("training-jobs", allowed) == "solver.spec.secrets"
    put(teammate, "the teammate's")
    assert refused_field("training-jobs", request | {"allow_secrets": ["OTHER"]}) == "allow_secrets"
    search = {"algorithm": "grid", "space": {"x": {"type": "choice", "values": [1]}}}
    assert refused_field("sweeps", request | search) == "job.allow_secrets"

    job = teammate.submit(**allowed)
    assert got(teammate, job, "the teammate's")
    admin = service.admin.new_user(admin=True)
    put(admin, "the admin's")
    assert got(admin, admin.create(f"training-jobs/{job['id']}/retry"), "the teammate's")

    sweep = teammate.create("sweeps", **request, algorithm="external", job={"allow_secrets": ["TOKEN"]})
    [trial] = admin.create(f"sweeps/{sweep['id']}/trials", points=[{"params": {}}])["items"]
    assert got(teammate, {"id": trial["job_id"]}, "the teammate's")
    teammate.expect(200, "POST", f"/v1/sweeps/{sweep['id']}/close")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("hf-token", "v"),
        ("TRAINSHED_RANK", "v"),
        ("A" * 256, "v"),
        ("A", ""),
        ("A", "\0"),
        ("A", "v" * 16_001),
    ],
    ids=["hyphen", "reserved", "long name", "empty", "NUL", "long value"],
)
def test_what_no_variable_could_hold_is_refused(user, name, value):
    user.expect(422, "PUT", f"/v1/secrets/{name}", json={"value": value})
    assert user.get("/v1/secrets")["items"] == []


def test_a_name_cannot_be_both_a_secret_and_in_env(user):
    solver = shell("true", secrets=["TOKEN"], env={"TOKEN": "plain"})
    assert "TOKEN is in `env` too" in user.expect(422, "POST", "/v1/solvers", json=solver).text
