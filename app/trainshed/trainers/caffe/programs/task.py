"""What the adapter tells the programs, and the file names that both know."""

import json
from pathlib import Path
from typing import List, NamedTuple, Optional

TASK_FILE = "task.json"
COUNTS_FILE = "counts.json"
MEAN_FILE = "mean.binaryproto"
DATA_LINK = "data"
SNAPSHOTS_LINK = "snapshots"
DATASET_ERROR = "Caffe cannot use this dataset: "
LABELS_FOUND = "The lowest and highest labels for "


class DatasetError(Exception):
    """Fails the job, with this message as the reason."""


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
    data: str
    checkpoint: str
    labels: List[str]
    seed: int
    feeds: List[Feed]
    mean: Optional[Mean]

    def to_json(self) -> str:
        return json.dumps(self._asdict())


def read_task() -> Task:
    task = Task(**json.loads(Path(TASK_FILE).read_bytes()))
    return task._replace(feeds=[Feed(*feed) for feed in task.feeds], mean=task.mean and Mean(*task.mean))
