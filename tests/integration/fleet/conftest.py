"""One API for each file, in this process, with the test playing the workers on either control plane."""

import threading
from contextlib import closing

import pytest
import uvicorn

from tests.support.ports import reserved_address
from tests.support.rig import ADMIN, Rig, profile
from tests.support.waiting import until
from trainshed.api.app import create_app
from trainshed.control_plane.messages import Claim
from trainshed.domain.ids import RankId, new_id
from trainshed.schemas.workers import WorkerTokenRequest
from trainshed.services.accounts import tokens
from trainshed.services.common.backend import Backend
from trainshed.services.common.idempotency import Once
from trainshed.services.fleet import worker_tokens
from trainshed.settings import Settings
from trainshed_worker.link.https import HttpsPlane


@pytest.fixture(scope="module")
def backend(postgres, redis, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    settings = Settings(
        database_url=postgres.create_migrated_database(),
        redis_url=redis.url,
        blob_url=str(folder / "blobs"),
        home=folder / "data",
        secret_key="a key of sixteen or more",
        allowed_networks="10.0.0.0/8",
    )
    with closing(Backend(settings)) as backend:
        tokens.install_admin(backend)
        yield backend


@pytest.fixture(scope="module")
def api(backend):
    address = reserved_address()
    server = uvicorn.Server(
        uvicorn.Config(create_app(backend), address.host, address.port, log_config=None, ws="none")
    )
    thread = threading.Thread(target=server.run)
    thread.start()
    until(lambda: server.started)
    yield address.url
    server.should_exit = True
    thread.join()


class Fleet(Rig):
    def __init__(self, backend, url):
        super().__init__(backend)
        self.url, self.opened = url, []

    def invite(self):
        return worker_tokens.create(self.backend, Once(ADMIN, None), WorkerTokenRequest())

    def over_https(self, token=None, worker_id=None, url=None):
        self.opened.append(
            HttpsPlane(url or self.url, token or self.invite().token, worker_id or new_id("wrk"))
        )
        return self.opened[-1]

    def joined(self, plane, **offer):
        plane.join(profile(**offer))
        self.sql("UPDATE workers SET seen_at = now() + interval '1 hour' WHERE id = :id", id=plane.worker_id)
        return plane

    def start_on(self, plane, **fields):
        """The claim of a new job."""
        claim = Claim(RankId(self.submit(**fields), 1, 0))
        plane.claim(claim)
        return claim


@pytest.fixture
def rig(backend, api):
    yield (fleet := Fleet(backend, api))
    for plane in fleet.opened:
        plane.close()
    fleet.sql("UPDATE workers SET state = 'stopped'")
    fleet.sql("UPDATE ranks SET state = 'ended'")
    fleet.sql("UPDATE jobs SET state = 'cancelled', hold = NULL WHERE finished_at IS NULL")
