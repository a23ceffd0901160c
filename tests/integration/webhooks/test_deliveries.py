"""Webhooks, with the test playing the chore and the clock."""

import json
from ipaddress import ip_network

import pytest
from pydantic import SecretStr

from tests.support.rig import ADMIN, race
from tests.support.waiting import until
from tests.support.web import answer
from trainshed.domain.errors import InvalidInput
from trainshed.domain.states import JobKind
from trainshed.domain.webhooks import MAX_ATTEMPTS
from trainshed.services.jobs import control
from trainshed.services.training import training_jobs
from trainshed.services.webhooks import deliveries


@pytest.fixture(autouse=True)
def may_send(backend):
    backend.settings.secret_key = (SecretStr("a key for these tests"),)
    backend.settings.allowed_networks = (ip_network("127.0.0.1/32"),)


def ended_job(rig, url, caller=ADMIN):
    id = rig.submit(caller, webhook={"url": url, "secret": "shared"})
    control.cancel(rig.backend, caller, JobKind.TRAINING, id, None)
    return id


def take_once_due(rig):
    rig.sql("UPDATE webhooks SET due_at = now() WHERE due_at IS NOT NULL")
    return deliveries.take_next(rig.backend, [])


def send_all(rig):
    while taken := take_once_due(rig):
        deliveries.deliver(rig.backend, taken)


@pytest.mark.parametrize(
    ("reply", "code", "attempts"),
    [
        (answer(status=500), "receiver_refused", MAX_ATTEMPTS),
        (answer(status=307, Location="/elsewhere"), "receiver_refused", MAX_ATTEMPTS),
        (b"", "connection_failed", MAX_ATTEMPTS),
        (answer(status=410), "receiver_gone", 1),
    ],
)
def test_a_delivery_that_keeps_failing_is_given_up_with_its_reason(rig, web, reply, code, attempts):
    id = ended_job(rig, web.serve("/hook", reply))
    send_all(rig)
    webhook = rig.job(id).webhook
    assert (webhook.state, webhook.reason.code, webhook.attempts) == ("failed", code, attempts)
    assert [visit.target for visit in web.visits] == ["/hook"] * attempts


def test_each_pause_is_longer_than_the_last(rig, web):
    ended_job(rig, web.serve("/hook", answer(status=500)))
    rig.sql("UPDATE webhooks SET attempts = 7")
    for minutes in (30, 90):
        deliveries.deliver(rig.backend, take_once_due(rig))
        assert rig.sql(f"SELECT due_at > now() + interval '{minutes} minutes' FROM webhooks") == [(True,)]


def test_one_of_many_processes_takes_it_and_another_does_when_that_one_dies(rig, web):
    id = ended_job(rig, web.serve("/hook", answer(status=204)))
    assert sum(map(bool, race(6, lambda _: deliveries.take_next(rig.backend, [])))) == 1
    send_all(rig)
    assert (rig.job(id).webhook.state, len(web.visits)) == ("delivered", 1)


def test_a_job_that_is_deleted_is_announced_only_if_it_had_ended(rig, web):
    url = web.serve("/hook", answer())
    ended, queued = ended_job(rig, url), rig.submit(webhook={"url": url, "secret": "shared"})
    assert take_once_due(rig).subject_id == ended
    for id in (ended, queued):
        training_jobs.delete(rig.backend, ADMIN, id, None)
    send_all(rig)
    assert [json.loads(visit.body)["data"]["id"] for visit in web.visits] == [ended]
    assert rig.sql("SELECT * FROM webhooks") == []


def test_one_user_s_silent_receiver_holds_up_neither_the_chore_nor_other_users(rig, web):
    silent = web.held(b"", answer())
    url = web.serve("/silent", silent)
    stuck = [ended_job(rig, url) for _ in range(deliveries.MAX_SENDERS_A_USER + 1)]
    other = ended_job(rig, web.serve("/hook", answer()), rig.new_user())

    deliveries.Courier().send_due_webhooks(rig.backend)

    until(lambda: rig.job(other).webhook.state == "delivered")
    assert [rig.job(id).webhook.attempts for id in stuck] == [1] * deliveries.MAX_SENDERS_A_USER + [0]
    silent.release()
    until(lambda: all(rig.job(id).webhook.state == "delivered" for id in stuck[:-1]))


def test_the_address_rule_refuses_a_number_at_once_and_a_name_when_it_is_resolved(rig, web):
    rig.backend.settings.allowed_networks = ()
    url = web.serve("/hook", answer())
    with pytest.raises(InvalidInput, match=r"webhook\.url: .*TRAINSHED_ALLOWED_NETWORKS"):
        ended_job(rig, url)
    id = ended_job(rig, url.replace("127.0.0.1", "localhost"))
    deliveries.deliver(rig.backend, take_once_due(rig))
    assert (rig.job(id).webhook.reason.code, web.visits) == ("address_refused", [])
