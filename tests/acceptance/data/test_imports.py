"""Imports through the service. test_fetching.py has the ways in which servers answer."""

import hashlib

from tests.support.leaks import places_that_hold
from tests.support.user import shell
from tests.support.waiting import until
from tests.support.web import answer
from trainshed.settings import Settings

LINES = b"one\ntwo\nthree\n"
DIGEST = hashlib.sha256(LINES).hexdigest()


def read(user, datafile, **query):
    return user.get(f"/v1/datafiles/{datafile['id']}", **query)


def half_sent(web):
    return web.held(answer(LINES, cut_at=4), LINES[4:])


def test_work_that_names_a_pending_import_waits_and_the_credentials_show_nowhere(service, user, web):
    held = half_sent(web)
    plain = web.serve("/data/my%20lines.txt", held)
    url = plain.replace("//", "//ann:pass-41c7@") + "?Signature=sig%2F90e2+x"
    request = {"json": {"url": url, "sha256": DIGEST.upper()}, "headers": {"Idempotency-Key": "k"}}
    response = user.expect(201, "POST", "/v1/datafiles/imports", **request)
    datafile, path = response.json(), response.headers["Location"]
    assert (datafile["state"], datafile["name"], datafile["url"]) == ("pending", "my lines.txt", plain)
    assert user.expect(201, "POST", "/v1/datafiles/imports", **request).json() == datafile

    dataset = user.create("datasets", format="lines", splits={"train": {"datafile_ids": [datafile["id"]]}})
    job = user.submit(
        shell('cat *.txt "$TRAINSHED_INIT_DIR"/*', code_datafile_id=datafile["id"]),
        init={"datafile_id": datafile["id"]},
    )
    until(lambda: read(user, datafile)["progress"] == {"step": 4, "total": len(LINES)}, 300)
    assert user.job(job)["reason"]["code"] == "waiting_for_input"
    assert user.expect(409, "GET", f"{path}/content").json()["code"] == "not_ready"
    assert places_that_hold(service, "pass-41c7") == places_that_hold(service, "90e2+x") == []
    held.release()

    ready = read(user, datafile, wait=300)
    assert (ready["state"], ready["size"], ready["sha256"]) == ("ready", len(LINES), DIGEST)
    assert user.get("/v1/datafiles", sha256=DIGEST)["items"] == [ready]
    assert user.expect(200, "GET", f"{path}/content").content == LINES
    assert user.log(user.wait(job)) == LINES * 2
    assert user.get(f"/v1/datasets/{dataset['id']}", wait=300)["counts"] == {"train": 3}
    [visit] = web.visits
    assert visit.target == "/data/my%20lines.txt?Signature=sig%2F90e2+x"
    assert user.expect(200, "GET", f"{path}/logs/stdout").text.startswith(f"Fetching {plain}\n")
    assert places_that_hold(service, "pass-41c7") == places_that_hold(service, "90e2+x") == []

    assert user.expect(409, "DELETE", path).json()["code"] == "in_use"
    for each in (f"/v1/training-jobs/{job['id']}", f"/v1/datasets/{dataset['id']}", path):
        user.expect(204, "DELETE", each)
    user.expect(404, "GET", f"{path}/logs/stdout")


def test_a_failed_import_fails_the_work_that_waits_with_its_reason(user, web):
    refusal = web.held(b"", answer(status=404))
    datafile = user.create("datafiles/imports", url=web.serve("/solver.prototxt", refusal))
    job = user.submit(shell("true", code_datafile_id=datafile["id"]))
    refusal.release()
    job = user.wait(job)
    failed = read(user, datafile)
    assert (failed["state"], failed["size"], failed["reason"]["code"]) == ("failed", None, "server_refused")
    assert job["reason"]["code"] == "input_failed"
    assert "answered 404 Not Found" in job["reason"]["message"]


def test_an_import_is_cancelled_in_the_middle_of_a_download(user, web):
    datafile = user.create("datafiles/imports", url=web.serve("/slow", half_sent(web)))
    path = f"/v1/datafiles/{datafile['id']}"
    until(lambda: read(user, datafile)["progress"], 300)
    assert user.expect(409, "DELETE", path).json()["code"] == "running"

    user.expect(200, "POST", f"{path}/cancel")

    cancelled = read(user, datafile, wait=300)
    assert (cancelled["state"], cancelled["reason"]["code"]) == ("failed", "cancelled")
    user.expect(412, "DELETE", path, headers={"If-Match": str(datafile["version"])})
    user.expect(204, "DELETE", path, headers={"If-Match": str(cancelled["version"])})


def test_a_trainer_s_checks_are_put_off_while_the_text_that_they_read_is_pending(user, web):
    datafile = user.create("datafiles/imports", url=web.serve("/solver.prototxt", half_sent(web)))
    solver = user.create("solvers", spec={"trainer": "caffe", "solver_datafile_id": datafile["id"]})
    job = user.submit(solver_id=solver["id"])
    prediction = user.create("predictions", training_job_id=job["id"], datafile_ids=[datafile["id"]])
    assert job["reason"]["code"] == prediction["reason"]["code"] == "waiting_for_input"
    user.expect(200, "POST", f"/v1/datafiles/{datafile['id']}/cancel")
    assert user.wait(job)["reason"]["code"] == "input_failed"


def test_an_import_has_the_limit_of_an_upload(user, web):
    too_long = answer(Content_Length=Settings().max_upload_bytes + 1)
    datafile = user.create("datafiles/imports", url=web.serve("/a", too_long))
    assert read(user, datafile, wait=300)["reason"]["code"] == "too_large"


def test_a_url_that_will_not_do_is_refused_without_being_repeated(user):
    response = user.expect(422, "POST", "/v1/datafiles/imports", json={"url": "ftp://a:hidden@127.0.0.1/x"})
    assert response.json()["errors"] == [{"field": "url", "message": "must start with http:// or https://"}]
    assert "hidden" not in response.text
