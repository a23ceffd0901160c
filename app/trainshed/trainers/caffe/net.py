"""A net as one phase sees it, and the checks that need no dataset."""

import difflib
from dataclasses import dataclass

from trainshed.domain.errors import InvalidInput
from trainshed.trainers.caffe import layers
from trainshed.trainers.caffe.prototxt import PATH_FIELDS, Proto, Prototxt, clone


@dataclass(frozen=True)
class Net:
    """`message` has only the layers that are active in this phase."""

    phase: str
    message: Proto
    source: Prototxt

    @classmethod
    def select(cls, whole: Proto, source: Prototxt, phase: str, solver_state: Proto | None) -> "Net":
        """Apply the include and exclude rules as Caffe would, and refuse layers that cannot run here."""
        message = clone(whole)
        message.ClearField("layer")
        if not message.state.HasField("phase"):
            message.state.phase = phase
        if solver_state is not None:
            message.state.MergeFrom(solver_state)
        net, stages = cls(phase, message, source), set(message.state.stage)
        for layer in whole.layer:
            if layer.include and layer.exclude:
                raise net.error(layer, "has both include and exclude rules. Keep one kind")
            matches = any(_meets(message.state, stages, rule) for rule in layer.include or layer.exclude)
            if matches == bool(layer.include):
                net._check_layer(layer)
                active = message.layer.add()
                active.CopyFrom(layer)
                active.ClearField("include")
                active.ClearField("exclude")
        net._check_inputs()
        return net

    @property
    def data_layers(self) -> list[Proto]:
        """Those that lead to weights come first: they hold inputs, and the others targets."""
        weighed = self._blobs_before_weights()
        found = [layer for layer in self.message.layer if layer.type in layers.DATA]
        return sorted(found, key=lambda layer: weighed.isdisjoint(layer.top))

    @property
    def data_layer(self) -> Proto | None:
        """The one that the input of a prediction stands in for."""
        return next(iter(self.data_layers), None)

    @property
    def input_blob(self) -> str:
        """The top of that layer which a prediction fills. HDF5Data may list its tops in any order."""
        layer, weighed = self.data_layers[0], self._blobs_before_weights()
        tops: list[str] = layer.top if layer.type == "HDF5Data" else layer.top[:1]
        return next((top for top in tops if top in weighed), tops[0])

    @property
    def data_paths(self) -> list[str]:
        """Where the author kept the data."""
        return [layers.data_options(layer).source for layer in self.data_layers]

    def error(self, layer: Proto, cause: str, *, at: tuple[str, str] | None = None) -> InvalidInput:
        return self.source.error(f'layer "{layer.name}" {cause}', at=at or ("name", layer.name))

    def check_wiring(self) -> None:
        if not self.message.layer:
            raise self.source.error(f"has no layers for the {self.phase} phase")
        blobs: set[str] = set()
        for layer in self.message.layer:
            if unknown := next((name for name in layer.bottom if name not in blobs), None):
                cause = f'reads "{unknown}", which no earlier layer of the {self.phase} phase produces'
                if not blobs:
                    cause += f". Add a data layer for {self.phase}"
                raise self.error(layer, cause, at=("bottom", unknown))
            blobs.update(layer.top)

    def forget_machine(self) -> None:
        """Drop what belongs to the author's machine: every path, and the choice of cuDNN."""
        for layer in self.message.layer:
            for field, options in layer.ListFields():
                if field.name.endswith("_param"):
                    for option, _ in options.ListFields():
                        if option.name in PATH_FIELDS or option.name == "engine":
                            options.ClearField(option.name)

    def _blobs_before_weights(self) -> set[str]:
        blobs: set[str] = set()
        for layer in reversed(self.message.layer):
            if layers.has_weights(layer) or blobs.intersection(layer.top):
                blobs.update(layer.bottom)
        return blobs

    def _check_layer(self, layer: Proto) -> None:
        # Names come back in the log, where they are read as metrics.
        if bad := next((name for name in (layer.name, *layer.top) if not name.isprintable()), None):
            raise self.source.error(f"the name {bad!r} has an invisible or control character. Remove it")
        at = ("type", layer.type)
        if layer.type in layers.REFUSED:
            raise self.error(layer, f"has type {layer.type}, which {layers.REFUSED[layer.type]}", at=at)
        if layer.type not in layers.KNOWN:
            by_lower_case = {name.lower(): name for name in layers.KNOWN}
            similar = difflib.get_close_matches(layer.type[:50].lower(), by_lower_case, n=1, cutoff=0.8)
            hint = f'. Did you mean "{by_lower_case[similar[0]]}"?' if similar else ""
            raise self.error(layer, f'has type "{layer.type}", which Caffe 1.0 does not have{hint}', at=at)
        if layer.type == "InfogainLoss" and len(layer.bottom) < 3:
            raise self.error(
                layer,
                "reads its matrix from a file, which the service cannot supply. Pass it as a third bottom",
            )

    def _check_inputs(self) -> None:
        if self.message.input:
            raise self.source.error(
                "is a deploy net: it has `input` where training needs a data layer. "
                "Send the net that was used for training, often called train_val.prototxt",
                at=("input", self.message.input[0]),
            )
        producers: dict[str, Proto] = {}
        for layer in self.message.layer:
            if layer.type not in layers.DATA:
                continue
            if not layers.data_options(layer).batch_size:
                raise self.error(layer, "needs a batch_size of at least 1")
            if not layer.top:
                raise self.error(layer, "needs a top, for the data that it reads")
            if layer.type == "HDF5Data" and layer.HasField("transform_param"):
                raise self.error(
                    layer, "has a transform_param, which HDF5Data refuses. Scale the values in the files"
                )
            if top := next((top for top in layer.top if producers.setdefault(top, layer) is not layer), None):
                raise self.error(
                    layer,
                    f'is a second data layer in the {self.phase} phase that produces "{top}". '
                    "Give each its own `include { phase: … }`, or its own tops",
                )


def _meets(state: Proto, stages: set[str], rule: Proto) -> bool:
    return (
        (not rule.HasField("phase") or rule.phase == state.phase)
        and (not rule.HasField("min_level") or state.level >= rule.min_level)
        and (not rule.HasField("max_level") or state.level <= rule.max_level)
        and stages.issuperset(rule.stage)
        and stages.isdisjoint(rule.not_stage)
    )
