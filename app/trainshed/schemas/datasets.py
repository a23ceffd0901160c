from typing import Annotated

from pydantic import Field, ValidationInfo, field_validator

from trainshed.domain.datasets import TRAIN_SPLIT, DatasetFormat
from trainshed.domain.fields import Id, Name, Strict
from trainshed.domain.splitting import CARVED_SPLIT
from trainshed.domain.states import Reason
from trainshed.schemas.common import Progress, Readiness, Resource, Visibility

SplitName = Annotated[str, Field(pattern=r"^\w[\w .-]*$", max_length=60)]


class Split(Strict):
    datafile_ids: list[Id] = Field(min_length=1, max_length=1000)


class DatasetRequest(Strict):
    name: Name | None = None
    format: DatasetFormat
    splits: dict[SplitName, Split] = Field(min_length=1, max_length=32)
    test_fraction: float | None = Field(default=None, gt=0, lt=1)
    """The share of `train` that becomes the split `test`."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    visibility: Visibility | None = None

    @field_validator("test_fraction")
    @classmethod
    def _can_carve(cls, fraction: float | None, info: ValidationInfo) -> float | None:
        splits = info.data.get("splits")
        if fraction is not None and splits and (TRAIN_SPLIT not in splits or CARVED_SPLIT in splits):
            raise ValueError("carves `test` out of `train`, so `splits` must have `train` and no `test`")
        return fraction


class Dataset(Resource):
    version: int
    format: DatasetFormat
    splits: dict[str, Split]
    test_fraction: float | None
    seed: int
    state: Readiness
    reason: Reason | None
    progress: Progress | None
    labels: list[str]
    """Sorted by name. A label's number is its place here, in every split."""
    counts: dict[str, int]
    """Files, images or lines, by split."""
    warnings: list[str]
