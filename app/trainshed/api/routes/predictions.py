from typing import Annotated

from fastapi import Depends, Query, Request, Response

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
from trainshed.api.streaming import downloads, log_responses
from trainshed.domain.states import JobKind
from trainshed.schemas.common import Page, PageQuery
from trainshed.schemas.patches import PredictionPatch
from trainshed.schemas.predictions import Prediction, PredictionQuery, PredictionRequest, PredictionResult
from trainshed.services.jobs import control
from trainshed.services.models import predictions

router = resource_router("predictions")


@router.post("", status_code=201, responses=refusals(404, 409))
def create_prediction(
    backend: TheBackend, once: CreateOnce, body: PredictionRequest, request: Request, response: Response
) -> Prediction:
    """It is queued like a training job, and waits for a model or a datafile that is not ready yet."""
    return created(request, response, predictions.create(backend, once, body))


@router.get("")
def list_predictions(
    backend: TheBackend, caller: TheCaller, query: Annotated[PredictionQuery, Query()]
) -> Page[Prediction]:
    """Newest first. They are your own, unless `user_id` or `scope` says otherwise."""
    return predictions.list_(backend, caller, query)


@router.get("/{id}")
async def get_prediction(
    backend: TheBackend,
    caller: TheCaller,
    id: PathText,
    request: Request,
    response: Response,
    wait: Wait = 0,
) -> Prediction:
    """With `wait`, the answer is held until its state is final."""
    prediction = await waiting.long_poll(
        request, id, lambda: predictions.get(backend, caller, id), lambda found: found.state.is_final, wait
    )
    return tagged(response, prediction)


@router.patch("/{id}")
def edit_prediction(
    backend: TheBackend,
    caller: TheCaller,
    id: PathText,
    body: PredictionPatch,
    versions: IfMatch,
    response: Response,
) -> Prediction:
    """Rename it, or share it with its results and logs."""
    return tagged(response, predictions.edit(backend, caller, id, body, versions))


@router.delete("/{id}", status_code=204, responses=refusals(409))
def delete_prediction(backend: TheBackend, caller: TheCaller, id: PathText, versions: IfMatch) -> None:
    """Its results and logs go with it. 409 while it runs."""
    predictions.delete(backend, caller, id, versions)


@router.post("/{id}/cancel", responses=refusals(409))
def cancel_prediction(
    backend: TheBackend, caller: TheCaller, id: PathText, versions: IfMatch, response: Response
) -> Prediction:
    """A running one stays `running` until its program has stopped. It leaves no results."""
    control.cancel(backend, caller, JobKind.PREDICTION, id, versions)
    return tagged(response, predictions.get(backend, caller, id))


@router.get("/{id}/results", responses=refusals(409))
def list_prediction_results(
    backend: TheBackend, caller: TheCaller, id: PathText, query: Annotated[PageQuery, Query()]
) -> Page[PredictionResult]:
    """In the order in which they were made. 409 until the prediction has ended."""
    return predictions.page_of_results(backend, caller, id, query)


@router.get("/{id}/logs/{stream}", **downloads.documented_as(log_responses.TEXT))
def read_prediction_log(request: Annotated[log_responses.LogRequest, Depends()]) -> Response:
    """The exact bytes that the predicting program wrote."""
    return request.respond(JobKind.PREDICTION)
