"""What the adapter and the programs tell each other, and the file names that both know."""

import json
import signal
import sys
from pathlib import Path
from typing import Callable, List, NamedTuple, Optional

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


def run_program(main: Callable[[], None]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # being stopped deserves no traceback
    try:
        main()
    except Failure as failure:
        sys.exit(f"{failure.opening}{failure}")


class Feed(NamedTuple):
    """The data of one net."""

    net_file: str
    split: str
    # What the data layer opens: NAME.list for images, NAME.db for a database.
    source: str
    any_batch_size: bool


class Mean(NamedTuple):
    """How images are read for the mean. A database's records are taken as they are."""

    width: int
    height: int
    is_color: bool


class Task(NamedTuple):
    """What training needs staged."""

    data: str
    checkpoint: str
    labels: List[str]
    seed: int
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
    # Before cropping. That of a database's records is in the model's SHAPE_FILE.
    shape: Optional[Shape]
    # The net never saw a colour, even if it takes three channels.
    only_grey: bool
    subtracts_mean_file: bool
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
