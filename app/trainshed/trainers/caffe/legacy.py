"""Brings older nets to the modern form, so that the rest of the trainer knows only one."""

from trainshed.trainers.caffe import layers
from trainshed.trainers.caffe.prototxt import Proto, Prototxt

# V1's INNER_PRODUCT is today's InnerProduct, and so on, with one exception.
_MODERN_TYPES = {name.upper(): name for name in layers.KNOWN} | {"SOFTMAXLOSS": "SoftmaxWithLoss"}
_PER_BLOB_FIELDS = {
    "param": "name",
    "blob_share_mode": "share_mode",
    "blobs_lr": "lr_mult",
    "weight_decay": "decay_mult",
}
_TRANSFORM_FIELDS = ("scale", "mean_file", "crop_size", "mirror")


def modernize(net: Proto, source: Prototxt) -> None:
    if net.layers and net.layer:
        raise source.error("mixes V1 `layers { … }` with modern `layer { … }`. Use one form throughout")
    is_v1 = bool(net.layers)
    for old in net.layers:
        if old.HasField("layer"):
            raise source.error(
                "is in Caffe's V0 form, `layers { layer { … } }`. Convert it with upgrade_net_proto_text"
            )
        _upgrade_layer(old, net.layer.add())
    net.ClearField("layers")
    for layer in net.layer:
        if layer.type in {"Data", "ImageData"}:
            _gather_transform(layer, overwrite=is_v1)


def _upgrade_layer(old: Proto, layer: Proto) -> None:
    for field, value in old.ListFields():
        if field.name == "type":
            old_type = field.enum_type.values_by_number[value].name
            layer.type = _MODERN_TYPES.get(old_type.replace("_", ""), old_type)
        elif field.name == "name":
            layer.name = value
        elif field.name in _PER_BLOB_FIELDS:
            for index, setting in enumerate(value):
                blob = layer.param[index] if index < len(layer.param) else layer.param.add()
                setattr(blob, _PER_BLOB_FIELDS[field.name], setting)
        else:
            getattr(layer, field.name).MergeFrom(value)


def _gather_transform(layer: Proto, *, overwrite: bool) -> None:
    """Move `scale` and its kin to `transform_param`.

    Caffe does so for V1 layers only. In a modern layer it accepts them and then ignores them.
    """
    options = layers.data_options(layer)
    for name in _TRANSFORM_FIELDS:
        if options.HasField(name):
            if overwrite or not layer.transform_param.HasField(name):
                setattr(layer.transform_param, name, getattr(options, name))
            options.ClearField(name)
