import hmac
import json
from base64 import b64encode

from tests.support.leaks import places_that_hold
from tests.support.user import shell
from tests.support.waiting import until
from tests.support.web import answer

SECRET = "webhook-secret-5d1c"


def verified(visit):
    signed = f"{visit.headers['webhook-id']}.{visit.headers['webhook-timestamp']}.".encode() + visit.body
    signature = b64encode(hmac.digest(SECRET.encode(), signed, "sha256")).decode()
    assert visit.headers["webhook-signature"] == f"v1,{signature}"
    return json.loads(visit.body)


def delivered(user, path):
    return until(lambda: (found := user.get(path))["webhook"]["state"] == "delivered" and found, 300)


def test_a_job_s_end_is_posted_until_the_receiver_takes_it(service, user, web):
    url = web.serve("/hook", answer(status=503), answer(status=204))
    webhook = {"url": f"{url}?key=query-77b0", "secret": SECRET}
    job = user.submit(shell("echo metrics: loss=0.5; exit 3"), name="nächtlich", webhook=webhook)
    waiting = {"url": url, "state": "waiting", "attempts": 0, "reason": None, "delivered_at": None}
    assert job["webhook"] == waiting

    job = delivered(user, f"/v1/training-jobs/{job['id']}")

    first, second = web.visits
    event = verified(second)
    assert (verified(first), first.headers["webhook-id"]) == (event, second.headers["webhook-id"])
    assert (second.target, second.headers["Content-Type"]) == ("/hook?key=query-77b0", "application/json")
    assert (event["type"], event["data"]["metrics"]) == ("training_job.failed", {"loss": 0.5})
    assert event["data"].items() <= job.items()
    assert (job["webhook"]["attempts"], job["webhook"]["reason"]) == (2, None)
    assert places_that_hold(service, SECRET) == places_that_hold(service, "query-77b0") == []

    again = user.create(f"training-jobs/{job['id']}/retry")
    delivered(user, f"/v1/training-jobs/{again['id']}")
    assert verified(web.visits[-1])["data"]["id"] == again["id"]


def test_a_sweep_is_announced_once_and_its_trials_not_at_all(service, user, web):
    sweep = user.create(
        "sweeps",
        solver_id=user.create("solvers", **shell("echo metrics: loss={{x}}"))["id"],
        algorithm="grid",
        space={"x": {"type": "choice", "values": [2, 1]}},
        objective={"metric": "loss", "goal": "minimize"},
        webhook={"url": web.serve("/hook", answer()), "secret": SECRET},
    )

    sweep = delivered(user, f"/v1/sweeps/{sweep['id']}")

    [event] = map(verified, web.visits)
    assert (event["type"], event["data"]["best"]["params"]) == ("sweep.succeeded", {"x": 1})
    assert event["data"].items() <= sweep.items()
    assert places_that_hold(service, SECRET) == []
