from datetime import datetime

from pydantic import Field

from trainshed.domain.fields import Name
from trainshed.schemas.common import Document, PageQuery


class MetricQuery(PageQuery):
    name: Name | None = None
    """List only this metric's points."""
    limit: int = Field(default=1000, ge=1, le=10_000)
    """The most points in a page."""
    thin: bool = False
    """Fit all of the metric `name` into one page. If it has more than `limit` points, it is cut into
    equal stretches, and each keeps its lowest, its highest and its first null. So do the two ends."""


class MetricPoint(Document):
    name: str
    step: int
    value: float | None
    """NaN and infinity are null."""
    time: datetime
    attempt: int
