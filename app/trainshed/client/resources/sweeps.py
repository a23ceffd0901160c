import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from trainshed.client.documents.common import FINAL_STATES
from trainshed.client.documents.sweeps import AddedTrials, Sweep, Trial, TrialPage
from trainshed.client.resources.base import Body, Steerable
from trainshed.client.transfers import OnProgress, destination, download
from trainshed.client.transport import PAGE_SIZE


class Sweeps(Steerable[Sweep]):
    _name, _document = "sweeps", Sweep

    def add_trials(
        self, id: str, points: Iterable[Body], /, *, idempotency_key: str | None = None
    ) -> list[Trial]:
        """For an `external` sweep. A point has `params`, and may have a `key` of your own."""
        body = {"points": list(points)}
        return self._transport.create(AddedTrials, self._route(id, "trials"), body, idempotency_key).items

    def close(self, id: str, /, *, version: int | None = None) -> Sweep:
        """Say that an `external` sweep gets no more points, so that it ends with its last trial."""
        return self._act(id, "close", version)

    def retry(self, id: str, /, *, idempotency_key: str | None = None) -> Sweep:
        """Return a new sweep, which runs the failed trials of this one again."""
        return self._transport.create(Sweep, self._route(id, "retry"), None, idempotency_key)

    def trials(self, id: str, /) -> Iterator[Trial]:
        """All that there are now, oldest first."""
        return self._transport.items(Trial, self._route(id, "trials"), {})

    def follow_trials(self, id: str, /) -> Iterator[Trial]:
        """Each trial once, as it finishes and from the first on, until the sweep has ended."""
        path, cursor = self._route(id, "trials"), None
        while True:
            query = {"finished": True, "limit": PAGE_SIZE, "cursor": cursor}
            page = self._transport.get(TrialPage, path, query, wait=math.inf)
            yield from page.items
            if page.next_cursor is None and page.sweep_state in FINAL_STATES:
                return
            cursor = page.end_cursor

    def download_trials(
        self, id: str, target: str | os.PathLike[str], /, *, progress: OnProgress | None = None
    ) -> Path:
        """Save them as CSV: as `target`, or inside it if that is a folder."""
        return download(self._transport, self._route(id, "trials.csv"), destination(target), None, progress)
