"""The work of `trainshed run`, in order: check, upload, submit, follow, download, report."""

from pathlib import Path

from trainshed.cli import results
from trainshed.cli.connection import connect
from trainshed.cli.following import follow
from trainshed.cli.interrupts import Interrupt, raise_on_stop_signals
from trainshed.cli.job_file import reader
from trainshed.cli.submission import Submission
from trainshed.cli.terminal import printable, say
from trainshed.client import Client, TrainingJob, Unreachable
from trainshed.domain.errors import TrainshedError
from trainshed.settings import Settings, load

_DEFAULT_PARENT = Path("output")


def run_job_file(path: Path, output: Path | None) -> None:
    raise_on_stop_signals()
    try:
        _run(path, output)
    except OSError as error:
        raise TrainshedError(printable(str(error))) from error
    except TrainshedError as error:
        raise TrainshedError(printable(error.message), code=error.code) from error


def _run(path: Path, output: Path | None) -> None:
    settings = load(Settings)
    # The data directory holds the admin's token, which must not travel with a folder that contains it.
    submission = Submission(reader.read(path), leave_out=(settings.data_dir, settings.cache_dir))
    if output:
        results.require_replaceable(output)
    else:
        results.require_writable(_DEFAULT_PARENT)

    with connect() as (client, backlog):
        if backlog:
            backlog.announce()
        with submission.staged(client), Interrupt() as interrupt:
            job = submission.submit(client)
            say(f"Submitted {job.id}")
            try:
                job = follow(client, job, interrupt, backlog)
            except Unreachable as error:
                raise TrainshedError(f"{error.message} {job.id} may still be running.") from error
        _report(job)
        _download(client, job, output or _DEFAULT_PARENT / job.id)

    if job.state == "cancelled" and interrupt.requested:
        say(f"{job.id} is cancelled.")
        raise KeyboardInterrupt
    if job.state != "succeeded":
        ending = "was cancelled" if job.state == "cancelled" else job.state
        raise TrainshedError(f"{job.id} {ending}" + (f": {job.reason.message}" if job.reason else "."))
    say(f"{job.id} succeeded.")


def _report(job: TrainingJob) -> None:
    for warning in job.warnings:
        say(f"Warning: {warning}")
    if job.metrics:
        values = (
            f"{name}={'nan' if value is None else value}" for name, value in sorted(job.metrics.items())
        )
        say(f"Final metrics: {' '.join(values)}")


def _download(client: Client, job: TrainingJob, folder: Path) -> None:
    try:
        counts = results.download(client, job, folder)
    except (TrainshedError, OSError) as error:
        raise TrainshedError(
            f"{job.id} {job.state}, but its files could not be saved in {folder}, "
            f"and are still under /v1/training-jobs/{job.id}/artifacts: {error}"
        ) from error
    for part, count in counts.items():
        if count:
            say(f"Saved {count} {'file' if count == 1 else 'files'} in {folder / part}")
    if counts.get(results.MODEL) == 0:
        say("There is no model: the job left nothing in $TRAINSHED_MODEL_DIR.")
