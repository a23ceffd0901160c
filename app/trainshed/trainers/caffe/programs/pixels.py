"""Turns files into what a data layer would give the net."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any, Dict, List, Union

import numpy

from . import images, messages, records
from .task import Question, Shape

Array = Any


class Preprocessor:
    def __init__(self, question: Question, shape: Shape) -> None:
        self._shape, self._scale = shape, numpy.float32(question.scale)
        self._is_grey = question.only_grey or shape.channels == 1
        if question.mean_file:
            saved = Path(question.model, question.mean_file).read_bytes()
            blob = messages.caffe_pb2.BlobProto.FromString(saved)
            self._mean = numpy.array(blob.data, "float32").reshape(shape)
        else:
            self._mean = numpy.array(question.mean_values or [0], "float32").reshape(-1, 1, 1)
        height, width = question.crop or shape.height, question.crop or shape.width
        top, left = (shape.height - height) // 2, (shape.width - width) // 2
        self._centre = numpy.s_[:, top : top + height, left : left + width]
        self.output_shape = Shape(shape.channels, height, width)

    def read(self, paths: List[bytes]) -> List[Union[bytes, str]]:
        """For each file its pixels, or why it has none.

        Caffe's own tool decodes and resizes them, as the data layer does, but skips what that would abort on.
        """
        found: Dict[int, Union[bytes, str]] = {}
        with tempfile.TemporaryDirectory(dir=".") as folder:
            for index, path in enumerate(paths):
                try:
                    images.admit(path, Path(folder, str(index)))
                except images.Undecodable as error:
                    found[index] = f"It {error}"
            admitted = [index for index in range(len(paths)) if index not in found]
            if admitted:
                found.update(self._convert(folder, admitted))
        return [found.get(index, "Caffe cannot decode it. Save it as PNG.") for index in range(len(paths))]

    def transform(self, pixels: bytes) -> Array:
        """As Caffe's DataTransformer does in the TEST phase, less its random mirroring."""
        read = numpy.frombuffer(pixels, "uint8").reshape(-1, self._shape.height, self._shape.width)
        return (numpy.broadcast_to(read, self._shape) - self._mean)[self._centre] * self._scale

    def _convert(self, folder: str, indexes: List[int]) -> Dict[int, bytes]:
        Path(folder, "list").write_text("".join(f"{index} {index}\n" for index in indexes))
        options = [f"--resize_width={self._shape.width}", f"--resize_height={self._shape.height}"]
        options += ["--gray"] if self._is_grey else []
        subprocess.run(["convert_imageset", *options, "./", "list", "db"], cwd=folder, check=True)
        datums = map(messages.caffe_pb2.Datum.FromString, records.lmdb_values(f"{folder}/db"))
        return {datum.label: datum.data for datum in datums}
