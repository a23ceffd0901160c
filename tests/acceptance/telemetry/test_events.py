import json
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import httpx
import pytest

from tests.support.user import User, python, shell


class Event(NamedTuple):
    id: str
    type: str
    data: dict


@contextmanager
def following(user, job, after=None, **query):
    headers = {"Last-Event-ID": after} if after else {}
    with user.http.stream("GET", path_of(job), headers=headers, params=query) as response:
        assert response.status_code == 200
        assert response.headers["Content-Type"].startswith("text/event-stream")
        yield events_in(response.iter_lines())


def path_of(job):
    return f"/v1/training-jobs/{job['id']}/events"


def events_in(lines):
    fields = {}
    for line in lines:
        if line:
            name, _, fields[name] = line.partition(": ")
        elif "data" in fields:
            yield Event(fields["id"], fields["event"], json.loads(fields.pop("data")))


def text_of(events, stream="stdout"):
    return "".join(each.data["text"] for each in events if each.data.get("stream") == stream)


def test_a_follower_sees_a_running_job_and_goes_on_where_it_stopped(user):
    job = user.submit(shell("trap 'echo bye; exit' TERM; echo metrics: step=7 loss=0.5; sleep 300 & wait"))
    seen = []
    with following(user, job) as events:
        while {each.type for each in seen} != {"state", "metric", "log"}:
            seen.append(next(events))

    with following(user, job, after=seen[-1].id) as events:
        user.cancel(job)
        seen += events

    assert [each.data["state"] for each in seen if each.type == "state"] == ["queued", "running", "cancelled"]
    assert [each.data for each in seen if each.type == "metric"] == user.items(job, "metrics")
    assert text_of(seen) == "metrics: step=7 loss=0.5\nbye\n"
    user.expect(204, "GET", path_of(job), headers={"Last-Event-ID": seen[-1].id})


def test_no_output_breaks_the_stream_and_a_bad_request_is_refused_before_it(user):
    output = b"a\rb\r\n\n\nid: 9\n\x00\xff\xe2\x80\xa8\xc2\x85\xf0\x9f\x98\x80\xe2\x82"
    job = user.succeed(python(f"import os; os.write(2, {output!r}); print('metrics: loss=nan')"))

    with following(user, job, type=["log", "metric"]) as events:
        seen = list(events)

    assert text_of(seen, "stderr") == output.decode(errors="replace")
    assert [each.data["value"] for each in seen if each.type != "log"] == [None]
    for unknown in ("7", "99-0-0-0", "9" * 30 + "-0-0-0"):
        refusal = user.expect(422, "GET", path_of(job), headers={"Last-Event-ID": unknown}).json()
        assert refusal["errors"][0]["field"] == "Last-Event-ID"
    user.expect(404, "GET", path_of(job), params={"rank": 1})


def test_more_followers_can_wait_than_there_are_threads_or_connections(user):
    job = user.submit(shell("true"), resources={"cpus": 4000})
    with ExitStack() as stack:
        followers = [stack.enter_context(following(user, job)) for _ in range(50)]
        assert {next(events).data["state"] for events in followers} == {"queued"}
        user.cancel(job)
        assert {event.data["state"] for events in followers for event in events} == {"cancelled"}


def test_a_stream_breaks_once_its_token_is_deleted(user):
    job = user.submit(shell("true"), resources={"cpus": 4000})
    token = user.create("tokens", name="brief")
    follower = User(user.url, token["token"])

    with following(follower, job) as events:
        assert next(events).data["state"] == "queued"
        user.expect(204, "DELETE", f"/v1/tokens/{token['id']}")
        with pytest.raises(httpx.RemoteProtocolError):
            next(events)

    follower.close()
    user.cancel(job)
