"""Caffe 1.0's layer types, and what the service needs to know about them."""

from trainshed.trainers.caffe.prototxt import Proto

_DATA_OPTIONS = {"Data": "data_param", "ImageData": "image_data_param", "HDF5Data": "hdf5_data_param"}
DATA = frozenset(_DATA_OPTIONS)
CLASS_LOSSES = frozenset({"HingeLoss", "InfogainLoss", "MultinomialLogisticLoss", "SoftmaxWithLoss"})
LOSSES = CLASS_LOSSES | {"ContrastiveLoss", "EuclideanLoss", "SigmoidCrossEntropyLoss"}
WEIGHTED = frozenset({"Convolution", "Deconvolution", "InnerProduct"})

SAME_SHAPE = frozenset(
    {"AbsVal", "BNLL", "BatchNorm", "Bias", "Dropout", "ELU", "Eltwise", "Exp", "LRN", "Log", "MVN", "PReLU"}
    | {"Power", "ReLU", "Scale", "Sigmoid", "Softmax", "Split", "TanH", "Threshold"}
)
"""Their output has the shape of their first input."""

_MAY_FIX_BATCH_SIZE = frozenset(
    {"BatchReindex", "DummyData", "Filter", "LSTM", "LSTMUnit", "Parameter", "RNN", "Reduction", "Reshape"}
    | {"Slice"}
)

_USE_A_DATA_LAYER = "Read the dataset with a Data, ImageData or HDF5Data layer"
REFUSED = {
    "Python": "would run code on the worker. Use the `command` trainer for a net with Python layers",
    "WindowData": f"reads a window file, which the service cannot supply. {_USE_A_DATA_LAYER}",
    "MemoryData": f"has to be filled by a program of your own. {_USE_A_DATA_LAYER}",
    "Input": f"belongs in a deploy net: nothing would fill it. {_USE_A_DATA_LAYER}",
    "HDF5Output": "writes to a path of its own, which is not allowed. Remove it",
}

KNOWN = (
    DATA
    | LOSSES
    | SAME_SHAPE
    | _MAY_FIX_BATCH_SIZE
    | set(REFUSED)
    | {"Accuracy", "ArgMax", "Concat", "Convolution", "Crop", "Deconvolution", "Embed", "Flatten", "Im2col"}
    | {"InnerProduct", "Pooling", "SPP", "Silence", "Tile"}
)
"""Any other type is refused, since nothing says which files it would open."""


def data_options(layer: Proto) -> Proto:
    return getattr(layer, _DATA_OPTIONS[layer.type])


def has_weights(layer: Proto) -> bool:
    if layer.type in {"Bias", "Scale"}:
        return len(layer.bottom) == 1
    return layer.type in WEIGHTED | {"BatchNorm", "Embed", "LSTM", "PReLU", "Parameter", "RNN"}


def loss_weight(layer: Proto) -> float:
    return float(max(layer.loss_weight, key=abs, default=layer.type in LOSSES))


def has_loss(layer: Proto) -> bool:
    return loss_weight(layer) != 0


def depends_on_batch_size(layer: Proto) -> bool:
    """Whether testing with another batch size could break the layer or change its results."""
    if layer.type == "BatchNorm":
        options = layer.batch_norm_param
        return bool(options.HasField("use_global_stats") and not options.use_global_stats)
    return layer.type in _MAY_FIX_BATCH_SIZE


def starts_at_zero(layer: Proto) -> bool:
    """Whether a weighted layer leaves its weights to Caffe's default filler, a constant 0."""
    options = layer.inner_product_param if layer.type == "InnerProduct" else layer.convolution_param
    return not (layer.blobs or options.HasField("weight_filler"))
