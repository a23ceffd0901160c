"""One rank from start to finish: claim, stage, run, collect, finish."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from trainshed.domain.blobs import Folder
from trainshed.domain.errors import TrainshedError
from trainshed.domain.states import Outcome, Reason
from trainshed.runtimes.cache import remove_tree
from trainshed.services.fleet import assignments, workers
from trainshed.services.jobs import attempts, leases
from trainshed.services.jobs.attempts import Ending
from trainshed.services.jobs.leases import Superseded
from trainshed_worker import staging
from trainshed_worker.context import Host, RankContext
from trainshed_worker.environments import provision
from trainshed_worker.link import transfer
from trainshed_worker.link.gangs import Seat
from trainshed_worker.link.rank_state import Control, Repeater, Stopped
from trainshed_worker.machine import disks, job_files
from trainshed_worker.machine.job_files import JobFile
from trainshed_worker.machine.workspace import Workspace
from trainshed_worker.reporting.masking import Mask
from trainshed_worker.reporting.reporter import SHIP_EVERY_SECONDS, Reporter
from trainshed_worker.running import checkpoints, collection
from trainshed_worker.running.steps import Steps
from trainshed_worker.staging.staged import Staged

log = logging.getLogger(__name__)


def run_rank(host: Host, control: Control) -> None:
    backend, claim, rank = host.backend, control.claim, control.claim.rank
    try:
        control.persist(lambda: leases.take(backend, claim, host.profile.id))
    except Superseded:
        return  # a doubled message, or a job cancelled since it was sent
    control.claimed = True
    log.info("%s: attempt %d begins", rank.job_id, rank.attempt)
    workspace = Workspace(host.directory / f"{rank.job_id}-{rank.attempt}-{rank.rank}")
    ending = Ending(Outcome.SUCCEEDED)
    try:
        with _blamed_on(ending), ExitStack() as cleanup:
            assignment = control.persist(lambda: assignments.load(backend, claim))
            workspace.create()
            reporter = Reporter(backend, control, workspace.private, host.console)
            cleanup.callback(reporter.close)
            seat = Seat(backend, control, assignment.nodes, host.profile.address)
            cleanup.callback(seat.close)
            gpus = cleanup.enter_context(host.gpus.lend(assignment.resources.gpus, control.check))
            context = RankContext(
                backend, host.sandbox, control, assignment, workspace, reporter, seat, gpus, cleanup
            )
            _Run(context, ending).carry_out()
        if control.stop_reason is attempts.WORKER_STOPPED:
            # The heartbeat may not have said so yet, and the job would be placed right back here.
            control.persist(lambda: workers.drain(backend, host.profile.id))
        control.persist(lambda: attempts.finish(backend, claim, ending))
        log.info("%s: attempt %d %s", rank.job_id, rank.attempt, ending.outcome)
    except Superseded:
        log.warning("%s: attempt %d was given up for lost, and publishes nothing", rank.job_id, rank.attempt)
    finally:
        remove_tree(workspace.root)


class _Run:
    def __init__(self, context: RankContext, ending: Ending) -> None:
        self._context, self._ending = context, ending
        self._control, self._reporter = context.control, context.reporter
        self._checkpoints = checkpoints.Checkpoints(context)
        self._grace_seconds = context.backend.settings.stop_grace_seconds
        self._runtime: provision.Provided | None = None
        self._mask = Mask(context.assignment.secrets.values())
        self._steps = Steps(context, self._mask, self._checkpoints)
        self._leads = context.control.claim.rank.rank == 0
        """Only rank 0's metrics, checkpoint, result and model are kept."""

    def carry_out(self) -> None:
        """Whatever goes wrong, the outputs and logs are still stored."""
        with (
            Repeater(self._control, self._reporter.ship, SHIP_EVERY_SECONDS),
            _blamed_on(self._ending),
        ):
            self._checkpoints.restore(self._context.assignment.checkpoint)
            staged = staging.stage(self._context)
            self._ending.warnings += staged.warnings
            with _blamed_on(self._ending):
                self._run(staged)
            self._make_room_if_full()
            self._warn_the_gang()
            self._reporter.phase = "uploading"
            if staged.collect:
                staged.collect(self._ending)
            else:
                self._collect(staged)
        self._make_room_if_full()
        self._warn_the_gang()
        with _blamed_on(self._ending):
            self._control.persist(self._reporter.ship_the_rest, grace_seconds=self._grace_seconds)
        self._ending.started = self._reporter.started
        self._ending.log_complete = self._reporter.is_log_complete
        self._ending.warnings += self._reporter.warnings

    @property
    def _is_disk_full(self) -> bool:
        return self._ending.reason is not None and self._ending.reason.code == disks.FULL

    def _make_room_if_full(self) -> None:
        if self._is_disk_full:
            self._ending.warnings += disks.make_room(self._context.backend, self._context.workspace)

    def _warn_the_gang(self) -> None:
        context, control = self._context, self._control
        if context.assignment.nodes == 1 or self._ending.outcome is Outcome.SUCCEEDED:
            return
        control.note_trouble()
        control.persist(lambda: attempts.report_trouble(context.backend, control.claim, control.troubled_for))

    def _run(self, staged: Staged) -> None:
        context, plan = self._context, staged.plan
        self._runtime = provision.provide(context, plan.runtime)
        commands = staging.commands(context, staged, self._runtime)
        self._checkpoints.select = plan.select_checkpoint if self._leads else lambda names: ()
        context.seat.wait_for_the_others()
        with Repeater(self._control, self._checkpoints.save_while_running, checkpoints.LOOK_EVERY_SECONDS):
            with _blamed_on(self._ending):
                self._steps.run(plan, commands)
            self._ending.exit_code = self._steps.exit_code
            # Now, since leaving this block waits for any checkpoint that is being uploaded.
            if not self._is_disk_full:
                self._warn_the_gang()

    def _collect(self, staged: Staged) -> None:
        ending, workspace = self._ending, self._context.workspace
        with _blamed_on(ending):
            try:
                ending.result = collection.read_result(workspace, staged, self._mask)
            except (ValueError, RecursionError) as error:
                ending.warnings.append(f"{staged.result_file.name} is not the job's result: {error}.")
            outputs = job_files.list_folder(workspace.job, workspace.paths().output)
            ending.warnings += outputs.warnings
            self._upload(Folder.OUTPUT, outputs.files)
        with _blamed_on(ending):
            if self._steps.left_a_whole_checkpoint and (checkpoint := self._checkpoints.current()):
                self._upload(Folder.CHECKPOINT, checkpoint)
                self._reporter.checkpoint_warning = None
        if self._leads and ending.outcome is Outcome.SUCCEEDED:
            model = collection.find_model(workspace, staged)
            ending.warnings += model.warnings
            if model.files and self._runtime:
                ending.runtime = self._runtime.versions()
            self._upload(Folder.MODEL, model.files)

    def _upload(self, folder: Folder, files: Mapping[str, JobFile]) -> None:
        backend, boundary = self._context.backend, self._context.workspace.job
        if not files:
            return
        try:
            self._ending.files[folder] = self._control.persist(
                lambda: transfer.upload(backend, self._control, boundary, files, self._checkpoints.stored),
                grace_seconds=self._grace_seconds,
            )
        except Stopped:
            self._ending.warnings.append(f"{folder} was not stored: the job was stopped during an outage.")
            raise


@contextmanager
def _blamed_on(ending: Ending) -> Iterator[None]:
    """Turn an exception into the rank's outcome. The first cause stands."""
    try:
        yield
    except Superseded:
        raise
    except Exception as error:
        outcome, reason = _explain(error)
        if ending.outcome is Outcome.SUCCEEDED:
            ending.outcome, ending.reason = outcome, reason
        elif outcome is Outcome.FAILED:
            ending.warnings.append(reason.message)


def _explain(error: Exception) -> tuple[Outcome, Reason]:
    if isinstance(error, Stopped):
        return Outcome.INTERRUPTED, error.reason
    if isinstance(error, OSError) and error.errno in disks.ERRORS:
        error = disks.failure()
    if isinstance(error, TrainshedError):
        code, message = error.code, error.message
    else:
        log.error("A job failed on a fault of the worker's", exc_info=error)
        code, message = "worker_error", f"The worker failed with {type(error).__name__}: {error}"
    return Outcome.FAILED, Reason(code, message.strip())
