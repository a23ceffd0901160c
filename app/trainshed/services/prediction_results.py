"""Pages through a prediction's results, which are one blob with a line of JSON for each."""

from collections.abc import Iterable, Iterator
from contextlib import closing

from trainshed.domain.errors import Conflict, InvalidInput, NotFound
from trainshed.domain.states import JobState
from trainshed.schemas.common import Page, PageQuery
from trainshed.schemas.predictions import PredictionResult
from trainshed.services import access, artifacts, blobs, pages
from trainshed.services.access import Caller
from trainshed.services.artifacts import Folder
from trainshed.services.backend import Backend
from trainshed.services.blobs import Blob
from trainshed.store.tables.predictions import PredictionRow
from trainshed.trainers.protocol import PREDICTION_RESULTS

FULL_PAGE_BYTES = 4 * 1024 * 1024
"""A page of large results ends here, short of its `limit`."""


def page(backend: Backend, caller: Caller, id: str, query: PageQuery) -> Page[PredictionResult]:
    """A cursor is the offset of a line, so a late page costs no more than the first."""
    blob = _stored(backend, caller, id)
    start = stop = pages.read_cursor(query.cursor, pages.Position)[0] if query.cursor else 0
    if start and (start >= blob.size or b"".join(blobs.read(backend, blob, start - 1, start)) != b"\n"):
        raise InvalidInput("cursor", "is not a `next_cursor` of this list")
    items = []
    with closing(blobs.read(backend, blob, start)) as pieces:
        for line in _lines(pieces):
            items.append(PredictionResult.model_validate_json(line))
            stop += len(line) + 1
            if len(items) == query.limit or stop - start >= FULL_PAGE_BYTES:
                break
    return Page(items=items, next_cursor=pages.write_cursor(stop) if stop < blob.size else None)


def _stored(backend: Backend, caller: Caller, id: str) -> Blob:
    with backend.transaction() as tx:
        row = access.readable(tx, caller, PredictionRow, id)
        if not row.state.is_final:
            raise Conflict(
                f"The prediction is {row.state}, and has no results yet. Wait for it.", code="not_finished"
            )
        if row.state is not JobState.SUCCEEDED:
            raise NotFound(
                f"The prediction ended as {row.state} and left no results. Its `reason` says why.",
                code="no_results",
            )
        return artifacts.contents(tx, id, Folder.MODEL)[PREDICTION_RESULTS]


def _lines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    unfinished = b""
    for piece in pieces:
        *whole, unfinished = (unfinished + piece).split(b"\n")
        yield from whole
