"""Checks the weights that fine-tuning starts from. Caffe passes over those that match no layer."""

from pathlib import Path
from typing import List

from google.protobuf.message import DecodeError

from . import messages
from .task import InitError, warn

_LISTED_NAMES = 5


def check(file: Path, layers: List[str]) -> None:
    """`layers` are those of the training net that have weights."""
    model = messages.caffe_pb2.NetParameter()
    try:
        model.ParseFromString(file.read_bytes())
    except DecodeError:
        model.Clear()
    held = [layer.name for layer in (*model.layer, *model.layers) if layer.blobs]
    held += [old.layer.name for old in model.layers if old.layer.blobs]
    if not held:
        raise InitError(f"{file.name!r} is no caffemodel, or was cut short.")
    fresh = [name for name in layers if name not in held]
    if fresh == layers:
        raise InitError(
            f"weights are matched by the layer's name, but {file.name!r} has {_listed(held)} "
            f"and the net has {_listed(layers)}."
        )
    if fresh:
        warn(f"These layers get no weights from `init`, and start afresh: {_listed(fresh)}.")


def _listed(names: List[str]) -> str:
    more = f" and {len(names) - _LISTED_NAMES} more" if len(names) > _LISTED_NAMES else ""
    return ", ".join(f"{name!r:.80}" for name in names[:_LISTED_NAMES]) + more
