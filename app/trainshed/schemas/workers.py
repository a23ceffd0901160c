from datetime import datetime

from trainshed.domain.states import WorkerState
from trainshed.schemas.common import Document


class Capacity(Document):
    cpus: float


class Worker(Document):
    id: str
    state: WorkerState
    host: str
    pid: int
    isolation: str
    """`bubblewrap` or `none`."""
    capacity: Capacity
    free: Capacity
    created_at: datetime
    seen_at: datetime
