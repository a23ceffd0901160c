from datetime import datetime

from trainshed.domain.states import WorkerState
from trainshed.schemas.common import Document, Identified


class Capacity(Document):
    cpus: float


class Worker(Identified):
    state: WorkerState
    host: str
    pid: int
    isolation: str
    """`bubblewrap` or `none`."""
    capacity: Capacity
    free: Capacity
    created_at: datetime
    seen_at: datetime
