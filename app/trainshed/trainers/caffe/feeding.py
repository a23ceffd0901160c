"""Points the data layers of a job's nets at the splits of its dataset."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from trainshed.domain.datasets import DatasetFacts, DatasetFormat, DatasetSummary, ImageShape
from trainshed.domain.errors import InvalidInput
from trainshed.trainers.caffe import classifiers, layers
from trainshed.trainers.caffe.net import Net
from trainshed.trainers.caffe.programs.task import MEAN_FILE, Feed, Mean
from trainshed.trainers.caffe.prototxt import Proto

_UNUSED_LABEL = "trainshed_unused_label"
_SUITABLE = {
    "Data": "`images`, or `files` with an LMDB or LevelDB",
    "ImageData": "`images`",
    "HDF5Data": "`files` with HDF5 files",
}


class _Reader(NamedTuple):
    """A data layer, with the paths that its author gave it."""

    layer: Proto
    source: str
    mean_file: str | None


def connect(
    nets: Mapping[str, tuple[Net, str]], dataset: DatasetFacts | None
) -> tuple[list[Feed], Mean | None]:
    """Rewrite the nets for this job. They come by name, each with its split, and the training net is first.

    Return what must be staged for them, and how to read images for a mean that they subtract.
    """
    readers = {name: [_reader(layer) for layer in net.data_layers] for name, (net, _) in nets.items()}
    trained = next(iter(readers.values()))
    feeds: list[Feed] = []
    means: dict[int, str] = {}
    images_mean = None
    for name, (net, split) in nets.items():
        net.forget_machine()
        feeds += _feeds(net, name, readers[name], dataset, split)
        for place, reader in enumerate(readers[name]):
            if reader.mean_file is None:
                continue
            origin = _origin_of_mean(net, reader, place, trained)
            means[origin] = f"mean-{origin + 1}.binaryproto" if origin else MEAN_FILE
            reader.layer.transform_param.mean_file = means[origin]
            if reader.layer.type == "ImageData" and images_mean is None:
                options = reader.layer.image_data_param
                images_mean = Mean(options.new_width, options.new_height, options.is_color)
    return [feed._replace(mean_file=means.get(index)) for index, feed in enumerate(feeds)], images_mean


def _reader(layer: Proto) -> _Reader:
    transform = layer.transform_param
    mean_file = transform.mean_file if transform.HasField("mean_file") else None
    return _Reader(layer, layers.data_options(layer).source, mean_file)


def _origin_of_mean(net: Net, reader: _Reader, place: int, trained: list[_Reader]) -> int:
    """The first training layer that names the same file, or else the one in this layer's place."""
    if reader.layer.transform_param.mean_value:
        raise net.error(reader.layer, "has both mean_file and mean_value. Keep one")
    origin = next((index for index, each in enumerate(trained) if each.mean_file == reader.mean_file), place)
    if origin >= len(trained) or trained[origin].layer.type == "HDF5Data":
        raise net.error(reader.layer, "has a mean_file, but no training layer's images to compute it from")
    return origin


def _feeds(
    net: Net, name: str, readers: list[_Reader], dataset: DatasetFacts | None, split: str
) -> Iterator[Feed]:
    if not readers:
        return
    if dataset is None:
        raise InvalidInput(
            "dataset_id", f'is required, because the layer "{readers[0].layer.name}" reads data'
        )
    if dataset.splits_are_known and split not in dataset.splits:
        raise InvalidInput("dataset_id", f"has no split named {split}, which Caffe would learn from")
    has_images = dataset.format is DatasetFormat.IMAGES
    if has_images and len(readers) > 1:
        raise net.error(
            readers[1].layer,
            f"is a second data layer in the {net.phase} phase, but a split of `images` can feed only one. "
            "Use a `files` dataset with a database or HDF5 files for each, or remove one",
        )
    scored = {classifier.labels_top for classifier in classifiers.find(net.message)}
    for number, (layer, named, _) in enumerate(readers, 1):
        stem = f"{name}-{number}" if number > 1 else name
        if has_images and layer.type != "HDF5Data":
            _read_images(net, layer, f"{stem}.list", dataset.summary)
        elif dataset.format is DatasetFormat.FILES and layer.type != "ImageData":
            layers.data_options(layer).source = f"{stem}.db" if layer.type == "Data" else f"{stem}.list"
        else:
            raise InvalidInput(
                "dataset_id",
                f'has the format `{dataset.format}`, but the {layer.type} layer "{layer.name}" '
                f"needs {_SUITABLE[layer.type]}",
            )
        yield Feed(
            net_file=f"{name}.prototxt",
            layer=list(net.message.layer).index(layer),
            layer_name=layer.name,
            split=split,
            named="" if has_images else named,
            source=layers.data_options(layer).source,
            label_tops=[top for top in layer.top if top in scored],
            mean_file=None,
            any_batch_size=not any(map(layers.depends_on_batch_size, net.message.layer)),
        )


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
