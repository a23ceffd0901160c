"""Every trainer, by the name in a spec's `trainer` field."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, TypeAdapter
from typing_extensions import TypeAliasType

from trainshed.trainers.caffe import CaffeSpec, CaffeTrainer
from trainshed.trainers.command.spec import CommandSpec
from trainshed.trainers.command.trainer import CommandTrainer
from trainshed.trainers.lda import LdaSpec, LdaTrainer
from trainshed.trainers.protocol import Trainer
from trainshed.trainers.vw import VwSpec, VwTrainer

Spec = TypeAliasType(
    "Spec",
    Annotated[
        CommandSpec | CaffeSpec | VwSpec | LdaSpec,
        Field(discriminator="trainer", description="What to run. `trainer` says which kind it is."),
    ],
)
SPEC: TypeAdapter[Spec] = TypeAdapter(Spec)

TRAINERS: Mapping[str, Trainer[Any]] = {
    "command": CommandTrainer(),
    "caffe": CaffeTrainer(),
    "vw": VwTrainer(),
    "lda": LdaTrainer(),
}
