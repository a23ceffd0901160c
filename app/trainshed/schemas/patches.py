"""What may change in a resource whose content never does."""

from typing import Annotated

from trainshed.domain.fields import Name, Strict
from trainshed.schemas.common import NotNull, Visibility


class DatafilePatch(Strict):
    """A datafile keeps its name, which says how it is unpacked and what a job finds it under."""

    visibility: Annotated[Visibility | None, NotNull] = None
    """Going back to `private` takes nothing from a dataset or job that already names it."""


class ResourcePatch(Strict):
    """Each resource has a subclass, so that its patch can gain a field and keep its public name."""

    name: Name | None = None
    visibility: Annotated[Visibility | None, NotNull] = None
    """Going back to `private` takes nothing from a job that already names it."""


class DatasetPatch(ResourcePatch):
    """Fields that are left out stay as they are."""


class SolverPatch(ResourcePatch):
    """Fields that are left out stay as they are."""


class PredictionPatch(ResourcePatch):
    """Fields that are left out stay as they are."""
