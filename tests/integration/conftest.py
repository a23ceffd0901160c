from contextlib import closing

import pytest

from tests.support.rig import Rig
from trainshed.services.accounts import tokens
from trainshed.services.common.backend import Backend
from trainshed.settings import Settings


@pytest.fixture
def backend(postgres, redis, tmp_path):
    settings = Settings(
        database_url=postgres.create_migrated_database(),
        redis_url=redis.url,
        blob_url=str(tmp_path / "blobs"),
        home=tmp_path / "data",
    )
    with closing(Backend(settings)) as backend:
        tokens.install_admin(backend)
        yield backend


@pytest.fixture
def rig(backend):
    return Rig(backend)
