"""Every trainer, by the name in a spec's `trainer` field."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, JsonValue, TypeAdapter
from typing_extensions import TypeAliasType

from trainshed.trainers.caffe import CaffeSpec, CaffeTrainer
from trainshed.trainers.command import advice
from trainshed.trainers.command.arguments import ANY_SITE, Arguments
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


def early_warnings(spec: Spec, params: Mapping[str, JsonValue]) -> list[str]:
    """What a job shows while it is queued. Its worker then gives these again, with its own."""
    return list(advice.warnings(spec, Arguments(spec, params, ANY_SITE))) if spec.trainer == "command" else []
