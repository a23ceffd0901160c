"""Redis, through which Celery delivers work and followers are woken. Losing a message here loses nothing."""

import logging
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

import redis
import redis.asyncio
from celery import Celery
from kombu.exceptions import KombuError
from redis.backoff import NoBackoff
from redis.retry import Retry

from trainshed.domain.errors import TrainshedError, Unavailable
from trainshed.domain.ids import RankId

log = logging.getLogger(__name__)

RUN_TASK = "trainshed.run"
CHECK_IN_TASK = "trainshed.check_in"
TRIALS_TOPIC = "trials"
"""Changes whenever a trial of any sweep gives up its place, or asks for one again."""
_CHANGES_CHANNEL = "trainshed.changes"
_TIMEOUT_SECONDS = 2
_QUIET_SECONDS = 15
_SHUN_FACTOR = 5
_FAULTS = (redis.RedisError, KombuError, OSError)


@dataclass(frozen=True)
class Run:
    """Asks a worker to claim a rank."""

    worker_id: str
    rank: RankId


@dataclass(frozen=True)
class CheckIn:
    """Asks a worker for a heartbeat now, because one of its jobs should stop."""

    worker_id: str


@dataclass(frozen=True)
class Changed:
    """Wakes the requests that wait on this topic: a job's id, or one of its logs."""

    topic: str


Message = Run | CheckIn | Changed


def queue_name(worker_id: str) -> str:
    return f"trainshed.{worker_id}"


def celery_app(redis_url: str, **transport_options: object) -> Celery:
    scheme, _, rest = redis_url.partition("://")
    if scheme == "unix":
        # redis-py and kombu spell a socket, and the database number on it, differently.
        redis_url = f"redis+socket://{rest.replace('?db=', '?virtual_host=')}"
    app = Celery("trainshed", set_as_current=False)
    app.conf.update(
        broker_url=redis_url,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_transport_options={
            "socket_timeout": _TIMEOUT_SECONDS,
            "socket_connect_timeout": _TIMEOUT_SECONDS,
            "socket_keepalive": True,
            "ack_emulation": False,  # a copy of each message, for a redelivery that nothing here wants
            **transport_options,
        },
        accept_content=["json"],
        task_ignore_result=True,
        # A late acknowledgement would start a long job twice. Leases and the reconciler own retries.
        task_acks_late=False,
        task_publish_retry=False,
        worker_enable_remote_control=False,
    )
    return app


class Broker:
    def __init__(self, url: str) -> None:
        self._url = url
        try:
            self._redis = redis.Redis.from_url(
                url,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 1),
            )
        except ValueError:
            raise TrainshedError(
                "TRAINSHED_REDIS_URL should look like redis://:PASSWORD@HOST:6379/0"
            ) from None
        self._celery = celery_app(url, max_retries=0)
        self._reachable = True
        self._shunned_until = 0.0

    def send(self, messages: Sequence[Message]) -> None:
        """Never raises: what does not get through is found again in Postgres."""
        began = time.monotonic()
        if began < self._shunned_until:
            return
        try:
            for message in dict.fromkeys(messages):
                self._send(message)
                self._reachable = True
        except _FAULTS as error:
            if self._reachable:
                log.warning("Redis is not answering; heartbeats deliver work meanwhile: %s", error)
            self._reachable = False
            # A Redis that hangs rather than refuses must not make every request wait for its timeout.
            self._shunned_until = time.monotonic() + _SHUN_FACTOR * (time.monotonic() - began)

    def _send(self, message: Message) -> None:
        match message:
            case Run(worker_id, rank):
                arguments = (rank.job_id, rank.attempt, rank.rank)
                self._celery.send_task(RUN_TASK, arguments, queue=queue_name(worker_id), ignore_result=True)
            case CheckIn(worker_id):
                self._celery.send_task(CHECK_IN_TASK, queue=queue_name(worker_id), ignore_result=True)
            case Changed(topic):
                self._redis.publish(_CHANGES_CHANNEL, topic)

    async def changes(self) -> AsyncIterator[str]:
        """Yield each topic that changes, until Redis goes away."""
        client = redis.asyncio.Redis.from_url(
            self._url, socket_connect_timeout=_TIMEOUT_SECONDS, health_check_interval=_QUIET_SECONDS
        )
        try:
            async with client, client.pubsub(ignore_subscribe_messages=True) as channel:
                await channel.subscribe(_CHANGES_CHANNEL)
                while True:
                    if message := await channel.get_message(timeout=_QUIET_SECONDS):
                        yield message["data"].decode()
        except _FAULTS as error:
            raise Unavailable("Redis is not answering.") from error

    def drop_queue(self, worker_id: str) -> None:
        try:
            with self._celery.connection_for_write() as connection:
                self._celery.amqp.queues[queue_name(worker_id)].bind(connection).delete()
        except _FAULTS as error:
            log.warning("The queue of %s stays in Redis: %s", worker_id, error)

    def check(self) -> None:
        try:
            self._redis.ping()
        except _FAULTS as error:
            raise Unavailable("Redis is not answering.") from error

    def close(self) -> None:
        self._celery.close()
        self._redis.close()
