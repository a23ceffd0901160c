"""What `GET /v1/training-jobs/{id}/events` sends."""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum

from pydantic import BaseModel, ConfigDict, Field

from trainshed.domain.states import JobState, Reason
from trainshed.schemas.common import Document
from trainshed.schemas.logs import Stream
from trainshed.schemas.metrics import MetricPoint


class EventType(StrEnum):
    STATE = "state"
    METRIC = "metric"
    LOG = "log"


class EventQuery(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    type: list[EventType] = Field(default=list(EventType), max_length=len(EventType))
    """Send only events of this type. Repeat it for several."""
    rank: int = Field(default=0, ge=0, lt=2**31)
    """Whose logs to send."""


class StateEvent(Document):
    """The data of a `state` event: the job has changed its state."""

    from_state: JobState | None
    """Null when the job was created."""
    state: JobState
    reason: Reason | None
    attempt: int
    """The latest attempt, counted from 1. It is 0 until the first begins."""
    time: datetime


class MetricEvent(MetricPoint):
    """The data of a `metric` event: the job has reported one point."""


class LogEvent(Document):
    """The data of a `log` event: the job has written some output, which need not be whole lines."""

    stream: Stream
    attempt: int
    rank: int
    offset: int
    """Where in the log it begins, in bytes."""
    text: str
    """The output as UTF-8. No character is split between events, and an invalid byte becomes U+FFFD."""


PAYLOADS: Mapping[EventType, type[Document]] = {
    EventType.STATE: StateEvent,
    EventType.METRIC: MetricEvent,
    EventType.LOG: LogEvent,
}
