"""Shows a job's output and state until it ends, and turns Ctrl-C into a cancel."""

import sys
import threading
from contextlib import suppress
from typing import Literal

from trainshed.cli.backlog import Backlog
from trainshed.cli.interrupts import Interrupt
from trainshed.cli.terminal import Status, say
from trainshed.client import ApiError, Client, ClientError, TrainingJob
from trainshed.domain.errors import TrainshedError

_POLL_SECONDS = 0.5


def follow(client: Client, job: TrainingJob, interrupt: Interrupt, backlog: Backlog | None) -> TrainingJob:
    """Return the finished job. One that meets an obstacle in the backlog is cancelled, with an error."""
    # Daemons, so that leaving early does not wait for a silent job.
    copiers = [
        threading.Thread(target=_copy_log, args=(client, job.id, stream, file.fileno()), daemon=True)
        for stream, file in (("stdout", sys.stdout), ("stderr", sys.stderr))
    ]
    for copier in copiers:
        copier.start()
    status, obstacle = Status(), None
    try:
        while not (job.is_final or interrupt.requested or obstacle):
            job = _poll(client, job, status)
            obstacle = backlog.obstacle(job) if backlog else None
    finally:  # a second Ctrl-C close behind the first must not leave the job running
        if interrupt.requested and not job.is_final:
            say(f"Cancelling {job.id}. Press Ctrl-C again to leave without waiting for it to stop.")
            _cancel(client, job.id)
    if obstacle:
        _cancel(client, job.id)
    while not job.is_final:
        job = _poll(client, job, status)
    for copier in copiers:
        copier.join()
    if obstacle and job.state == "cancelled":
        raise TrainshedError(f"{job.id} was cancelled, because {obstacle}")
    return job


def _poll(client: Client, job: TrainingJob, status: Status) -> TrainingJob:
    job = client.training_jobs.get(job.id, wait=_POLL_SECONDS)
    if not job.is_final:
        status.show(_standing(job))
    return job


def _cancel(client: Client, job_id: str) -> None:
    try:
        client.training_jobs.cancel(job_id)
    except ApiError as error:
        if error.code != "already_finished":
            raise


def _standing(job: TrainingJob) -> str:
    state = job.state.capitalize()
    if job.state == "running" and job.attempt > 1:
        state += f", attempt {job.attempt}"
    detail = job.reason.message if job.reason else (job.phase or "").replace("_", " ")
    return f"{state}: {detail}" if detail else state


def _copy_log(client: Client, job_id: str, stream: Literal["stdout", "stderr"], descriptor: int) -> None:
    """With a buffer of its own: Python aborts at exit if a daemon thread holds the lock of sys.stdout."""
    try:
        # A reader that has seen enough, such as `head`, is no reason to give up the model.
        with suppress(BrokenPipeError), open(descriptor, "wb", closefd=False) as file:
            for chunk in client.training_jobs.follow_log(job_id, stream):
                file.write(chunk)
                file.flush()
    except (ClientError, OSError) as error:
        say(f"The rest of the job's {stream} cannot be shown: {error}")
