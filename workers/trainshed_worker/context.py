"""What a worker lends to its ranks, and what each stage of a rank works with."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from trainshed.control_plane.work import Assignment
from trainshed.services.common.backend import Backend
from trainshed.services.fleet.workers import Profile
from trainshed_worker.drivers.sandbox import Sandbox
from trainshed_worker.link.gangs import Seat
from trainshed_worker.link.rank_state import Control
from trainshed_worker.machine.hardware import Gpu, GpuPool
from trainshed_worker.machine.workspace import Workspace
from trainshed_worker.reporting.console import Console
from trainshed_worker.reporting.reporter import Reporter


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


@dataclass(frozen=True)
class Host:
    backend: Backend
    profile: Profile
    sandbox: Sandbox
    console: Console | None
    directory: Path
    gpus: GpuPool
