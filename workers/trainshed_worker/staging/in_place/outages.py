"""How long a job waits for a bucket.

Unlike the service's own store, one may never have been reachable, and a dataset that waited for it for ever
would hold up every other dataset and import of its worker.
"""

import time
from collections.abc import Callable
from typing import TypeVar

from trainshed.domain.errors import JobFailure, Unavailable
from trainshed.domain.locations import Location
from trainshed_worker.archives.messages import quoted
from trainshed_worker.link.rank_state import Control

T = TypeVar("T")

PATIENCE_SECONDS = 600


def outlast(control: Control, location: Location, request: Callable[[], T]) -> T:
    deadline: float | None = None

    def attempt() -> T:
        nonlocal deadline
        try:
            return request()
        except Unavailable as outage:
            deadline = deadline or time.monotonic() + PATIENCE_SECONDS
            if time.monotonic() < deadline:
                raise
            raise JobFailure(
                "data_unreachable",
                f"{quoted(str(location))} could not be read for {PATIENCE_SECONDS} s. {outage.message} "
                "Check the workers' AWS_ENDPOINT_URL and network, and try again.",
            ) from outage

    return control.retry_during_outage(attempt, grace_seconds=0)
