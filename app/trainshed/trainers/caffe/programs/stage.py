"""Before training: makes everything that the nets and the solver name."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Dict, List

from . import images
from .task import (
    COUNTS_FILE,
    DATA_LINK,
    DATASET_ERROR,
    MEAN_FILE,
    SNAPSHOTS_LINK,
    DatasetError,
    Task,
    read_task,
)


def stage(task: Task) -> None:
    Path(DATA_LINK).symlink_to(task.data)
    Path(SNAPSHOTS_LINK).symlink_to(task.checkpoint)
    counts = _stage_images(task) if task.labels else _stage_databases(task)
    Path(COUNTS_FILE).write_text(json.dumps(counts))


def _stage_images(task: Task) -> Dict[str, int]:
    counts = {feed.net_file: images.write_list(feed, task.labels, task.seed) for feed in task.feeds}
    if task.mean:
        # Caffe's own tools decode and resize exactly as its data layer does.
        options = [f"--resize_width={task.mean.width}", f"--resize_height={task.mean.height}"]
        options += [] if task.mean.is_color else ["--gray"]
        _run(["convert_imageset", *options, "./", task.feeds[0].source, "mean.db"])
        _run(["compute_image_mean", "mean.db", MEAN_FILE])
        shutil.rmtree("mean.db")
    return counts


def _stage_databases(task: Task) -> Dict[str, int]:
    from . import databases  # it loads protobuf, which a job on images need not wait for

    staged = [databases.stage(feed) for feed in task.feeds]
    if task.mean:
        _run(
            ["compute_image_mean", f"--backend={staged[0].backend.lower()}", task.feeds[0].source, MEAN_FILE]
        )
    return {feed.net_file: staged[index].records for index, feed in enumerate(task.feeds)}


def _run(argv: List[str]) -> None:
    if subprocess.call(argv):
        raise DatasetError(f"{argv[0]} failed while computing the mean of the training split.")


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # being stopped deserves no traceback
    try:
        stage(read_task())
    except DatasetError as error:
        sys.exit(f"{DATASET_ERROR}{error}")
