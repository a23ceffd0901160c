from functools import partial
from typing import Annotated

from fastapi import Query, Request, Response

from trainshed.api.http import waiting
from trainshed.api.http.dependencies import (
    CreateOnce,
    IfMatch,
    PathText,
    TheBackend,
    TheCaller,
    Wait,
    created,
    tagged,
)
from trainshed.api.http.problems import refusals
from trainshed.api.http.routing import resource_router
from trainshed.api.streaming import downloads
from trainshed.schemas.common import Page
from trainshed.schemas.sweeps import (
    AddedTrials,
    Sweep,
    SweepPatch,
    SweepQuery,
    SweepRequest,
    TrialPage,
    TrialQuery,
    TrialsRequest,
)
from trainshed.services.sweeps import control, creation, documents, points, state

router = resource_router("sweeps")

CSV = "text/csv"


@router.post("", status_code=201, responses=refusals(404, 409))
def create_sweep(
    backend: TheBackend, once: CreateOnce, body: SweepRequest, request: Request, response: Response
) -> Sweep:
    """The service runs it from here on. Each trial is a training job."""
    return created(request, response, creation.create(backend, once, body))


@router.get("")
def list_sweeps(backend: TheBackend, caller: TheCaller, query: Annotated[SweepQuery, Query()]) -> Page[Sweep]:
    """Newest first. They are your own, unless `user_id` or `scope` says otherwise."""
    return documents.list_(backend, caller, query)


@router.get("/{id}")
async def get_sweep(
    backend: TheBackend, caller: TheCaller, id: PathText, request: Request, response: Response, wait: Wait = 0
) -> Sweep:
    """Its counts and its best trial so far. With `wait`, it answers once its state is final."""
    sweep = await waiting.long_poll(
        request,
        state.end_topic(id),
        lambda: documents.get(backend, caller, id),
        lambda found: found.state.is_final,
        wait,
    )
    return tagged(response, sweep)


@router.patch("/{id}", responses=refusals(409))
def edit_sweep(
    backend: TheBackend,
    caller: TheCaller,
    id: PathText,
    body: SweepPatch,
    versions: IfMatch,
    response: Response,
) -> Sweep:
    """Change its limits. Lowering `max_trials` or `parallelism` stops no trial that exists."""
    return tagged(response, control.apply(backend, caller, id, versions, partial(control.edit, body)))


@router.delete("/{id}", status_code=204, responses=refusals(409))
def delete_sweep(backend: TheBackend, caller: TheCaller, id: PathText, versions: IfMatch) -> None:
    """409 until it is final. Its trials go too, but one that is pinned or in use stays as a plain job."""
    control.delete(backend, caller, id, versions)


@router.post("/{id}/cancel", responses=refusals(409))
def cancel_sweep(
    backend: TheBackend, caller: TheCaller, id: PathText, versions: IfMatch, response: Response
) -> Sweep:
    """It keeps its state until its last trial has stopped. Finished trials are kept."""
    return tagged(response, control.apply(backend, caller, id, versions, control.cancel))


@router.post("/{id}/pause", responses=refusals(409))
def pause_sweep(
    backend: TheBackend, caller: TheCaller, id: PathText, versions: IfMatch, response: Response
) -> Sweep:
    """Its running trials are paused, none starts, and its timeout stands still."""
    return tagged(response, control.apply(backend, caller, id, versions, control.pause))


@router.post("/{id}/resume", responses=refusals(409))
def resume_sweep(
    backend: TheBackend, caller: TheCaller, id: PathText, versions: IfMatch, response: Response
) -> Sweep:
    """The trials that were paused with it go on from their checkpoints."""
    return tagged(response, control.apply(backend, caller, id, versions, control.resume))


@router.post("/{id}/close", responses=refusals(409))
def close_sweep(
    backend: TheBackend, caller: TheCaller, id: PathText, versions: IfMatch, response: Response
) -> Sweep:
    """An `external` sweep takes no more points, and ends once its trials have."""
    return tagged(response, control.apply(backend, caller, id, versions, control.close))


@router.post("/{id}/retry", status_code=201, responses=refusals(409))
def retry_sweep(backend: TheBackend, once: CreateOnce, id: PathText, response: Response) -> Sweep:
    """Make a new sweep that runs this finished one's failed trials again."""
    sweep = creation.retry(backend, once, id)
    response.headers["Location"] = f"{router.prefix}/{sweep.id}"
    return tagged(response, sweep)


@router.post("/{id}/trials", status_code=201, responses=refusals(409))
def add_trials(
    backend: TheBackend,
    once: CreateOnce,
    id: PathText,
    body: TrialsRequest,
    request: Request,
    response: Response,
) -> AddedTrials:
    """Add points to an `external` sweep, all or none. Each has its job at once, and they start in order."""
    added = points.add(backend, once, id, body)
    response.headers["Location"] = request.url.path  # only now is the id known to be fit for a header
    return added


@router.get("/{id}/trials")
async def list_trials(
    backend: TheBackend,
    caller: TheCaller,
    id: PathText,
    request: Request,
    query: Annotated[TrialQuery, Query()],
) -> TrialPage:
    """Oldest first, or in finishing order. A cursor never skips or repeats a trial."""
    return await waiting.long_poll(
        request,
        id,
        lambda: documents.list_trials(backend, caller, id, query),
        lambda page: bool(page.items) or page.sweep_state.is_final,
        query.wait,
    )


@router.get(
    "/{id}/trials.csv",
    response_class=Response,
    responses={200: {"description": "The trials.", "content": {CSV: {"schema": {"type": "string"}}}}}
    | refusals(409),
)
def export_trials(backend: TheBackend, caller: TheCaller, id: PathText) -> Response:
    """A row for each trial. Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    return downloads.stream(documents.as_csv(backend, caller, id), CSV, downloads.saved_as("trials.csv"))
