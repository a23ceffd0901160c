"""The job's state machine, and what the end of an attempt does to it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

MAX_LOST_ATTEMPTS = 5


class JobKind(StrEnum):
    TRAINING = "training"
    PREPARATION = "preparation"


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def is_final(self) -> bool:
        return not MOVES[self]


MOVES: Mapping[JobState, frozenset[JobState]] = {
    JobState.QUEUED: frozenset({JobState.RUNNING, JobState.FAILED, JobState.CANCELLED}),
    JobState.RUNNING: frozenset({JobState.QUEUED, JobState.SUCCEEDED, JobState.FAILED, JobState.CANCELLED}),
    JobState.SUCCEEDED: frozenset(),
    JobState.FAILED: frozenset(),
    JobState.CANCELLED: frozenset(),
}


class Hold(StrEnum):
    """Why placement need not look at a queued job."""

    INPUTS = "inputs"
    WORKERS = "workers"


class RankState(StrEnum):
    RESERVED = "reserved"
    CLAIMED = "claimed"
    ENDED = "ended"


class WorkerState(StrEnum):
    ACTIVE = "active"
    DRAINING = "draining"
    STOPPED = "stopped"
    LOST = "lost"


class Outcome(StrEnum):
    """How a rank, and with it an attempt, ended."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    LOST = "lost"


@dataclass(frozen=True)
class Reason:
    """Why a job waits, or why it ended badly. New codes may appear."""

    code: str
    message: str


CANCELLED = Reason("cancelled", "Cancelled on request.")


def after_attempt(
    outcome: Outcome, reason: Reason | None, *, cancel_requested: bool, lost_attempts: int
) -> tuple[JobState, Reason | None]:
    """Where a running job goes next. `lost_attempts` includes this one."""
    if outcome is Outcome.SUCCEEDED:
        # The work was done before any cancel reached it, so keep the model.
        return JobState.SUCCEEDED, None
    if cancel_requested:
        return JobState.CANCELLED, CANCELLED
    if outcome is Outcome.FAILED:
        return JobState.FAILED, reason
    if lost_attempts >= MAX_LOST_ATTEMPTS:
        return JobState.FAILED, Reason(
            "too_many_lost_workers",
            f"{lost_attempts} workers were lost while running this job. Does it exhaust their memory?",
        )
    return JobState.QUEUED, reason
