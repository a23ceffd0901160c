"""The key that encrypts secrets, imports' URLs and webhooks: absent, wrong and rotated. No worker fetches."""

from ipaddress import ip_network

import pytest
from pydantic import SecretStr

from tests.support.rig import ADMIN
from tests.support.user import command
from trainshed.domain.errors import Conflict, JobFailure
from trainshed.domain.states import JobKind, Outcome
from trainshed.schemas.datafiles import ImportRequest
from trainshed.schemas.jobs import JobRequest
from trainshed.schemas.secrets import SecretRequest
from trainshed.services.accounts import secrets
from trainshed.services.common import vault
from trainshed.services.common.idempotency import KeyReused, Once
from trainshed.services.data import imports
from trainshed.services.fleet import assignments
from trainshed.services.jobs import control, leases
from trainshed.services.training import submission
from trainshed.services.webhooks import webhooks

URL = "http://127.0.0.1/data"
WEBHOOK = {"url": URL, "secret": "shared"}


def use_keys(backend, *names):
    backend.settings.secret_key = tuple(SecretStr(f"the {name} key of this test") for name in names)
    backend.settings.allowed_networks = (ip_network("127.0.0.1/32"),)


def put(backend, value, caller=ADMIN):
    secrets.put(backend, caller, "TOKEN", SecretRequest(value=value))


def start_import(backend, url):
    return imports.create(backend, Once(ADMIN, None), ImportRequest(url=url)).id


def submit(rig, **fields):
    request = JobRequest(solver=command("true", secrets=["TOKEN"]), **fields)
    return submission.submit(rig.backend, Once(ADMIN, None), request).id


def assignment(rig, id, worker):
    return assigned(rig, rig.claim(id, worker))


def assigned(rig, claim):
    with rig.backend.transaction() as tx:
        return assignments.load(rig.backend, tx, leases.hold(tx, claim)[0])


def test_without_a_key_only_what_holds_a_credential_is_refused(rig, backend):
    for action in (
        lambda: put(backend, "value"),
        lambda: start_import(backend, f"{URL}?signature=1"),
        lambda: start_import(backend, URL.replace("//", "//ann:password@")),
        lambda: rig.submit(webhook=WEBHOOK),
    ):
        with pytest.raises(Conflict, match="TRAINSHED_SECRET_KEY"):
            action()
    plain = start_import(backend, URL)
    assert rig.sql("SELECT id FROM jobs") == rig.sql("SELECT id FROM datafiles") == [(plain,)]


def test_once_everything_has_moved_to_a_new_key_the_old_one_can_go(rig, backend):
    use_keys(backend, "old")
    put(backend, "value")
    job, datafile = submit(rig, webhook=WEBHOOK), start_import(backend, f"{URL}?signature=1")

    use_keys(backend, "new", "old")
    vault.reseal(backend)
    use_keys(backend, "new")

    with backend.transaction() as tx:
        assert webhooks.request_of(backend, tx, job).secret == "shared"
        assert imports.work(backend, tx.get(control.TABLES[JobKind.IMPORT], datafile)).url.endswith("=1")
    control.cancel(backend, ADMIN, JobKind.IMPORT, datafile, None)
    assert rig.sql("SELECT sealed FROM imports") == [(None,)]
    assert assignment(rig, job, rig.join()).secrets == {"TOKEN": "value"}


def test_a_damaged_value_is_not_reported_as_moved_so_a_rotation_is_seen_to_end(rig, backend, caplog):
    use_keys(backend, "old")
    put(backend, "value")
    submit(rig, webhook=WEBHOOK)
    rig.sql("UPDATE secrets SET sealed = sealed || 'x'")
    use_keys(backend, "new", "old")
    with caplog.at_level("INFO", vault.log.name):
        vault.reseal(backend)
    assert [message.partition(" to ")[0] for message in caplog.messages] == ["Moved 1 webhooks"]


def test_a_repeated_request_is_recognised_across_a_rotation_but_not_without_the_key(backend):
    def send():
        return imports.create(backend, Once(ADMIN, "k"), ImportRequest(url=f"{URL}?password=weak")).id

    use_keys(backend, "old")
    first = send()
    use_keys(backend, "new", "old")
    assert send() == first
    use_keys(backend)
    with pytest.raises(KeyReused):
        send()


def test_a_worker_with_another_key_says_so(rig, backend):
    use_keys(backend, "API's")
    put(backend, "value")
    use_keys(backend, "worker's")
    with pytest.raises(Conflict, match="No key in TRAINSHED_SECRET_KEY decrypts the secret TOKEN"):
        assignment(rig, submit(rig), rig.join())


def test_a_value_copied_to_another_user_s_row_does_not_open(rig, backend):
    use_keys(backend, "only")
    put(backend, "not the admin's", rig.new_user())
    rig.sql("UPDATE secrets SET user_id = :id", id=ADMIN.user_id)
    with pytest.raises(Conflict, match="decrypts"):
        assignment(rig, submit(rig), rig.join())


def test_each_attempt_reads_the_secret_afresh(rig, backend):
    use_keys(backend, "only")
    put(backend, "first")
    worker, id = rig.join(), submit(rig)
    for value in ("second", "third"):
        claim = rig.claim(id, worker)
        put(backend, value)
        assert assigned(rig, claim).secrets == {"TOKEN": value}
        rig.finish(claim, Outcome.INTERRUPTED)
    secrets.delete(backend, ADMIN, "TOKEN")
    with pytest.raises(JobFailure, match="you have no secret TOKEN"):
        assignment(rig, id, worker)
