"""What a worker lends to each of its ranks."""

from dataclasses import dataclass
from pathlib import Path

from trainshed.services.backend import Backend
from trainshed.services.workers import Profile
from trainshed_worker.console import Console
from trainshed_worker.hardware import GpuPool
from trainshed_worker.sandbox import Sandbox


@dataclass(frozen=True)
class Host:
    backend: Backend
    profile: Profile
    sandbox: Sandbox
    console: Console | None
    directory: Path
    gpus: GpuPool
