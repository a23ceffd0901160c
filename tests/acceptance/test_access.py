"""Every route, against someone else's resources. A route that is missing from the tables fails a test."""

import httpx
import pytest

from tests.support.user import command, shell

OPEN = {("GET", "/healthz"), ("GET", "/readyz")}
ADMINS_ONLY = {
    ("POST", "/v1/users"),
    ("GET", "/v1/users"),
    ("DELETE", "/v1/users/{id}"),
    ("GET", "/v1/workers"),
    ("GET", "/v1/workers/{id}"),
}
THE_CALLER_S_OWN = {("GET", "/v1/users/me"), ("POST", "/v1/tokens"), ("POST", "/v1/datafiles")}
NAME_OTHERS_IN_THE_BODY = {("POST", f"/v1/{kind}") for kind in ("datasets", "solvers", "training-jobs")}
SHAREABLE = ("datafiles", "datasets", "solvers", "training-jobs")
LISTS = {("GET", f"/v1/{kind}") for kind in (*SHAREABLE, "tokens")}
PERSONAL = {("GET", "/v1/users/{id}"), ("GET", "/v1/tokens/{id}"), ("DELETE", "/v1/tokens/{id}")}
READS = {
    *(("GET", f"/v1/{kind}/{{id}}") for kind in SHAREABLE),
    ("GET", "/v1/datafiles/{id}/content"),
    ("GET", "/v1/datasets/{id}/logs/{stream}"),
    *(
        ("GET", f"/v1/training-jobs/{{id}}/{part}")
        for part in ("logs/{stream}", "metrics", "history", "artifacts", "artifacts/{path}", "model")
    ),
}
CHANGES = {
    *(("DELETE", f"/v1/{kind}/{{id}}") for kind in SHAREABLE),
    ("POST", "/v1/datasets/{id}/cancel"),
    ("POST", "/v1/training-jobs/{id}/cancel"),
    ("PATCH", "/v1/training-jobs/{id}"),
}
GUARDED = ADMINS_ONLY | THE_CALLER_S_OWN | NAME_OTHERS_IN_THE_BODY | LISTS | PERSONAL | READS | CHANGES


def one_of_each(service, owner, visibility):
    shared = {"visibility": visibility}
    datafile = owner.upload(b"a line\n", "lines.txt", **shared)
    dataset = owner.dataset("lines", {"train": [datafile]}, **shared)["id"]
    solver = owner.create(
        "solvers", **shell("echo m > $TRAINSHED_MODEL_DIR/m", code_datafile_id=datafile), **shared
    )
    return {
        "datafiles": datafile,
        "datasets": dataset,
        "solvers": solver["id"],
        "training-jobs": owner.succeed(solver_id=solver["id"], dataset_id=dataset, **shared)["id"],
        "tokens": owner.create("tokens", name="spare")["id"],
        "users": owner.get("/v1/users/me")["id"],
        "workers": service.workers[0].record["id"],
    }


@pytest.fixture(scope="module")
def owner(service):
    return service.admin.new_user(admin=service.workers[0].record["isolation"] == "none")


@pytest.fixture(scope="module")
def other(service):
    return service.admin.new_user()


@pytest.fixture(scope="module")
def private(service, owner):
    return one_of_each(service, owner, "private")


@pytest.fixture(scope="module")
def team(service, owner):
    return one_of_each(service, owner, "team")


def call(http, route, ids):
    method, template = route
    path = template.format(id=ids.get(template.split("/")[2]), stream="stdout", path="model/m")
    body = {"POST /v1/users": {"username": "someone"}, "PATCH /v1/training-jobs/{id}": {"name": "x"}}
    return http.request(method, path, json=body.get(f"{method} {template}"))


def test_the_tables_cover_every_route(service):
    paths = service.admin.get("/openapi.json")["paths"]
    assert {(method.upper(), path) for path in paths for method in paths[path]} == OPEN | GUARDED


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Basic eDp5"}])
def test_without_a_good_token_only_the_open_routes_answer(service, private, headers):
    with httpx.Client(base_url=service.url, headers=headers, trust_env=False) as http:
        for route in GUARDED:
            response = call(http, route, private)
            assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer"), route
        for path in ("/healthz", "/readyz", "/openapi.json", "/docs"):
            assert http.get(path).status_code == 200


@pytest.mark.parametrize("route", sorted(ADMINS_ONLY), ids=" ".join)
def test_an_ordinary_user_is_refused_the_admin_s_routes(other, private, route):
    assert call(other.http, route, private).status_code == 403


@pytest.mark.parametrize("route", sorted(READS | CHANGES | PERSONAL), ids=" ".join)
def test_a_private_resource_looks_like_one_that_does_not_exist(other, private, route):
    kind = route[1].split("/")[2]
    hidden, absent = call(other.http, route, private), call(other.http, route, {kind: "absent"})
    assert hidden.status_code == 404
    assert hidden.text.replace(private[kind], "absent") == absent.text


@pytest.mark.parametrize("route", sorted(READS), ids=" ".join)
def test_the_owner_and_an_admin_read_it_and_so_does_the_team_once_shared(
    service, owner, other, private, team, route
):
    for reader, ids in ((owner, private), (service.admin, private), (other, team)):
        assert call(reader.http, route, ids).status_code == 200


@pytest.mark.parametrize("route", sorted(CHANGES), ids=" ".join)
def test_the_team_cannot_change_what_is_shared(other, team, route):
    assert call(other.http, route, team).status_code == 403


@pytest.mark.parametrize("kind", [*SHAREABLE, "tokens"])
def test_lists_show_only_what_the_caller_may_see(service, other, private, team, kind):
    def listed(user, **query):
        return {item["id"] for item in user.get(f"/v1/{kind}", **query)["items"]} & {
            private[kind],
            team[kind],
        }

    shared = {team[kind]} if kind in SHAREABLE else set()
    assert listed(other) == listed(service.admin) == set()
    assert listed(other, scope="all") == listed(other, user_id=private["users"]) == shared
    assert listed(service.admin, user_id=private["users"]) == {private[kind], team[kind]}


def bodies_that_name(ids):
    datafile, dataset = ids["datafiles"], ids["datasets"]
    caffe = {"spec": {"trainer": "caffe", "solver_datafile_id": datafile}}
    return [
        (
            "datasets",
            {"format": "lines", "splits": {"a": {"datafile_ids": [datafile]}}},
            "splits.a.datafile_ids.0",
        ),
        ("solvers", command("true", code_datafile_id=datafile), "spec.code_datafile_id"),
        ("solvers", {**command("true"), "dataset_id": dataset}, "dataset_id"),
        ("training-jobs", {"solver_id": ids["solvers"]}, "solver_id"),
        ("training-jobs", {"solver": command("true"), "dataset_id": dataset}, "dataset_id"),
        ("training-jobs", {"solver": {**command("true"), "dataset_id": dataset}}, "dataset_id"),
        (
            "training-jobs",
            {"solver": command("true", code_datafile_id=datafile)},
            "solver.spec.code_datafile_id",
        ),
        ("solvers", caffe, "spec.solver_datafile_id"),
    ]


def test_a_private_resource_cannot_be_named_in_a_body(service, private):
    stranger = service.admin.new_user()
    for kind, body, field in bodies_that_name(private):
        problem = stranger.expect(404, "POST", f"/v1/{kind}", json=body).json()
        assert problem["errors"][0]["field"] == field
    assert all(stranger.get(f"/v1/{kind}")["items"] == [] for kind in SHAREABLE)


def test_a_shared_resource_can_be(other, team):
    for kind, body, _ in bodies_that_name(team)[:-1]:
        assert other.create(kind, **body)["user_id"] != team["users"]


def test_a_shared_solver_does_not_lend_its_owner_s_private_code_or_data(owner, other, private):
    for solver in (
        command("true", code_datafile_id=private["datafiles"]),
        {**command("true"), "dataset_id": private["datasets"]},
    ):
        solver_id = owner.create("solvers", **solver, visibility="team")["id"]
        other.expect(404, "POST", "/v1/training-jobs", json={"solver_id": solver_id})


def test_an_id_of_one_kind_opens_no_route_of_another(owner, private):
    owner.expect(404, "GET", f"/v1/training-jobs/{private['datasets']}/artifacts")
    owner.expect(404, "GET", f"/v1/datasets/{private['training-jobs']}/logs/stdout")


def test_the_operator_s_default_visibility_never_reaches_an_inline_solver(start_service):
    admin = start_service(workers=0, default_visibility="team").admin
    shared = admin.upload(b"x")
    admin.upload(b"x", visibility="private")
    admin.submit(command("true", env={"KEY": "hidden"}), visibility="private")
    other = admin.new_user()
    seen = [item["id"] for kind in SHAREABLE for item in other.get(f"/v1/{kind}", scope="all")["items"]]
    assert seen == [shared]
