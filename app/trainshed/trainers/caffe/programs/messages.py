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


def read_net(path: str) -> Any:
    return read(path, caffe_pb2.NetParameter())


def data_options(layer: Any) -> Any:
    options = {"Data": "data_param", "ImageData": "image_data_param", "HDF5Data": "hdf5_data_param"}
    return getattr(layer, options[layer.type])
