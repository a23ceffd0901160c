"""The Celery tasks, and the consumer that takes them from this worker's queue."""

from celery.worker import WorkController

from trainshed.domain.ids import RankId
from trainshed.store import broker
from trainshed_worker.agent.heartbeat import Worker

# Placement decides how many jobs run, so this only has to be out of its way. Threads start on demand.
_MAX_THREADS = 4096


def consume(redis_url: str, worker_id: str, worker: Worker) -> None:
    """Never returns. Celery's own command would install signal handlers that wait for the jobs."""
    app = broker.celery_app(redis_url)

    @app.task(name=broker.RUN_TASK, shared=False)
    def run(job_id: str, attempt: int, rank: int) -> None:
        worker.run(RankId(job_id, attempt, rank))

    @app.task(name=broker.CHECK_IN_TASK, shared=False)
    def check_in() -> None:
        worker.check_in()

    app.set_default()
    WorkController(
        app=app,
        hostname=worker_id,
        queues=[broker.queue_name(worker_id)],
        pool_cls="threads",
        concurrency=_MAX_THREADS,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()
