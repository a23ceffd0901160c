"""A Celery worker whose one task runs a command. Its arguments are Redis's URL and how many run at once."""

import signal
import subprocess
import sys

from celery.worker import WorkController

from trainshed.store.broker import celery_app

LIFETIME_SECONDS = 300


def run(argv):
    subprocess.run(argv, check=True)


if __name__ == "__main__":
    signal.alarm(LIFETIME_SECONDS)
    app = celery_app(sys.argv[1])
    app.task(name="run")(run)
    app.set_default()
    quiet = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True}
    WorkController(app=app, pool_cls="threads", concurrency=int(sys.argv[2]), **quiet).start()
