"""Sharing what was created private. test_access.py has who may call each route."""

from tests.support.user import shell
from tests.support.web import answer


def patch(user, path, status=200, **changes):
    return user.expect(status, "PATCH", path, json=changes).json()


def test_a_solver_and_its_inputs_are_shared_later_and_taken_back(service, user, web):
    teammate = service.admin.new_user(admin=False)
    code = user.upload(b"echo", "run.sh")
    imported = user.create("datafiles/imports", url=web.serve("/lines.txt", answer(b"a\n")))["id"]
    dataset = user.dataset("lines", {"train": [imported]})["id"]
    solver = user.create("solvers", **shell("sh run.sh", code_datafile_id=code), dataset_id=dataset)["id"]
    inputs = [f"/v1/solvers/{solver}", f"/v1/datafiles/{code}", f"/v1/datasets/{dataset}"]
    log = f"/v1/datafiles/{imported}/logs/stdout"
    job = {"json": {"solver_id": solver}, "params": {"dry_run": True}}

    for path in inputs:
        teammate.expect(404, "POST", "/v1/training-jobs", **job)
        patch(user, path, visibility="team")
    teammate.expect(200, "POST", "/v1/training-jobs", **job)

    for path in (*inputs, f"/v1/datafiles/{imported}"):
        before = patch(user, path, visibility="team")
        assert teammate.get(path) == before
        stale = {"If-Match": f'"{before["version"]}"'}
        after = user.expect(200, "PATCH", path, json={"visibility": "private"}, headers=stale).json()
        assert after == before | {"visibility": "private", "version": before["version"] + 1} == user.get(path)
        user.expect(412, "PATCH", path, json={"visibility": "team"}, headers=stale)
        teammate.expect(404, "GET", path)
    teammate.expect(404, "GET", log)
    patch(user, f"/v1/datafiles/{imported}", visibility="team")
    teammate.expect(200, "GET", log)

    assert patch(user, inputs[0], name="nightly")["name"] == "nightly"
    patch(user, inputs[1], 422, name="run.zip")
    user.expect(412, "DELETE", inputs[0], headers={"If-Match": '"1"'})


def test_a_username_cannot_pass_for_an_id(service):
    for username in ("me", "usr_admin"):
        service.admin.expect(422, "POST", "/v1/users", json={"username": username})
