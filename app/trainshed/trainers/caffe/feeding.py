"""Points a net's data layer at a split of the job's dataset."""

from trainshed.domain.datasets import DatasetFacts, DatasetFormat, DatasetSummary, ImageShape
from trainshed.domain.errors import InvalidInput
from trainshed.trainers.caffe import classifiers, layers
from trainshed.trainers.caffe.net import Net
from trainshed.trainers.caffe.programs.task import MEAN_FILE, Feed, Mean
from trainshed.trainers.caffe.prototxt import Proto

_UNUSED_LABEL = "trainshed_unused_label"


def connect(net: Net, name: str, dataset: DatasetFacts | None, split: str) -> tuple[Feed | None, Mean | None]:
    """Rewrite the net for this job. Return what must be staged for it, and the mean that it subtracts."""
    layer = net.data_layer
    wants_mean = layer is not None and layer.transform_param.HasField("mean_file")
    net.forget_machine()
    if layer is None:
        return None, None
    if dataset is None:
        raise InvalidInput("dataset_id", f'is required, because the layer "{layer.name}" reads data')
    if dataset.splits_are_known and split not in dataset.splits:
        raise InvalidInput("dataset_id", f"has no split named {split}, which Caffe would learn from")
    if wants_mean:
        if layer.transform_param.mean_value:
            raise net.error(layer, "has both mean_file and mean_value. Keep one")
        layer.transform_param.mean_file = MEAN_FILE

    if dataset.format is DatasetFormat.IMAGES:
        source = f"{name}.list"
        _read_images(net, layer, source, dataset.summary)
    elif dataset.format is DatasetFormat.FILES and layer.type == "Data":
        source = layer.data_param.source = f"{name}.db"
    else:
        accepted = "`images`, or `files` with an LMDB or LevelDB" if layer.type == "Data" else "`images`"
        raise InvalidInput(
            "dataset_id",
            f'has the format `{dataset.format}`, but the {layer.type} layer "{layer.name}" needs {accepted}',
        )

    feed = Feed(
        net_file=f"{name}.prototxt",
        split=split,
        source=source,
        any_batch_size=not any(map(layers.depends_on_batch_size, net.message.layer)),
    )
    images = layer.image_data_param
    return feed, Mean(images.new_width, images.new_height, images.is_color) if wants_mean else None


def _read_images(net: Net, layer: Proto, source: str, summary: DatasetSummary | None) -> None:
    shape = summary.image_shape if summary else None
    if layer.type == "Data":
        _become_image_data(net, layer, is_color=shape is None or shape.color)
    options = layer.image_data_param
    options.source = source
    # It is there to stagger the clients of one database, and aborts on a split with fewer images.
    options.ClearField("rand_skip")
    if bool(options.new_width) != bool(options.new_height):
        raise net.error(layer, "needs both new_width and new_height, or neither")
    if shape:
        _settle_size(net, layer, shape)
    if summary:
        for classifier in classifiers.find(net.message):
            if objection := classifier.objection(range(len(summary.labels))):
                at_fault = classifier if classifier.is_binary else classifier.traced or classifier
                raise net.source.error(objection, at=("name", at_fault.layer))


def _become_image_data(net: Net, layer: Proto, *, is_color: bool) -> None:
    """Read the image files where they lie. Caffe gets the pixels that a database of them would hold."""
    transform = layer.transform_param
    wants_color = (
        transform.force_color or layer.data_param.force_encoded_color or len(transform.mean_value) == 3
    )
    layer.type = "ImageData"
    layer.image_data_param.batch_size = layer.data_param.batch_size
    layer.image_data_param.is_color = not transform.force_gray and (is_color or wants_color)
    layer.ClearField("data_param")
    if len(layer.top) == 1:
        # An autoencoder takes no labels, but ImageData always produces them.
        layer.top.append(_UNUSED_LABEL)
        net.message.layer.add(name=_UNUSED_LABEL, type="Silence", bottom=[_UNUSED_LABEL])


def _settle_size(net: Net, layer: Proto, shape: ImageShape) -> None:
    options, transform = layer.image_data_param, layer.transform_param
    if not options.new_width:
        options.new_width, options.new_height = shape.width, shape.height
    if transform.crop_size > min(options.new_width, options.new_height):
        raise net.error(
            layer,
            f"crops {transform.crop_size} pixels from images of {options.new_width}x{options.new_height}. "
            "Lower crop_size, or enlarge them with the dataset's images.width and images.height, "
            "or with an ImageData layer's new_width and new_height",
        )
