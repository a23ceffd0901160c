"""`trainshed worker`."""

import logging
import os
import signal
import socket
import threading
from pathlib import Path
from types import FrameType

from trainshed.domain.errors import TrainshedError
from trainshed.domain.ids import new_id
from trainshed.domain.resources import Ability, Resources
from trainshed.domain.states import WorkerState
from trainshed.runtimes import caffe, pinned
from trainshed.services.common.backend import Backend, connected
from trainshed.services.fleet import workers
from trainshed.services.fleet.workers import Profile
from trainshed.settings import Settings, usable_cpus
from trainshed.store.blobs import DirectoryStore
from trainshed_worker.agent import tasks
from trainshed_worker.agent.heartbeat import Worker
from trainshed_worker.context import Host
from trainshed_worker.drivers import sandbox as sandboxes
from trainshed_worker.drivers.sandbox import NoSandbox, Sandbox
from trainshed_worker.machine import hardware
from trainshed_worker.machine.workspace import worker_directory
from trainshed_worker.reporting.console import Console

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def work(settings: Settings, cpus: float | None, console: Console) -> None:
    id = new_id("wrk")
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    settings.cache_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (
        connected(settings) as backend,
        worker_directory(
            settings.home / "work", id, lambda dead: workers.depart(backend, dead, WorkerState.LOST)
        ) as directory,
    ):
        sandbox = sandboxes.best_available(settings, _private_directories(backend), directory)
        gpus = hardware.find_gpus(settings)
        millicpus = round((cpus or usable_cpus()) * 1000)
        capacity = Resources(millicpus, hardware.memory_mb(settings), len(gpus), service_slots=1)
        profile = _profile(id, backend, sandbox, capacity)
        echo = console if settings.console_logs else None
        worker = Worker(Host(backend, profile, sandbox, echo, directory, hardware.GpuPool(gpus)))
        _drain_on_signal(worker)
        deaf = threading.Event()
        threading.Thread(
            target=_consume, args=(settings, id, worker, deaf), name="celery", daemon=True
        ).start()
        workers.join(backend, profile)
        offer = capacity._replace(service_slots=0).describe()
        log.info("%s offers %s, with isolation: %s", id, offer, profile.isolation)
        worker.keep_leases()
    if deaf.is_set():
        raise TrainshedError("The worker stopped because its Celery consumer did. The cause is above.")


def _consume(settings: Settings, id: str, worker: Worker, deaf: threading.Event) -> None:
    try:
        tasks.consume(settings.required("redis_url"), id, worker)
    except Exception:
        log.exception("The Celery consumer failed")
    finally:
        # Without messages every job would start late, so make way for a new worker.
        deaf.set()
        worker.shut_down()


def _drain_on_signal(worker: Worker) -> None:
    def drain(number: int, frame: FrameType | None) -> None:
        for each in _STOP_SIGNALS:
            signal.signal(each, signal.SIG_DFL)
        # On a thread, since the one that this interrupts may hold a lock that draining needs.
        threading.Thread(target=worker.shut_down).start()

    for each in _STOP_SIGNALS:
        signal.signal(each, drain)


def _private_directories(backend: Backend) -> list[Path]:
    blobs = [backend.blobs.root] if isinstance(backend.blobs, DirectoryStore) else []
    return [backend.settings.home, backend.settings.cache_dir, *blobs]


def _profile(id: str, backend: Backend, sandbox: Sandbox, capacity: Resources) -> Profile:
    settings = backend.settings
    abilities = {Ability.NETWORK} if settings.job_network else set()
    if settings.allow_unsandboxed or not isinstance(sandbox, NoSandbox):
        abilities.add(Ability.USER_CODE)
    if caffe.can_provide(settings):
        abilities.add(Ability.CAFFE)
    abilities.update(each for each in (Ability.VW, Ability.LDA) if pinned.can_provide(settings, each))
    address = str(settings.worker_address or backend.database.local_address())
    return Profile(
        id, socket.gethostname(), os.getpid(), address, sandbox.isolation, capacity, frozenset(abilities)
    )
