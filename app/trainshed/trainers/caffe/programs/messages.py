"""Caffe's protobuf messages, without the rest of pycaffe."""

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from google.protobuf import text_format


def _import_alone() -> Any:
    package = importlib.util.find_spec("caffe")
    if package is None or package.origin is None:
        sys.exit("This Caffe installation has no pycaffe. Build it with its Python bindings.")
    sys.path.append(str(Path(package.origin).with_name("proto")))
    return importlib.import_module("caffe_pb2")


caffe_pb2 = _import_alone()


def read(path: str, message: Any) -> Any:
    return text_format.Parse(Path(path).read_text("ascii"), message)


def write(path: str, message: Any) -> None:
    Path(path).write_text(text_format.MessageToString(message, as_utf8=False), "ascii")


def data_layer(net: Any) -> Any:
    return next(layer for layer in net.layer if layer.type in ("Data", "ImageData"))


def data_options(net: Any) -> Any:
    layer = data_layer(net)
    return layer.data_param if layer.type == "Data" else layer.image_data_param
