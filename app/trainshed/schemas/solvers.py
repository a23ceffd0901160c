from pydantic import JsonValue

from trainshed.domain.fields import Id, Name, Params, Strict
from trainshed.schemas.common import Document, Resource, Visibility
from trainshed.trainers.registry import Spec


class InlineSolver(Strict):
    """A solver inside a job's request. It is private, and others see it only as part of the job."""

    name: Name | None = None
    spec: Spec
    dataset_id: Id | None = None
    """The dataset of jobs that name none."""
    params: Params = {}
    """Defaults, which a job's params override name by name."""


class SolverRequest(InlineSolver):
    visibility: Visibility | None = None
    """By default `private`, unless the operator has changed that."""


class JobSolver(Document):
    """The solver that a job's request had inline."""

    name: str | None
    spec: Spec
    dataset_id: str | None
    params: dict[str, JsonValue]


class Solver(Resource):
    """What to train: a spec for one trainer, with a default dataset and params."""

    version: int
    """Sent as the ETag."""
    spec: Spec
    dataset_id: str | None
    params: dict[str, JsonValue]
