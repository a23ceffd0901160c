"""Answers for each image of a prediction, or for each row of its HDF5 files."""

import json
import os
import sys
from itertools import chain
from pathlib import Path
from typing import Any, Dict, Iterator, List, Sequence

import numpy

from . import devices, hdf5, messages
from .pixels import Array, Preprocessor
from .records import Unreadable
from .task import (
    DEPLOY_FILE,
    MODEL_FILE,
    PREDICTED,
    SHAPE_FILE,
    ModelError,
    Question,
    Shape,
    read_question,
    run_program,
)

Result = Dict[str, Any]

_CHUNK_BYTES, _CHUNK_FILES = 128 * 1024 * 1024, 2000
_MAX_VALUES = 40_000


class Model:
    def __init__(self, question: Question, shape: Sequence[int], inputs: int) -> None:
        import caffe  # slow to load

        net = messages.read_net(DEPLOY_FILE)
        dimensions = net.layer[0].input_param.shape[0].dim
        batch, *declared = dimensions
        if declared and declared != list(shape):
            raise ModelError(
                f"the deploy net takes images of {_sizes(declared)} (channels, height, width), "
                f"but training gave the net {_sizes(shape)}."
            )
        self.batch_size: int = min(batch, inputs) if question.any_batch_size else batch
        dimensions[:] = [self.batch_size, *shape]
        messages.write(DEPLOY_FILE, net)
        if devices.use_gpu(question.gpus):
            caffe.set_mode_gpu()
        self._net = caffe.Net(DEPLOY_FILE, caffe.TEST, weights=str(Path(question.model, MODEL_FILE)))
        self._input, self._output = (self._net.blobs[net.layer[end].top[0]] for end in (0, -1))
        if self._output.data.shape[:1] != (self.batch_size,):
            raise ModelError("the net's last layer does not give an answer for each image of a batch.")

    def outputs(self, batch: List[Array]) -> Array:
        self._input.data[: len(batch)] = batch
        self._net.forward()
        return self._output.data[: len(batch)].copy()


def predict(question: Question) -> None:
    names = _file_names(os.fsencode(question.inputs))
    if question.array:
        _predict_rows(question, question.array, names)
    else:
        _predict_images(question, names)


def _predict_rows(question: Question, array: str, names: List[bytes]) -> None:
    _, *declared = messages.read_net(DEPLOY_FILE).layer[0].input_param.shape[0].dim
    shape = declared or json.loads(Path(question.model, SHAPE_FILE).read_bytes()).get(array)
    if shape is None:
        raise ModelError(f"no HDF5 file of its training had a dataset {array!r}.")
    model = Model(question, shape, sys.maxsize)
    with Path(question.results).open("w") as results:
        for done, name in enumerate(names, 1):
            try:
                rows = _rows(Path(question.inputs, os.fsdecode(name)), array, shape)
            except Unreadable as error:
                print(json.dumps({"input": name.decode(), "error": f"It {error}."}), file=results)
            else:
                size = model.batch_size
                batches = (model.outputs(rows[start : start + size]) for start in range(0, len(rows), size))
                for number, output in enumerate(chain.from_iterable(batches), 1):
                    result = {"input": f"{name.decode()}:{number}", **_result(question, output)}
                    print(json.dumps(result), file=results)
            print(f"{PREDICTED}{done} of {len(names)}", file=sys.stderr, flush=True)


def _rows(file: Path, array: str, shape: List[int]) -> Array:
    found = list(hdf5.shape_of(file, array))
    if not found or not found[0] or found[1:] != shape:
        raise Unreadable(f"has {array!r} of the shape {found}, and the net takes rows of the shape {shape}")
    return hdf5.read(file, array)


def _predict_images(question: Question, names: List[bytes]) -> None:
    shape = question.shape or _shape_of_records(question)
    preprocessor = Preprocessor(question, shape)
    model = Model(question, preprocessor.output_shape, len(names))
    chunk_size = max(1, min(_CHUNK_FILES, _CHUNK_BYTES // int(numpy.prod(shape))))
    with Path(question.results).open("w") as results:
        for start in range(0, len(names), chunk_size):
            chunk = names[start : start + chunk_size]
            for index, result in enumerate(_results(question, preprocessor, model, chunk)):
                print(json.dumps({"input": chunk[index].decode(), **result}), file=results)
            print(f"{PREDICTED}{start + len(chunk)} of {len(names)}", file=sys.stderr, flush=True)


def _file_names(top: bytes) -> List[bytes]:
    """Bytes, since the locale here may know only ASCII."""
    paths = (folder + b"/" + name for folder, _, names in os.walk(top) for name in names)
    return sorted(path[len(top) + 1 :] for path in paths)


def _shape_of_records(question: Question) -> Shape:
    shape = json.loads(Path(question.model, SHAPE_FILE).read_bytes())
    if shape is None:
        raise ModelError("the records that it was trained on are not 8-bit grey or colour images.")
    return Shape(**shape)


def _results(
    question: Question, preprocessor: Preprocessor, model: Model, names: List[bytes]
) -> Iterator[Result]:
    read = preprocessor.read([os.fsencode(question.inputs) + b"/" + name for name in names])
    usable = [each for each in read if isinstance(each, bytes)]
    batches = (usable[start : start + model.batch_size] for start in range(0, len(usable), model.batch_size))
    outputs = (row for batch in batches for row in model.outputs(list(map(preprocessor.transform, batch))))
    for each in read:
        yield {"error": each} if isinstance(each, str) else _result(question, next(outputs))


def _result(question: Question, output: Array) -> Result:
    if not numpy.isfinite(output).all():
        return {"error": "The net's output for it is NaN or infinite."}
    if question.answer == "binary" and output.size == 1:
        return _ranked(question, numpy.append(1 - output, output))
    if question.answer == "labels" and output.size == len(output):
        return _ranked(question, output.ravel())
    if output.size > _MAX_VALUES:
        raise ModelError(f"it gives {output.size:,} numbers an image, and a result holds {_MAX_VALUES:,}.")
    values = [_shortest(value) for value in output.flat]
    return {"value": values[0] if len(values) == 1 else values}


def _ranked(question: Question, probabilities: Array) -> Result:
    """A net may have more outputs than the dataset has labels. A database's labels are only numbers."""
    best = numpy.argsort(-probabilities[: len(question.labels) or None], kind="stable")[: question.top_k]
    names = [question.labels[index] if question.labels else str(index) for index in best]
    scores = {name: _shortest(probabilities[best[place]]) for place, name in enumerate(names)}
    return {"label": names[0], "scores": scores}


def _shortest(value: Any) -> float:
    """A float32's own digits: widened, 0.1 would print as 0.10000000149."""
    return float(str(value))


def _sizes(shape: Any) -> str:
    return "x".join(map(str, shape))


if __name__ == "__main__":
    run_program(lambda: predict(read_question()))
