"""What holds on every route."""

import json
from contextlib import closing

import psycopg
import pytest

from tests.support.rig import race
from tests.support.user import User, command, shell

JOBS = "/v1/training-jobs"
NEVER_RUNS = {"solver": command("true"), "resources": {"cpus": 4000}}


def problem(response):
    assert response.headers["Content-Type"] == "application/problem+json"
    body = response.json()
    assert body["status"] == response.status_code
    return body


def test_creating_returns_the_location_and_a_document_that_echoes_the_request(user):
    params = {"z": 1e22, "a": [1.0, {"é": None}]}
    fields = {"name": "<b>n</b>", "tags": ["b", "a"], "priority": -3, "params": params, "visibility": "team"}
    response = user.expect(201, "POST", JOBS, json=NEVER_RUNS | fields)
    for job in (response.json(), user.get(response.headers["Location"])):
        assert job.items() >= {**fields, "state": "queued"}.items()
        assert job["resources"] == {"cpus": 4000, "memory_mb": None, "gpus": 0}
        assert json.dumps(job["params"]) == json.dumps(params)
        assert job["solver"]["spec"]["command"] == ["true"]
        assert job["id"].startswith("job_")
        assert job["created_at"].endswith("Z")


@pytest.mark.parametrize(
    ("body", "field", "cause"),
    [
        ({**NEVER_RUNS, "nmae": "x"}, "nmae", "not a known field"),
        ({"solver": command("true", comand=[])}, "solver.spec.comand", "not a known field"),
        ({"solver": command()}, "solver.spec.command", "at least 1"),
        ({"solver": command("")}, "solver.spec.command", "names the program"),
        ({"solver": command("sleep", 1)}, "solver.spec.command.1", "string"),
        ({"solver": {"spec": {"trainer": "cobol"}}}, "solver.spec", "'command', 'caffe'"),
        ({"solver": command("{{lr}}")}, "params.lr", "required"),
        ({}, "body", "either `solver_id` or `solver`"),
        ({**NEVER_RUNS, "name": "a\0b"}, "name", "NUL"),
        ({**NEVER_RUNS, "params": {"a": ["\ud800"]}}, "params", "surrogate"),
        ({**NEVER_RUNS, "params": {"\ud800": 1}}, "body", "surrogate"),
        ({**NEVER_RUNS, "params": {"a": float("nan")}}, "params", "NaN"),
        ({**NEVER_RUNS, "params": {"a": "x" * 70_000}}, "params", "bytes"),
        ({**NEVER_RUNS, "priority": 2**70}, "priority", "less than"),
        ({**NEVER_RUNS, "resources": {"cpus": float("nan")}}, "resources.cpus", ""),
        ('{"solver": ', "body", "line 1, column 12"),
        ('{"name": "a", "name": "b"}', "name", "twice"),
        ("[" * 100_000, "body", "nested"),
        ('{"solver_id": "x", "params": {"a": ' + "[" * 40 + "]" * 40 + "}}", "params", "nested"),
        (b"\xff\xfe\xfd", "body", "cannot be read"),
        ("", "body", "required"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_body_gets_a_problem_that_names_the_field_and_stores_nothing(user, body, field, cause):
    content = json.dumps(body) if isinstance(body, dict) else body
    [error] = problem(user.expect(422, "POST", JOBS, content=content))["errors"]
    assert error["field"] == field
    assert cause in error["message"]
    assert user.get(JOBS)["items"] == user.get("/v1/solvers")["items"] == []


def test_json_is_read_whatever_curl_calls_it_and_with_a_bom(user):
    body = "\ufeff" + json.dumps(command("true"))
    user.expect(
        201,
        "POST",
        "/v1/solvers",
        content=body,
        headers={"Content-Type": "application/x-www-form-urlencoded"},
    )


def test_a_json_body_past_the_limit_is_refused(user):
    assert problem(user.expect(413, "POST", JOBS, json={"name": "x" * 6_000_000}))["code"] == "too_large"


@pytest.mark.parametrize(
    ("url", "field"),
    [
        (f"{JOBS}?stat=queued", "stat"),
        ("/v1/users/me?x=1", "x"),
        (f"{JOBS}?limit=1&limit=2", "limit"),
        (f"{JOBS}?limit=0", "limit"),
        (f"{JOBS}?state=done", "state.0"),
        (f"{JOBS}?cursor=junk", "cursor"),
        (f"{JOBS}?cursor=WyJhIl0", "cursor"),
        (f"{JOBS}?user_id=%00", "user_id"),
        (f"{JOBS}/x?wait=301", "wait"),
        (f"{JOBS}/x?wait=nan", "wait"),
        (f"{JOBS}/%00", "id"),
        (f"{JOBS}/x/logs/stdin", "stream"),
    ],
)
def test_a_bad_url_gets_a_problem_that_names_the_parameter(user, url, field):
    assert problem(user.expect(422, "GET", url))["errors"][0]["field"] == field


def test_an_id_that_no_header_could_hold_is_not_found(user):
    user.expect(404, "POST", "/v1/sweeps/試/trials", json={"points": [{"params": {}}]})


def test_unknown_routes_and_methods_are_problems_too(user):
    assert problem(user.expect(404, "GET", "/v1/nothing"))["code"] == "not_found"
    assert problem(user.expect(405, "PUT", JOBS))["code"] == "method_not_allowed"


def test_pages_come_newest_first_and_survive_inserts_and_deletes(user):
    ids = [user.upload(b"x") for _ in range(5)]
    first = user.get("/v1/datafiles", limit=2)
    user.upload(b"newer")
    user.expect(204, "DELETE", f"/v1/datafiles/{ids[3]}")
    second = user.get("/v1/datafiles", limit=3, cursor=first["next_cursor"])
    assert [item["id"] for item in first["items"] + second["items"]] == ids[::-1]
    assert second["next_cursor"] is None


def test_jobs_are_filtered_by_state(user):
    queued, cancelled = user.submit(**NEVER_RUNS), user.cancel(user.submit(**NEVER_RUNS))
    for job in (queued, cancelled):
        assert [each["id"] for each in user.get(JOBS, state=job["state"])["items"]] == [job["id"]]


def test_changes_honour_if_match(user):
    path = f"{JOBS}/{user.submit(**NEVER_RUNS, name='old', tags=['kept'])['id']}"
    seen = {"If-Match": user.expect(200, "GET", path).headers["ETag"]}
    edited = user.expect(200, "PATCH", path, json={"name": None}, headers=seen)
    assert (edited.headers["ETag"], edited.json()["name"], edited.json()["tags"]) == ('"2"', None, ["kept"])

    assert (
        problem(user.expect(412, "PATCH", path, json={"name": "lost"}, headers=seen))["code"]
        == "stale_version"
    )
    user.expect(412, "POST", f"{path}/cancel", headers=seen)
    user.expect(412, "DELETE", path, headers=seen)
    user.expect(422, "DELETE", path, headers={"If-Match": "junk"})
    user.expect(422, "PATCH", path, json={"state": "succeeded"})
    user.expect(422, "PATCH", path, json={"tags": None})
    assert user.expect(200, "GET", path, headers={"If-None-Match": '"2"'}).json()["version"] == 2
    user.expect(204, "DELETE", path, headers={"If-Match": '"7", "2"'})


def test_of_sixteen_edits_of_one_version_one_is_accepted(user):
    path = f"{JOBS}/{user.submit(**NEVER_RUNS)['id']}"
    statuses = race(
        16, lambda n: user.http.patch(path, json={"priority": n}, headers={"If-Match": '"1"'}).status_code
    )
    assert sorted(statuses) == [200] + [412] * 15
    assert user.get(path)["priority"] == statuses.index(200)


def test_one_key_creates_once_however_many_requests_race(user):
    key = {"Idempotency-Key": "k"}
    responses = race(8, lambda _: user.expect(201, "POST", JOBS, json=NEVER_RUNS, headers=key))
    assert len({(each.text, each.headers["Location"]) for each in responses}) == 1
    assert len(user.get(JOBS)["items"]) == 1
    reused = user.expect(422, "POST", JOBS, json={**NEVER_RUNS, "name": "other"}, headers=key)
    assert problem(reused)["code"] == "idempotency_key_reused"


def test_a_key_is_each_user_s_own_and_a_refusal_does_not_use_it_up(service, user):
    key = {"Idempotency-Key": "shared"}
    user.expect(404, "POST", JOBS, json={"solver_id": "absent"}, headers=key)
    made = [
        each.expect(201, "POST", JOBS, json=NEVER_RUNS, headers=key)
        for each in (user, service.admin.new_user())
    ]
    assert made[0].json()["id"] != made[1].json()["id"]


def test_a_key_covers_an_upload_s_bytes(user):
    key = {"Idempotency-Key": "upload"}
    first, again = (
        user.expect(201, "POST", "/v1/datafiles", content=b"a", headers=key).json() for _ in range(2)
    )
    assert first == again
    user.expect(422, "POST", "/v1/datafiles", content=b"b", headers=key)


def test_a_repeat_does_not_show_a_token_again(user):
    request = {"json": {"name": "ci"}, "headers": {"Idempotency-Key": "token"}}
    first, again = (user.expect(201, "POST", "/v1/tokens", **request).json() for _ in range(2))
    assert first["token"]
    assert again == {**first, "token": None}


def test_wait_answers_200_whether_or_not_the_job_has_ended(user):
    assert user.job(user.submit(**NEVER_RUNS), wait=0.2)["state"] == "queued"
    assert user.job(user.submit(shell("sleep 0.5")), wait=300)["state"] == "succeeded"


def test_what_is_in_use_cannot_be_deleted_until_its_users_are(user):
    datafile = user.upload(b"line\n")
    dataset = user.dataset("lines", {"train": [datafile]})["id"]
    solver = user.create("solvers", **command("true"), dataset_id=dataset)["id"]
    job = user.succeed(solver_id=solver)["id"]
    paths = [f"{JOBS}/{job}", f"/v1/solvers/{solver}", f"/v1/datasets/{dataset}", f"/v1/datafiles/{datafile}"]
    while paths:
        for needed in paths[1:]:
            assert problem(user.expect(409, "DELETE", needed))["code"] == "in_use"
        user.expect(204, "DELETE", paths[0])
        user.expect(404, "GET", paths.pop(0))


def test_a_token_works_until_it_is_deleted(service, user):
    token = user.create("tokens", name="ci", expires_at="2999-01-01T02:00:00+02:00")
    assert token["expires_at"] == "2999-01-01T00:00:00Z"
    assert "token" not in user.get(f"/v1/tokens/{token['id']}")
    with closing(User(service.url, token["token"])) as ci:
        assert ci.get("/v1/users/me") == user.get("/v1/users/me")
        user.expect(204, "DELETE", f"/v1/tokens/{token['id']}")
        ci.expect(401, "GET", "/v1/users/me")


def test_a_token_expires_and_is_stored_only_as_a_digest(service, user):
    user.expect(422, "POST", "/v1/tokens", json={"name": "old", "expires_at": "2001-01-01T00:00:00Z"})
    [token] = user.get("/v1/tokens")["items"]
    with psycopg.connect(service.settings["database_url"]) as database:
        rows = database.execute(
            "UPDATE tokens SET expires_at = now() WHERE id = %s RETURNING *", [token["id"]]
        )
        assert user.token not in str(rows.fetchall())
    user.expect(401, "GET", "/v1/users/me")


def test_a_user_can_be_deleted_once_they_own_nothing(service, user):
    me, datafile = user.get("/v1/users/me"), user.upload(b"x")
    service.admin.expect(409, "POST", "/v1/users", json={"username": me["username"]})
    service.admin.expect(409, "DELETE", f"/v1/users/{me['id']}")
    service.admin.expect(204, "DELETE", f"/v1/datafiles/{datafile}")
    service.admin.expect(204, "DELETE", f"/v1/users/{me['id']}")
    user.expect(401, "GET", "/v1/users/me")


def test_the_admin_cannot_lock_everyone_out(service):
    admin = service.admin
    admin.expect(409, "DELETE", f"/v1/users/{admin.get('/v1/users/me')['id']}")
    admin.expect(409, "DELETE", f"/v1/tokens/{admin.get('/v1/tokens')['items'][-1]['id']}")
