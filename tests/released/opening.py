"""Runs `trainshed up`, of this checkout or of the release, and builds a data directory for it."""

import re
import sys
from contextlib import closing, contextmanager

import psycopg

from tests.support import servers
from tests.support.service import outside_environment
from tests.support.user import User
from trainshed.embedded.process import Process

TRAINSHED = (sys.executable, "-P", "-m", "trainshed")
DUMP = "postgres.sql"


@contextmanager
def up(home, *flags, trainshed=TRAINSHED, **variables):
    """Yields the admin, signed in with the token that the data directory holds."""
    log = home.with_suffix(".log")
    argv = [*trainshed, "up", "--data-dir", home, "--port", "0", *flags]
    env = outside_environment() | {"TRAINSHED_ALLOWED_NETWORKS": "127.0.0.1/32", **variables}
    process = Process("trainshed up", argv, env, log, stop_seconds=120)

    def announcement():
        return re.search(r"is running at (http\S+) ", log.read_text(errors="replace"))

    try:
        process.start()
        process.wait_until(announcement)
        with closing(User(announcement()[1], (home / "admin-token").read_text().strip())) as admin:
            yield admin
    finally:
        process.stop()


def load_dump(home):
    """Put Postgres's files in place of the dump. The folder, role and database have the release's names."""
    with (
        servers.postgres(home) as postgres,
        psycopg.connect(postgres.ensure_database("trainshed")) as database,
    ):
        assert (database.info.user, (home / "postgres/PG_VERSION").exists()) == ("trainshed", True)
        database.execute((home / DUMP).read_bytes())
    (home / DUMP).unlink()
    (home / "postgres.log").unlink()
    home.chmod(0o700)
