"""Shows a job's output and state until it ends, and turns Ctrl-C into a cancel."""

import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, Self

from trainshed.cli.terminal import Status, say
from trainshed.client import ApiError, Client, ClientError, TrainingJob

_POLL_SECONDS = 0.5
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupt:
    """Notes the first Ctrl-C or SIGTERM, to be acted on between requests. The second is raised at once."""

    def __init__(self) -> None:
        self.requested = False

    def __enter__(self) -> Self:
        self._earlier = {number: signal.signal(number, self._note) for number in _STOP_SIGNALS}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: object) -> None:
        if self.requested:
            raise KeyboardInterrupt
        self.requested = True


def follow(client: Client, job: TrainingJob, interrupt: Interrupt) -> TrainingJob:
    # Daemons, so that leaving early does not wait for a silent job.
    copiers = [
        threading.Thread(target=_copy_log, args=(client, job.id, stream, file.fileno()), daemon=True)
        for stream, file in (("stdout", sys.stdout), ("stderr", sys.stderr))
    ]
    for copier in copiers:
        copier.start()
    status = Status()
    try:
        job = _watch(client, job, status, until=lambda: interrupt.requested)
    finally:  # a second Ctrl-C close behind the first must not leave the job running
        if interrupt.requested and not job.is_final:
            say(f"Cancelling {job.id}. Press Ctrl-C again to leave without waiting for it to stop.")
            _cancel(client, job.id)
    job = _watch(client, job, status, until=lambda: False)
    for copier in copiers:
        copier.join()
    return job


def _watch(client: Client, job: TrainingJob, status: Status, until: Callable[[], bool]) -> TrainingJob:
    while not (job.is_final or until()):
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
