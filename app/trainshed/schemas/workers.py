from datetime import datetime

from trainshed.domain.states import WorkerState
from trainshed.schemas.common import Document, Identified


class Capacity(Document):
    cpus: float
    memory_mb: int
    """In MiB."""
    gpus: int


class Worker(Identified):
    """A process that runs jobs."""

    state: WorkerState
    host: str
    pid: int
    address: str
    """Where the other ranks of a multi-node job reach it."""
    isolation: str
    """`bubblewrap` or `none`. New kinds may appear."""
    abilities: list[str]
    """The runtimes that it can provide, and whether jobs may run `user_code` and use the `network`."""
    capacity: Capacity
    free: Capacity
    created_at: datetime
    seen_at: datetime
