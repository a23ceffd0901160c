"""The layers that score labels. Caffe never checks that they have an output for each."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from trainshed.trainers.caffe import layers
from trainshed.trainers.caffe.prototxt import Proto

_BINARY_LOSS = "SigmoidCrossEntropyLoss"
_CLASSIFIERS = layers.CLASS_LOSSES | {"Accuracy", _BINARY_LOSS}
_DEAF_TO_IGNORE_LABEL = {"HingeLoss", "MultinomialLogisticLoss"}
_KEEP_VALUES = {"Flatten", "Reshape", "Split"}


class Outputs(NamedTuple):
    layer: str
    """The layer whose `num_output` sets their number."""
    number: int
    is_flat: bool
    """The blob has one value a channel."""


class Classifier(NamedTuple):
    layer: str
    scores_blob: str
    labels_blob: str
    labels_top: str
    """The top of a data layer that those labels come from."""
    ignored_label: int | None
    is_binary: bool
    weight: float
    """In the net's loss."""
    traced: Outputs | None
    """Its scores, where their number follows from the text."""

    def objection(self, labels: Iterable[int], measured: int | None = None) -> str | None:
        """Why it cannot score these labels. `measured` is the number of scores that Caffe reported."""
        used = [label for label in labels if label != self.ignored_label]
        lowest, highest = min(used, default=0), max(used, default=0)
        if lowest < 0:
            return f'layer "{self.layer}" cannot score the label {lowest}. Number the labels from 0'
        found = f"but the dataset has labels up to {highest}, counted from 0"
        if self.is_binary:
            advice = f"Use SoftmaxWithLoss over {highest + 1} outputs"
            limit = f'layer "{self.layer}" is a {_BINARY_LOSS}, for the labels 0 and 1'
            return f"{limit}, {found}. {advice}" if highest > 1 else None
        if self.traced and self.traced.number <= highest:
            return (
                f'layer "{self.traced.layer}" has {self.traced.number} outputs, {found}. '
                f"Set its num_output to {highest + 1}"
            )
        if measured is not None and measured <= highest:
            return (
                f'layer "{self.layer}" gets {measured} scores an example from "{self.scores_blob}", {found}. '
                f"Raise the num_output behind them, to give {highest + 1}"
            )
        return None


def find(net: Proto) -> Iterator[Classifier]:
    """Those that read their labels straight from a data layer."""
    kinds = [layer.type for layer in net.layer if layer.type in layers.DATA]
    # A lone Data or ImageData layer has its input first. In other nets any top may hold labels.
    first_label = int(kinds in (["Data"], ["ImageData"]))
    labels: dict[str, str] = {}
    outputs: dict[str, Outputs | None] = {}
    for layer in net.layer:
        first_input = outputs.get(layer.bottom[0]) if layer.bottom else None
        if layer.type in layers.DATA:
            labels.update({top: top for top in layer.top[first_label:]})
        elif layer.type in _KEEP_VALUES and labels.keys() & layer.bottom[:1]:
            labels.update(dict.fromkeys(layer.top, labels[layer.bottom[0]]))
        elif layer.type in _CLASSIFIERS and labels.keys() & layer.bottom[1:2]:
            yield Classifier(
                layer=layer.name,
                scores_blob=layer.bottom[0],
                labels_blob=layer.bottom[1],
                labels_top=labels[layer.bottom[1]],
                ignored_label=_ignored_label(layer),
                is_binary=layer.type == _BINARY_LOSS,
                weight=layers.loss_weight(layer),
                traced=first_input,
            )
        else:
            # Such as a Power layer that shifts labels from 1 to 0, in place.
            for top in layer.top:
                labels.pop(top, None)
        outputs.update(dict.fromkeys(layer.top, _outputs_of(layer, first_input)))


def _ignored_label(layer: Proto) -> int | None:
    options = layer.accuracy_param if layer.type == "Accuracy" else layer.loss_param
    is_heeded = options.HasField("ignore_label") and layer.type not in _DEAF_TO_IGNORE_LABEL
    return int(options.ignore_label) if is_heeded else None


def _outputs_of(layer: Proto, before: Outputs | None) -> Outputs | None:
    if layer.type == "InnerProduct" and layer.inner_product_param.axis == 1:
        return Outputs(layer.name, layer.inner_product_param.num_output, is_flat=True)
    if layer.type in {"Convolution", "Deconvolution"}:
        return Outputs(layer.name, layer.convolution_param.num_output, is_flat=False)
    if before and layer.type == "Pooling":
        return before._replace(is_flat=before.is_flat or layer.pooling_param.global_pooling)
    if before and (layer.type in layers.SAME_SHAPE or (layer.type == "Flatten" and before.is_flat)):
        return before
    return None
