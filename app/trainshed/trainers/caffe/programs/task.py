"""What the adapter and the programs tell each other, and the file names that both know."""

import json
import signal
import sys
from pathlib import Path
from typing import Callable, Iterable, List, NamedTuple, Optional

TASK_FILE = "task.json"
COUNTS_FILE = "counts.json"
DEPLOY_FILE = "deploy.prototxt"
MODEL_FILE = "model.caffemodel"
MEAN_FILE = "mean.binaryproto"
SHAPE_FILE = "shape.json"
DATA_LINK = "data"
SNAPSHOTS_LINK = "snapshots"
INIT_LINK = "init.caffemodel"

LABELS_FOUND = "The lowest and highest labels for "
PREDICTED = "Predicted "
WARNING = "Warning from Trainshed: "


class Failure(Exception):
    """Fails the job with this code. The reason is the opening and then the message."""

    code = opening = ""


class DatasetError(Failure):
    code, opening = "bad_dataset", "Caffe cannot use this dataset: "


class InitError(Failure):
    code, opening = "bad_init", "Caffe cannot start from `init`: "


class ModelError(Failure):
    code, opening = "bad_model", "This model cannot predict: "


def warn(message: str) -> None:
    print(f"{WARNING}{message}", file=sys.stderr, flush=True)


def report_labels(net_file: str, top: str, labels: Iterable[int]) -> None:
    # Two from each end, since a layer may ignore one.
    ordered = sorted(labels)
    ends = sorted({*ordered[:2], *ordered[-2:]})
    print(f"{LABELS_FOUND}{net_file}, {top}:", *ends, file=sys.stderr, flush=True)


def run_program(main: Callable[[], None]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # being stopped deserves no traceback
    try:
        main()
    except Failure as failure:
        sys.exit(f"{failure.opening}{failure}")


class Feed(NamedTuple):
    """The data of one layer."""

    net_file: str
    # The layer's place in that net.
    layer: int
    layer_name: str
    split: str
    # The `source` that the author wrote, by which the data is found in a split of files.
    named: str
    # What the layer opens: NAME.list for images and HDF5 files, NAME.db for a database.
    source: str
    # Those of its tops that a classifier takes for labels.
    label_tops: List[str]
    # Where to put the mean of its data, if any layer subtracts that.
    mean_file: Optional[str]
    any_batch_size: bool


class Mean(NamedTuple):
    """How images are read for the mean."""

    width: int
    height: int
    is_color: bool


class Task(NamedTuple):
    """What training needs staged."""

    data: str
    checkpoint: str
    labels: List[str]
    seed: int
    # Each net's start with the layer that predictions stand in for, and the training net's come first.
    feeds: List[Feed]
    mean: Optional[Mean]
    # The weights to start from, and the layers that could take some.
    init: Optional[str]
    weighted_layers: List[str]
    solver_files: List[str]
    gpus: int

    def to_json(self) -> str:
        return json.dumps(self._asdict())


def read_task() -> Task:
    task = Task(**json.loads(Path(TASK_FILE).read_bytes()))
    return task._replace(feeds=[Feed(*feed) for feed in task.feeds], mean=task.mean and Mean(*task.mean))


class Shape(NamedTuple):
    channels: int
    height: int
    width: int


class Question(NamedTuple):
    """What a prediction is to do."""

    inputs: str
    model: str
    results: str
    # Before cropping. That of a database's records, or of an HDF5 file's rows, is in the model's SHAPE_FILE.
    shape: Optional[Shape]
    # The net never saw a colour, even if it takes three channels.
    only_grey: bool
    # The dataset to read from each input, if the net was trained on HDF5 files. Otherwise inputs are images.
    array: Optional[str]
    mean_file: Optional[str]
    mean_values: List[float]
    crop: int
    scale: float
    any_batch_size: bool
    # What the net puts out: "labels" (a probability each), "binary" (that of label 1) or "values".
    answer: str
    labels: List[str]
    top_k: int
    gpus: int

    def to_json(self) -> str:
        return json.dumps(self._asdict())


def read_question() -> Question:
    question = Question(**json.loads(Path(TASK_FILE).read_bytes()))
    return question._replace(shape=question.shape and Shape(*question.shape))
