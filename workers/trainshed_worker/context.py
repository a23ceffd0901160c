"""What each stage of a rank works with."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from trainshed.services.assignments import Assignment
from trainshed.services.backend import Backend
from trainshed_worker.control import Control
from trainshed_worker.gangs import Seat
from trainshed_worker.hardware import Gpu
from trainshed_worker.reporting import Reporter
from trainshed_worker.sandbox import Sandbox
from trainshed_worker.workspace import Workspace


@dataclass(frozen=True)
class RankContext:
    backend: Backend
    sandbox: Sandbox
    control: Control
    assignment: Assignment
    workspace: Workspace
    reporter: Reporter
    seat: Seat
    gpus: Sequence[Gpu]
    cleanup: ExitStack
    """Closed when the rank ends."""
